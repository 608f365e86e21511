"""Confirm a promoted case. Only fresh pairs can blame the change: the trials that promoted it
were picked for looking bad."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import Literal, NamedTuple

from nofluke.gate.against.screen import is_mute, log_odds, sides
from nofluke.gate.against.sensitivity import Sensitivity
from nofluke.gate.samples import graded
from nofluke.model.summary import CaseResult, Counts
from nofluke.stats.screen import log_odds_of_drop
from nofluke.stats.sequential import log_e_value


class Confirmed(NamedTuple):
    """masked: worse only if its errors were failures. `wanted` pairs could settle it."""

    state: Literal["cleared", "open", "regressed", "masked", "mute"]
    wanted: int = 0


def confirm_in_pairs(case: CaseResult, alpha: float, limits: Sensitivity) -> Confirmed:
    old, new = sides(case)
    pairs = max(case.pairs.total, case.base_pairs.total)
    # Whatever the base did not pass is read in the new version's favour.
    old_failures = pairs - case.base_pairs.passes
    to_blame = _pairs_to_blame(old_failures, case.pairs.failures, pairs, alpha, limits)
    if to_blame == 0:
        return Confirmed("regressed")
    if is_mute(old, new):
        return Confirmed("mute")
    lost = case.pairs.failures + case.pairs.errors
    at_worst = _pairs_to_blame(old_failures, lost, pairs, alpha, limits)
    if at_worst == 0:
        is_worse = log_odds_of_drop(graded(old), graded(new), limits.drop) > 0
        if to_blame and is_worse and case.pairs.errors < case.pairs.failures:
            return Confirmed("open", to_blame)
        return Confirmed("masked")
    if at_worst is None or (pairs and log_odds(old, new, limits.drop) < limits.clear):
        return Confirmed("cleared")
    return Confirmed("open", min(at_worst, _pairs_to_clear(old, new, limits)))


@lru_cache(maxsize=1 << 16)
def _pairs_to_blame(
    old: int, new: int, pairs: int, alpha: float, limits: Sensitivity
) -> int | None:
    """The fewest further pairs, each lost by the new version, that would blame it."""
    further, needed = range(max(limits.most_pairs - pairs, 0) + 1), -math.log(alpha)
    found = bisect_left(
        further,
        True,
        key=lambda more: log_e_value(old, new + more, pairs + more, limits.drop) >= needed,
    )
    return found if found in further else None


def _pairs_to_clear(old: Counts, new: Counts, limits: Sensitivity) -> int:
    for more in range(1, 8):
        won = log_odds(old + Counts(failures=more), new + Counts(more), limits.drop)
        if won < limits.clear:
            return more
    return 8
