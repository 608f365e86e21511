"""What changed between two gradings of the same trials."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from nofluke.model.trial import CheckResult, Trial
from nofluke.model.words import shortened
from nofluke.stats.rates import mean_of_known

_LONGEST_REASON = 400


class Gradings(NamedTuple):
    before: Trial
    now: Trial


class Moved(Struct, frozen=True):
    """A case's figure under both gradings, and what the checks say of a trial that moved."""

    case: str
    before: float | None
    now: float | None
    why: str


class NotRegraded(Struct, frozen=True):
    case: str
    trials: int
    why: str


class Regrade(Struct, frozen=True, kw_only=True):
    """What `regrade` found. Both sides of each figure leave out the trials in `not_regraded`.

    `changed` has pass rates. `rescored` has the mean scores of the other cases in which a score
    that only records crossed its threshold.
    """

    run_id: str
    folder: str
    regraded_from: str
    trials: int
    errors: int
    before: float | None
    now: float | None
    changed: tuple[Moved, ...]
    rescored: tuple[Moved, ...]
    not_regraded: tuple[NotRegraded, ...]
    cost_usd: float | None
    stopped: str | None
    notes: tuple[str, ...]


def by_case(pairs: Iterable[Gradings]) -> dict[str, list[Gradings]]:
    cases = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: pair.now.request):
        cases[pair.now.case].append(pair)
    return cases


def rates(pairs: Sequence[Gradings]) -> tuple[float | None, float | None]:
    """One case's pass rate, before and now."""
    before, now = (
        mean_of_known({"pass": 1.0, "fail": 0.0}.get(trial.outcome) for trial in side)
        for side in zip(*pairs, strict=True)
    )
    return before, now


def moved_rate(name: str, pairs: Sequence[Gradings]) -> Moved | None:
    before, now = rates(pairs)
    if before == now:
        return None
    moved = [pair for pair in pairs if pair.before.outcome != pair.now.outcome]
    rose = (now or 0) > (before or 0)
    example = next((pair for pair in moved if (pair.now.outcome == "pass") == rose), moved[0])
    return Moved(name, before, now, _why(example, blocking=True))


def moved_score(name: str, pairs: Sequence[Gradings]) -> Moved | None:
    for pair in pairs:
        if len({bool(_faults(trial, blocking=False)) for trial in pair}) > 1:
            before, now = (
                mean_of_known(t.score for t in side) for side in zip(*pairs, strict=True)
            )
            return Moved(name, before, now, _why(pair, blocking=False))
    return None


def _faults(trial: Trial, *, blocking: bool) -> list[CheckResult]:
    """The checks that kept the trial from passing, or else the low scores that only record."""
    if blocking and trial.outcome == "error":
        return [check for check in trial.checks if check.outcome == "error"]
    return [c for c in trial.checks if c.outcome == "fail" and c.blocking == blocking]


def _why(pair: Gradings, *, blocking: bool) -> str:
    if faults := _faults(pair.now, blocking=blocking):
        return f"now {'fails' if faults[0].outcome == 'fail' else 'errors in'} {_text(faults[0])}"
    if pair.now.message or not (faults := _faults(pair.before, blocking=blocking)):
        return f"now ends in: {pair.now.message}" if pair.now.message else "now passes"
    # A check that passes with a reason, as the judge does, says best what has changed.
    said = next((c for c in pair.now.checks if c.check == faults[0].check and c.got), None)
    if said and said.outcome == "pass":
        return f"now passes {_text(said)}"
    return f"is no longer held back by {_text(faults[0])}"


def _text(check: CheckResult) -> str:
    parts = (("expected", check.expected), ("got", check.got))
    said = "; ".join(f"{word} {shortened(text, _LONGEST_REASON)}" for word, text in parts if text)
    return f"{check.check}: {said}"
