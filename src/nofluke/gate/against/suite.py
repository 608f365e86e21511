"""Whether the whole suite fell a little: screened by the planned trials, confirmed in rounds."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from nofluke.gate.samples import graded
from nofluke.model.summary import FAIL, NO_TRIALS, PASS, CaseResult, Counts, Summary
from nofluke.stats.paired_rounds import (
    MOST_ROUNDS,
    Score,
    bound,
    is_futile,
    screening_score,
    weight,
)

_WORTH_ROUNDS = 1.5
# One trial of the base a case shows less than history does.
_WORTH_ROUNDS_WITHOUT_HISTORY = 1.35
_CLEARED_UNDER = 1.5
_STEPS = {(FAIL, PASS): 1, (PASS, FAIL): -1}


class SuiteReading(NamedTuple):
    """held: an earlier attempt's rounds showed a fall, and today's do not undo that."""

    state: Literal["cleared", "open", "regressed", "held"]


def rounds_taken(cases: Mapping[str, CaseResult]) -> int:
    """Those that every case has finished on both versions."""
    lengths = (min(len(case.rounds), len(case.base_rounds)) for case in cases.values())
    return min(lengths, default=0)


def read_suite(
    cases: Mapping[str, CaseResult],
    history: Mapping[str, Counts],
    red_attempts: Sequence[Summary],
    alpha: float,
    *,
    is_suspect: bool,
) -> SuiteReading:
    """`is_suspect` asks for rounds whatever the planned trials show."""
    strata = {
        name: (graded(history.get(name, NO_TRIALS) + case.base), graded(case.counts))
        for name, case in cases.items()
    }
    worth = _WORTH_ROUNDS if history else _WORTH_ROUNDS_WITHOUT_HISTORY
    is_wanted = is_suspect or screening_score(strata.values()).z >= worth
    taken = min(rounds_taken(cases), MOST_ROUNDS)
    if not (cases and (is_wanted or taken)):
        return SuiteReading("cleared")
    weights = {
        name: weight(graded(history.get(name, NO_TRIALS) + case.base + case.counts))
        for name, case in cases.items()
    }
    earlier = Score()
    for attempt in red_attempts:
        earlier = earlier.plus(_score(attempt.cases, weights, slice(None)))
    score = Score()
    for look in range(1, taken + 1):
        score = score.plus(_score(cases, weights, slice(look - 1, look)))
        if score.z > bound(alpha):
            return SuiteReading("regressed")
        is_held = earlier.plus(score).z >= _CLEARED_UNDER and bool(earlier.variance)
        if is_futile(score, look) and not is_held:
            return SuiteReading("cleared")
    if taken == MOST_ROUNDS:
        return SuiteReading("held")
    return SuiteReading("open" if is_wanted else "cleared")


def _score(cases: Mapping[str, CaseResult], weights: Mapping[str, float], rounds: slice) -> Score:
    """A pair with an error says nothing."""
    total = variance = 0.0
    for name, each in weights.items():
        if (case := cases.get(name)) and case.rounds != case.base_rounds:
            for pair in zip(case.rounds[rounds], case.base_rounds[rounds], strict=False):
                step = each * _STEPS.get(pair, 0)
                total, variance = total + step, variance + step**2
    return Score(total, variance)
