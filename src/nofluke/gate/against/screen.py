"""The screen, which picks the cases that are worth testing in fresh pairs.

It samples a case until a fall is unlikely, which clears the case, or likely, which promotes it to
the pairs. It blames nothing, so it can cost power or calls but never raise a false alarm.
"""

import math
import random
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from nofluke.gate.counts import (
    base_trials,
    counts_of,
    errors_as_failures,
    every_trial,
    graded,
    less,
    mostly_fails,
)
from nofluke.gate.table import CaseStatus
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import NO_TRIALS, CaseResult, Counts
from nofluke.stats.exact import fisher
from nofluke.stats.sequential import log_odds_of_drop

# The log odds of a fall above which a case is promoted.
PROMOTE = math.log(150)
_DEEPEST_HISTORY = 60
# History is out of date if the base does so much better that chance is less likely than this.
_OUTDATED_ALPHA = 0.06
_PASSES_TO_OUTDATE = 5


class Sensitivity(NamedTuple):
    """What `catch_drop` and `catch_chance` ask of the sampler."""

    drop: float  # the fall in pass rate to look for
    clear: float  # the log odds of a fall under which a case is cleared
    most_screened: int  # the most trials of the change that the screen gives a case
    most_pairs: int

    @property
    def steady_passes(self) -> int:
        """The passes that clear a case which has never failed."""
        return math.ceil(self.clear / math.log(1 - self.drop))


def sensitivity(policy: GatePolicy) -> Sensitivity:
    missed = 1 - policy.catch_chance
    # How many times more trials these settings need than the default ones.
    longer = max(0.5, (0.4 / policy.catch_drop) ** 2) * max(1.0, math.log(missed) / math.log(0.1))
    return Sensitivity(
        # A little under what was asked, so that a fall of just that size is not on the edge.
        policy.catch_drop * 0.975,
        math.log(missed),
        round(40 * longer),
        round(100 * longer),
    )


