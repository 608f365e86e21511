"""Sample one case until a fall is unlikely, which clears it, or likely, which promotes it.

The screen can cost power or calls, but never a false alarm: it blames nothing.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

from nofluke.gate.against.sensitivity import PROMOTE, Sensitivity
from nofluke.gate.samples import base_trials, errors_as_failures, every_trial, graded, mostly_fails
from nofluke.model.summary import ERROR, FAIL, NO_TRIALS, PASS, CaseResult, Counts
from nofluke.stats.exact import fisher
from nofluke.stats.screen import log_odds_of_drop

_DEEPEST_HISTORY = 60
# The base is this unlikely to do so well, if history still holds.
_OUTGROWN = 0.06
_PASSES_TO_OUTGROW = 5


class Screened(NamedTuple):
    """`new` and `old` are the trials to take next. `weight` is the log odds of a fall."""

    state: Literal["cleared", "open", "promoted", "mute"]
    new: int = 0
    old: int = 0
    weight: float = 0.0


CLEARED = Screened("cleared")


def _without(counts: Counts, letters: str) -> Counts:
    if not letters:
        return counts
    return Counts(
        counts.passes - letters.count(PASS),
        counts.failures - letters.count(FAIL),
        counts.errors - letters.count(ERROR),
    )


def sides(case: CaseResult) -> tuple[Counts, Counts]:
    """Today's trials of the base and of the new version, less the suite's rounds.

    A base that raises where the new version answers gave no grade: it may be broken by its move.
    """
    old = _without(base_trials(case), case.base_rounds)
    if (raised := min(case.base_raised, old.failures)) and not case.raised:
        old = Counts(old.passes, old.failures - raised, old.errors + raised)
    return old, _without(every_trial(case), case.rounds)


def is_mute(old: Counts, new: Counts) -> bool:
    """Whether the base gives no grade where the new version does."""
    return old.errors >= 3 and old.errors > old.graded and new.errors < new.graded


def weighted(history: Counts) -> Counts:
    if history.total <= _DEEPEST_HISTORY:
        return history
    share = _DEEPEST_HISTORY / history.total
    failures, errors = round(history.failures * share), round(history.errors * share)
    return Counts(max(0, _DEEPEST_HISTORY - failures - errors), failures, errors)


def log_odds(old: Counts, new: Counts, drop: float) -> float:
    """Errors can hide failures, so the worse of the two readings counts."""
    odds = log_odds_of_drop(graded(old), graded(new), drop)
    if not new.errors:
        return odds
    at_worst = log_odds_of_drop(errors_as_failures(old), errors_as_failures(new), drop)
    return max(odds, at_worst) if new.graded else at_worst


def trials_to_settle(old: Counts, new: Counts, drop: float, low: float, high: float) -> int:
    """The fewest new trials that could take the odds past either bound, so none is wasted."""
    for more in range(1, 16):
        if log_odds(old, new + Counts(more), drop) < low:
            return more
        if log_odds(old, new + Counts(failures=more), drop) > high:
            return more
    return 16


def _may_have_been_fixed(history: Counts, base: Counts, new: Counts) -> bool:
    """And broken again. History leaves such a case no room to fall, so only the base can tell."""
    if not (mostly_fails(history) and mostly_fails(new)):
        return False
    return not base.total or (not new.passes and base.passes == base.total < _PASSES_TO_OUTGROW)


@lru_cache(maxsize=1 << 16)
def screen(history: Counts, base: Counts, new: Counts, limits: Sensitivity) -> Screened:
    if new.failures and is_mute(base, new):
        return Screened("mute")
    if base.passes and fisher(graded(base), graded(history)) <= _OUTGROWN:
        history = NO_TRIALS
    elif _may_have_been_fixed(history, base, new):
        return Screened("open", old=1)
    old = history + base
    odds = log_odds(old, new, limits.drop)
    if odds < limits.clear:
        return CLEARED
    behind = new.total - old.total
    if new.total >= limits.most_screened or (odds > PROMOTE and behind <= 0):
        return Screened("promoted", weight=odds) if odds > 0 else CLEARED
    if (new.failures or new.errors) and behind > 0:
        return Screened("open", old=min((behind + 1) // 2, limits.most_screened), weight=odds)
    more = trials_to_settle(old, new, limits.drop, limits.clear, PROMOTE)
    return Screened("open", new=min(more, limits.most_screened - new.total), weight=odds)
