"""A comparison in words: for the terminal, and as rows with intervals for the written reports."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nofluke.analysis.compare import CaseChange, ComparedRun, Comparison, GroupChange
from nofluke.gate.metrics.change import cases_text, has_moved
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import Counts, Summary
from nofluke.model.words import counted, listed, percent
from nofluke.report.cost import (
    cost_cell,
    footnote,
)
from nofluke.report.figures import METRIC_HEADER, metric_rows
from nofluke.report.lines import rate_cell, score_cell, sentences, table
from nofluke.stats.rates import wilson
from nofluke.stats.special import stdtrit

_MOST_CASES = 10


def comparison_lines(found: Comparison) -> Iterator[str]:
    """What `nofluke compare` prints. It ends with the conclusion."""
    header = ("", "Run", "Label", "Commit", "Pass rate", "Score", "Trials", "Cost")
    blocks = [
        table(header, [_side("A", found.a), _side("B", found.b)]),
        sentences(*footnote((side.cost_usd, side.cost_lacks) for side in (found.a, found.b))),
        _groups(found),
        _cases(found),
        _metrics(found.metrics),
        sentences(*_remarks(found)),
        sentences(*_answers(found)),
    ]
    for block in filter(None, map(list, blocks)):
        yield from (*block, "")
    yield from sentences(found.message)


def _side(name: str, side: ComparedRun) -> tuple[str, ...]:
    return (
        name,
        side.run_id,
        side.label or "",
        (side.commit or "")[:7],
        rate_cell(side.pass_rate),
        score_cell(side.score),
        f"{side.trials:,}",
        cost_cell(side.cost_usd, side.cost_lacks, is_list_price=side.at_list_price),
    )


def _error(error: float | None) -> str:
    return "unknown" if error is None else f"{error * 100:.2f}"


def _points(share: float) -> str:
    return f"{share * 100:+.2f}"


def _ratio(counts: Counts) -> str:
    return f"{counts.passes}/{counts.graded}"


def _findings(found: Comparison) -> dict[str, str]:
    """The word for each case whose rate moved: those beyond chance first, and then the largest."""
    clear = {case.case: "regressed" for case in found.regressions}
    clear |= {case.case: "improved" for case in found.improvements}
    deltas = {name: case.delta for name, case in found.cases.items() if case.delta}
    ranked = sorted(deltas, key=lambda name: (name not in clear, -abs(deltas[name]), deltas[name]))
    return {name: clear.get(name, "within noise") for name in ranked}


def _groups(found: Comparison) -> Iterator[str]:
    rows = [
        (name, f"{g.cases:,}", percent(g.a), percent(g.b), _points(g.delta), _error(g.paired_se))
        for name, g in found.groups.items()
    ]
    return table(("Group", "Cases", "A", "B", "Points", "Standard error"), rows)


def _cases(found: Comparison) -> Iterator[str]:
    findings = _findings(found)
    moved = list(dict.fromkeys([*findings, *(n for n, c in found.cases.items() if c.score_delta)]))
    rows = []
    for name in moved[:_MOST_CASES]:
        case = found.cases[name]
        points = f"{case.delta * 100:+.0f}"
        score = "" if case.score_delta is None else f"{case.score_delta:+.2f}"
        rows.append((name, _ratio(case.a), _ratio(case.b), points, score, findings.get(name, "")))
    yield from table(("Case", "A", "B", "Points", "Score", "By itself"), rows)
    if len(moved) > len(rows):
        yield (
            f"{counted(len(moved), 'case')} moved: {len(found.regressions):,} regressed and "
            f"{len(found.improvements):,} improved beyond chance. --json has them all."
        )


def what_differs(found: Comparison) -> dict[str, str]:
    differing = {
        "Settings that differ": found.settings,
        "Prompts that differ": found.prompts,
        "Code that differs": found.code,
    }
    return {label: listed(names, 20) for label, names in differing.items() if names}


def _remarks(found: Comparison) -> Iterator[str]:
    yield from (f"{label}: {names}" for label, names in what_differs(found).items())
    unpaired = {
        "added in B": found.added,
        "removed in B": found.removed,
        "redefined": found.redefined,
        "quarantined, replayed or ungraded": found.left_out,
    }
    yield from (f"Not paired, {why}: {listed(names)}" for why, names in unpaired.items() if names)
    yield from (f"Note: {note}" for note in found.notes)


def _answers(found: Comparison) -> Iterator[str]:
    cases = counted(len(found.cases), "paired case")
    yield f"B minus A: {_points(found.delta or 0)} points over {cases}."
    overall = f"{_word(found.conclusion)} (z = {found.z:.1f})"
    if found.moved_both_ways:
        overall = f"Yes, both ways. Overall: {overall.lower()}"
    yield f"Did these cases change? {overall}."
    yield (
        f"Would it hold on other cases like them? {_word(found.conclusion_for_similar_cases)} "
        f"(paired standard error {_error(found.paired_se)} points)."
    )


def _word(conclusion: str) -> str:
    return conclusion.replace("_", " ").capitalize()


def _metrics(metrics: Mapping[str, MetricChange]) -> Iterator[str]:
    rows = [row[:-1] for row in metric_rows(metrics, moved_only=False)]
    yield from table((METRIC_HEADER[0], "A", "B", *METRIC_HEADER[3:-1]), rows)
    for metric, change in metrics.items():
        if has_moved(metric, change) and change.moved:
            yield from sentences(f"{metric}:{cases_text(metric, change)}")


class Difference(NamedTuple):
    """B minus A for one case or group, with its 95% interval if that can be known."""

    name: str
    a: str
    b: str
    delta: float
    interval: tuple[float, float] | None
    finding: str

    @property
    def delta_text(self) -> str:
        return f"{self.delta * 100:+.1f}"

    @property
    def interval_text(self) -> str:
        if self.interval is None:
            return "unknown"
        return f"{self.interval[0] * 100:+.1f} to {self.interval[1] * 100:+.1f}"


def group_differences(found: Comparison) -> list[Difference]:
    """All paired cases, and then each group. The intervals are for other cases like these."""
    if found.delta is None or found.a.pass_rate is None or found.b.pass_rate is None:
        return []
    rates = (found.a.pass_rate, found.b.pass_rate)
    whole = GroupChange(len(found.cases), *rates, found.delta, found.paired_se)
    return [
        _of_group("All paired cases", whole),
        *(_of_group(name, group) for name, group in found.groups.items()),
    ]


def _of_group(name: str, group: GroupChange) -> Difference:
    interval = None
    # If every case moved alike, the standard error is 0. That is luck, so show no interval.
    if group.paired_se and group.paired_se > 1e-12:
        half = stdtrit(group.cases - 1, 0.975) * group.paired_se
        interval = (max(-1.0, group.delta - half), min(1.0, group.delta + half))
    size = counted(group.cases, "case")
    return Difference(name, percent(group.a), percent(group.b), group.delta, interval, size)


def case_differences(found: Comparison) -> list[Difference]:
    return [_of_case(name, found.cases[name], word) for name, word in _findings(found).items()]


def _of_case(name: str, case: CaseChange, finding: str) -> Difference:
    """One case's difference with Newcombe's interval, which combines both Wilson intervals."""
    (a_down, a_up), (b_down, b_up) = _margins(case.a), _margins(case.b)
    interval = (case.delta - math.hypot(b_down, a_up), case.delta + math.hypot(b_up, a_down))
    return Difference(name, _ratio(case.a), _ratio(case.b), case.delta, interval, finding)


def _margins(counts: Counts) -> tuple[float, float]:
    rate = counts.rate or 0.0
    low, high = wilson(rate, counts.graded)
    return rate - low, high - rate


def comparison_remarks(found: Comparison, run: Summary) -> list[str]:
    """What limits the comparison. `run` is B."""
    unpaired = len(found.added) + len(found.removed) + len(found.redefined) + len(found.left_out)
    remarks = list(found.notes)
    if unpaired:
        why = "added, removed, redefined, quarantined, replayed or ungraded"
        remarks.append(f"Not paired: {counted(unpaired, 'case')} ({why}).")
    if run.regressions:
        remarks.append(
            "This has the planned trials of two runs alone. The verdict also had the whole "
            "baseline and the extra trials, and so can find a regression that this cannot."
        )
    return remarks