@lru_cache(maxsize=1 << 16)
def screen(history: Counts, base: Counts, change: Counts, limits: Sensitivity) -> CaseStatus | None:
    """Screen one case: its trials on the change, against its history and its trials on the base."""
    if change.failures and is_base_ungraded(base, change):
        return CaseStatus("base_ungraded")
    if base.passes and fisher(graded(base), graded(history)) <= _OUTDATED_ALPHA:
        history = NO_TRIALS
    elif _may_have_been_fixed(history, base, change):
        return CaseStatus("screening", on_base=1)
    before = history + base
    odds = log_odds(before, change, limits.drop)
    if odds < limits.clear:
        return None
    behind = change.total - before.total
    if change.total >= limits.most_screened or (odds > PROMOTE and behind <= 0):
        return CaseStatus("pairing", weight=odds) if odds > 0 else None
    if (change.failures or change.errors) and behind > 0:
        # Less is known about how the case did before, so a trial of the base says more.
        more = min((behind + 1) // 2, limits.most_screened)
        return CaseStatus("screening", on_base=more, weight=odds)
    more = min(trials_to_settle(before, change, limits), limits.most_screened - change.total)
    return CaseStatus("screening", on_change=more, weight=odds)


def _may_have_been_fixed(history: Counts, base: Counts, change: Counts) -> bool:
    """Whether a case that mostly fails, in history and now, might work on the base.

    It could have been fixed since those runs and broken again by the change. History leaves it no
    room to fall, so the base is tried for as long as it keeps passing.
    """
    if not (mostly_fails(history) and mostly_fails(change)):
        return False
    return not base.total or (not change.passes and base.passes == base.total < _PASSES_TO_OUTDATE)


def sides(case: CaseResult) -> tuple[Counts, Counts]:
    """Today's trials of the base and of the change, without the suite's rounds.

    Where the base raises and the change does not, the base's failures count as errors: it may only
    be broken by running from a temporary checkout.
    """
    base = _without(base_trials(case), case.base_rounds)
    if (raised := min(case.base_raised, base.failures)) and not case.raised:
        base = Counts(base.passes, base.failures - raised, base.errors + raised)
    return base, _without(every_trial(case), case.rounds)


def _without(counts: Counts, outcomes: str) -> Counts:
    return less(counts, counts_of(outcomes)) if outcomes else counts


def is_base_ungraded(base: Counts, change: Counts) -> bool:
    """Whether the base mostly errors on a case that the change mostly answers."""
    return base.errors >= 3 and base.errors > base.graded and change.errors < change.graded


def weighted(history: Counts) -> Counts:
    """History scaled down to a cap, so that today's trials of the base can still outweigh it."""
    if history.total <= _DEEPEST_HISTORY:
        return history
    share = _DEEPEST_HISTORY / history.total
    failures, errors = round(history.failures * share), round(history.errors * share)
    return Counts(max(0, _DEEPEST_HISTORY - failures - errors), failures, errors)


def log_odds(before: Counts, now: Counts, drop: float) -> float:
    """The log odds that a case fell by `drop`. Errors can hide failures, so this takes the worse
    of leaving them out and counting them as failures."""
    odds = log_odds_of_drop(graded(before), graded(now), drop)
    if not now.errors:
        return odds
    at_worst = log_odds_of_drop(errors_as_failures(before), errors_as_failures(now), drop)
    return max(odds, at_worst) if now.graded else at_worst


def trials_to_settle(before: Counts, now: Counts, limits: Sensitivity) -> int:
    """The fewest further trials that could clear or promote a case, so that none is wasted."""
    for more in range(1, 16):
        if log_odds(before, now + Counts(more), limits.drop) < limits.clear:
            return more
        if log_odds(before, now + Counts(failures=more), limits.drop) > PROMOTE:
            return more
    return 16


# Forecasting what the screen will cost

# The pass rates to simulate. With no history, a case is taken to be from a mostly steady suite.
_LIKELY_RATES = (0.99,) * 30 + (0.9,) * 6 + (0.65,) * 3 + (0.3,)
# Allows for the pairs and rounds that chance alone asks for, as measured in the benchmarks.
_BEYOND_THE_SCREEN = 1.08


def likely_trials(cases: Iterable[tuple[int, Counts]], limits: Sensitivity) -> int:
    """How many trials, on both versions together, an unchanged suite is likely to take.

    `cases` has each case's number of planned trials, and its history.
    """
    shapes = Counter((planned, _rounded(weighted(history))) for planned, history in cases)
    trials = sum(times * _simulated_trials(*shape, limits) for shape, times in shapes.items())
    return round(trials * _BEYOND_THE_SCREEN)


def _rounded(history: Counts) -> Counts:
    """Coarser counts, so that a large suite has only a few different histories to simulate."""
    trials = next((n for n in (60, 30, 15, 8, 4, 2, 1) if n <= history.graded), 0)
    failures = round(trials * history.failures / history.graded) if trials else 0
    failures = failures if failures < 6 else min(trials, round(failures / 3) * 3)
    return Counts(trials - failures, failures)


@lru_cache(maxsize=1024)
def _simulated_trials(planned: int, history: Counts, limits: Sensitivity) -> float:
    """The mean number of trials that the screen takes on made-up cases with this history."""
    draw, trials = random.Random(0).random, 0

    def taken(number: int, rate: float) -> Counts:
        passes = sum(draw() < rate for _ in range(number))
        return Counts(passes, number - passes)

    for prior in _LIKELY_RATES:
        rate = (history.passes + prior) / (history.graded + 1)
        change = taken(min(planned, limits.most_screened), rate)
        base = NO_TRIALS if history.graded else taken(1, rate)
        while (step := screen(history, base, change, limits)) and step.state == "screening":
            base, change = base + taken(step.on_base, rate), change + taken(step.on_change, rate)
        trials += base.total + max(change.total, planned)
    return trials / len(_LIKELY_RATES)
