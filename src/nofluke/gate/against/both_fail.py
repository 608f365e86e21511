"""A case that the pairs do not blame may still have fallen, on both versions."""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

from nofluke.gate.against.screen import trials_to_settle
from nofluke.gate.against.sensitivity import PROMOTE, Sensitivity
from nofluke.gate.regression.case_test import MOST_TRIALS
from nofluke.gate.samples import graded
from nofluke.model.summary import Counts
from nofluke.stats.exact import Sample, critical_failures, fisher
from nofluke.stats.screen import log_odds_of_drop

_WORTH_A_LOOK = math.log(3)
# What is assumed of a case that was redefined before any run saw it.
PRESUMED_STEADY = Counts(19, 1)


class Fall(NamedTuple):
    """likely: it looks fallen, but history is too thin ever to show that."""

    state: Literal["none", "open", "likely", "fell"]
    wanted: int = 0


NO_FALL = Fall("none")


@lru_cache(maxsize=1 << 16)
def fall_from(usual: Counts, now: Counts, alpha: float, limits: Sensitivity) -> Fall:
    """By the stored-count test at `alpha`. It rejects only where the fall also looks large."""
    before, after = graded(usual), graded(now)
    if not before.trials or log_odds_of_drop(before, after, limits.drop) < _WORTH_A_LOOK:
        return NO_FALL
    if fisher(before, after) <= alpha:
        return Fall("fell")
    needed = critical_failures(before, MOST_TRIALS, alpha)
    if needed is None or now.total >= MOST_TRIALS or needed / MOST_TRIALS > after.failure_rate:
        return Fall("likely")
    wanted = 1
    while (
        wanted < 4
        and fisher(before, Sample(after.failures + wanted, after.trials + wanted)) > alpha
    ):
        wanted += 1
    return Fall("open", wanted)


@lru_cache(maxsize=1 << 12)
def fall_after_redefinition(before: Counts, now: Counts, limits: Sensitivity) -> Fall:
    """Whether a case does clearly worse than it did under its old definition."""
    now = Counts(now.passes, now.failures)
    odds = log_odds_of_drop(graded(before), graded(now), limits.drop)
    if odds < limits.clear:
        return NO_FALL
    if odds > PROMOTE or now.total >= limits.most_screened // 2:
        return Fall("fell") if odds > 0 else NO_FALL
    return Fall("open", trials_to_settle(before, now, limits.drop, limits.clear, PROMOTE))
