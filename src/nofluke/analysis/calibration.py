"""Hold a judge's verdicts against labels: which outputs to label, and what the labels show."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from nofluke.model.summary import WHOLE, CostLacks
from nofluke.stats.agreement import Agreement, Estimate, Split, corrected_rate, estimate, sign_test

T = TypeVar("T")
Word = Literal["pass", "fail"]

_FALSE_WINNERS = 0.05


class JudgedRow(NamedTuple):
    """One output. `passed` is the judge's verdict; if there is none, `reason` says why."""

    line: int
    case: str | None
    output: str | None
    label: bool | None
    passed: bool | None
    reason: str | None = None


class Disagreement(Struct, frozen=True):
    line: int
    case: str | None
    label: Word
    judge: Word
    reason: str | None
    output: str | None


class Ungraded(Struct, frozen=True):
    line: int
    case: str | None
    why: str | None


class Variant(Struct, frozen=True):
    """One judge that was tried. `only_right` and `only_wrong` count the labelled outputs on which
    it differs from the leader, and `p` tests those two counts."""

    name: str
    agreement: float | None
    kappa: float | None
    passed_wrongly: int
    failed_wrongly: int
    ungraded: int
    only_right: int
    only_wrong: int
    p: float | None


class Calibration(Struct, frozen=True, kw_only=True):
    """What `calibrate` found. With `variants`, which are best first, it is about the first.

    `passed_wrongly_rate` is a share of the outputs labelled fail, and `failed_wrongly_rate` of
    those labelled pass. `judged_rate` is what `corrected` would be if the judge were always right.
    `to_label` are the lines with no label on which the variants differ. `cost_usd` is what the
    judges that were asked cost together.
    """

    labelled: int
    labelled_pass: int
    labelled_fail: int
    agreement: float | None
    kappa: float | None
    passed_wrongly: int
    failed_wrongly: int
    passed_wrongly_rate: Estimate | None
    failed_wrongly_rate: Estimate | None
    more_labels: int
    disagreements: tuple[Disagreement, ...]
    ungraded: tuple[Ungraded, ...]
    run_id: str | None = None
    judged_rate: float | None = None
    corrected: Estimate | None = None
    variants: tuple[Variant, ...] = ()
    winner: str | None = None
    to_label: tuple[int, ...] = ()
    cost_usd: float | None = 0.0
    cost_lacks: CostLacks = WHOLE
    notes: tuple[str, ...] = ()


def in_proportion(passed: Sequence[T], failed: Sequence[T], count: int) -> list[T]:
    """The first of each verdict, `count` in all, with the rarer verdict's share rounded up.

    They are in an order in which every beginning is such a sample too.
    """
    rarer, commoner = sorted((failed, passed), key=len)
    total, chosen, taken = len(rarer) + len(commoner), [], 0
    for number in range(1, min(count, total) + 1):
        is_due = taken < math.ceil(number * len(rarer) / total)
        chosen.append(rarer[taken] if is_due else commoner[number - 1 - taken])
        taken += is_due
    return chosen


def agreement_in(rows: Sequence[JudgedRow]) -> Agreement:
    counts = Counter((row.passed, row.label) for row in rows)
    return Agreement(*(counts[said, label] for said in (True, False) for label in (True, False)))


def calibration_of(rows: Sequence[JudgedRow]) -> Calibration:
    table = agreement_in(rows)
    return Calibration(
        labelled=sum(table),
        labelled_pass=table.good,
        labelled_fail=table.bad,
        agreement=table.right / sum(table) if sum(table) else None,
        kappa=table.kappa,
        passed_wrongly=table.passed_wrongly,
        failed_wrongly=table.failed_wrongly,
        passed_wrongly_rate=estimate(table.passed_wrongly, table.bad),
        failed_wrongly_rate=estimate(table.failed_wrongly, table.good),
        more_labels=table.labels_lacking,
        disagreements=tuple(
            Disagreement(r.line, r.case, _word(r.label), _word(r.passed), r.reason, r.output)
            for r in rows
            if r.label is not None and r.passed is not None and r.label != r.passed
        ),
        ungraded=tuple(Ungraded(r.line, r.case, r.reason) for r in rows if r.passed is None),
    )


def _word(passed: bool) -> Word:
    return "pass" if passed else "fail"


def with_corrected_rate(
    found: Calibration, judged: Split, labelled: Agreement, settled: Split
) -> Calibration:
    """The other arguments are those of `corrected_rate`."""
    by_judge = (judged.passes + settled.passes) / (judged.total + settled.total)
    return replace(found, judged_rate=by_judge, corrected=corrected_rate(judged, labelled, settled))


def side_by_side(judges: Mapping[str, Sequence[JudgedRow]]) -> Calibration:
    variants = ranked(judges)
    return replace(
        calibration_of(judges[variants[0].name]),
        variants=variants,
        winner=winner_of(variants),
        to_label=_worth_labelling(judges),
    )


def ranked(judges: Mapping[str, Sequence[JudgedRow]]) -> tuple[Variant, ...]:
    """The judges, best first. A missing verdict counts against the leader and never for it, so
    that no judge wins by giving up on the hard outputs, or by another's outage."""
    right = {
        name: {row.line for row in rows if row.label is not None and row.passed == row.label}
        for name, rows in judges.items()
    }
    names = sorted(judges, key=lambda name: -len(right[name]))
    variants = []
    for name in names:
        own = calibration_of(judges[name])
        wins = len(right[name] - right[names[0]])
        losses = sum(each.line in right[names[0]] for each in own.disagreements)
        p = None if name == names[0] else sign_test(wins, losses)
        figures = own.agreement, own.kappa, own.passed_wrongly, own.failed_wrongly
        variants.append(Variant(name, *figures, len(own.ungraded), wins, losses, p))
    return tuple(variants)


def winner_of(variants: Sequence[Variant]) -> str | None:
    """The leader, if it beats every other. Any of them could have led by chance, so the more there
    are, the stricter the test."""
    level = 2 * _FALSE_WINNERS / len(variants)
    leader, *others = variants
    return leader.name if all(each.p is not None and each.p < level for each in others) else None


def _worth_labelling(judges: Mapping[str, Sequence[JudgedRow]]) -> tuple[int, ...]:
    """Only an output on which the judges differ can tell them apart."""
    return tuple(
        rows[0].line
        for rows in zip(*judges.values(), strict=True)
        if rows[0].label is None and {True, False} <= {row.passed for row in rows}
    )
