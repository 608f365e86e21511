"""The two tests that can blame a change: pairs for one case, and rounds of pairs for the suite.

A pair is one fresh trial of a case on each version. Only fresh trials can give blame, because the
trials that led to a test were picked for looking bad.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

from nofluke.gate.against.screen import Sensitivity, is_base_ungraded, log_odds, sides
from nofluke.gate.counts import graded
from nofluke.gate.table import CaseStatus
from nofluke.model.summary import FAIL, NO_TRIALS, PASS, CaseResult, Counts, Summary
from nofluke.stats.sequential import (
    MOST_ROUNDS,
    RoundScore,
    bound,
    is_futile,
    log_e_value,
    log_odds_of_drop,
    screening_score,
    weight,
)

# One case


def confirm_in_pairs(case: CaseResult, alpha: float, limits: Sensitivity) -> CaseStatus | None:
    """Test a case that the screen promoted, or ask for the fewest pairs that could settle it."""
    base, change = sides(case)
    pairs = max(case.pairs.total, case.base_pairs.total)
    # A trial of the base that errored or is missing counts as a failure, in the change's favour.
    base_failures = pairs - case.base_pairs.passes
    to_blame = _pairs_to_blame(base_failures, case.pairs.failures, pairs, alpha, limits)
    if to_blame == 0:
        return CaseStatus("regressed")
    if is_base_ungraded(base, change):
        return CaseStatus("base_ungraded")
    not_passed = case.pairs.failures + case.pairs.errors
    at_worst = _pairs_to_blame(base_failures, not_passed, pairs, alpha, limits)
    if at_worst == 0:
        # If real failures outnumber the errors, more pairs may show the fall without them.
        is_worse = log_odds_of_drop(graded(base), graded(change), limits.drop) > 0
        if to_blame and is_worse and case.pairs.errors < case.pairs.failures:
            return CaseStatus("pairing", pairs=to_blame)
        return CaseStatus("masked")
    if at_worst is None or (pairs and log_odds(base, change, limits.drop) < limits.clear):
        return None
    return CaseStatus("pairing", pairs=min(at_worst, _pairs_to_clear(base, change, limits)))


@lru_cache(maxsize=1 << 16)
def _pairs_to_blame(
    base_failures: int, failures: int, pairs: int, alpha: float, limits: Sensitivity
) -> int | None:
    """How many more pairs the change must lose to be blamed, or None if too few are left."""
    further, needed = range(max(limits.most_pairs - pairs, 0) + 1), -math.log(alpha)

    def would_blame(more: int) -> bool:
        return log_e_value(base_failures, failures + more, pairs + more, limits.drop) >= needed

    found = bisect_left(further, True, key=would_blame)
    return found if found in further else None


def _pairs_to_clear(base: Counts, change: Counts, limits: Sensitivity) -> int:
    """How many more pairs the change must win to be cleared, up to a cap."""
    for more in range(1, 8):
        odds = log_odds(base + Counts(failures=more), change + Counts(more), limits.drop)
        if odds < limits.clear:
            return more
    return 8


# The whole suite

# The suite is "held" if an earlier attempt's rounds showed a fall, and today's do not undo that.
SuiteState = Literal["cleared", "open", "regressed", "held"]

# The z-score of the trials so far from which rounds are worth taking. It is lower with no history,
# since one trial of the base for each case shows a fall less clearly.
_WORTH_ROUNDS, _WORTH_ROUNDS_WITHOUT_HISTORY = 1.5, 1.35
# With so much history, the screen's trials add to that score without biasing it. A real fall then
# stands out further, so up to this much more is asked of it, all of it at twice that history.
_DEEP_FROM, _MORE_IF_DEEP = 15, 0.5
_CLEARED_UNDER_Z = 1.5
# What a pair adds to the evidence of a fall, by its outcomes on the change and on the base.
_STEPS = {(FAIL, PASS): 1, (PASS, FAIL): -1}


def confirm_in_rounds(
    cases: Mapping[str, CaseResult],
    history: Mapping[str, Counts],
    red_attempts: Sequence[Summary],
    alpha: float,
    *,
    is_suspect: bool,
) -> SuiteState:
    """Test whether many cases fell a little. A round is one fresh pair for every case.

    Rounds are wanted if the trials so far look worse than before, or the suite `is_suspect`.
    """
    before = {name: history.get(name, NO_TRIALS) + case.base for name, case in cases.items()}
    deep = {name: sides(cases[name])[1] for name in cases if before[name].graded >= _DEEP_FROM}
    strata = [(graded(before[n]), graded(deep.get(n, case.counts))) for n, case in cases.items()]
    worth = _WORTH_ROUNDS if history else _WORTH_ROUNDS_WITHOUT_HISTORY
    worth += _MORE_IF_DEEP * sum(
        min(before[n].graded / _DEEP_FROM / 2, 1) / len(cases) for n in deep
    )
    is_wanted = is_suspect or screening_score(strata).z >= worth
    taken = min(rounds_taken(cases), MOST_ROUNDS)
    if not (cases and (is_wanted or taken)):
        return "cleared"
    weights = {name: weight(graded(before[name] + case.counts)) for name, case in cases.items()}
    earlier = score = RoundScore()
    for attempt in red_attempts:
        earlier = earlier.plus(_score(attempt.cases, weights, slice(None)))
    for look in range(1, taken + 1):
        score = score.plus(_score(cases, weights, slice(look - 1, look)))
        if score.z > bound(alpha):
            return "regressed"
        is_held = earlier.plus(score).z >= _CLEARED_UNDER_Z and bool(earlier.variance)
        if is_futile(score, look) and not is_held:
            return "cleared"
    if taken == MOST_ROUNDS:
        return "held"
    return "open" if is_wanted else "cleared"


def rounds_taken(cases: Mapping[str, CaseResult]) -> int:
    """How many rounds every case has finished on both versions."""
    lengths = (min(len(case.rounds), len(case.base_rounds)) for case in cases.values())
    return min(lengths, default=0)


def _score(
    cases: Mapping[str, CaseResult], weights: Mapping[str, float], rounds: slice
) -> RoundScore:
    """The evidence of a fall in these rounds. A tie, or a pair with an error, adds nothing."""
    total = variance = 0.0
    for name, each in weights.items():
        if (case := cases.get(name)) and case.rounds != case.base_rounds:
            for pair in zip(case.rounds[rounds], case.base_rounds[rounds], strict=False):
                step = each * _STEPS.get(pair, 0)
                total, variance = total + step, variance + step**2
    return RoundScore(total, variance)
