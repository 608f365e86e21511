"""The regression test for one case: what its counts show, and how many more trials it needs.

A test rejects only where it would have at its full length, so stopping early to clear a case can
never raise the false-alarm rate.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

from nofluke.gate.samples import View, errors_as_failures, every_trial, graded
from nofluke.model.criteria import Hold
from nofluke.model.summary import CaseResult, Counts
from nofluke.stats.exact import Sample, binomial_tail, critical_failures, fisher
from nofluke.stats.sequential import log_likelihood_ratio

MOST_TRIALS = 80
_DROP = 0.35
_CLEARED = math.log(0.05)
_CLEARED_AFTER_RED = math.log(0.02)
# The part of a case's false-alarm rate with which its planned trials alone may name it.
_AT_ONCE = 0.05

# masked: worse only if its errors were failures. held: named earlier, and not yet cleared.
# unconfirmed: open, with no way to take more trials. spare: open, but no worse than a case
# that mostly fails usually is, so it gets only the trials that no other case needs.
State = Literal["cleared", "open", "regressed", "masked", "held", "unconfirmed", "spare"]


class Finding(NamedTuple):
    """`wanted` further trials are the fewest that could settle it, and `to_name` the fewest that
    could name it. `weight` is the log likelihood ratio for a drop."""

    state: State
    wanted: int = 0
    to_name: int = 0
    weight: float = 0.0


CLEARED, REGRESSED = Finding("cleared"), Finding("regressed")


def failures_to_name(baseline: Sample, trials: int, alpha: float) -> int | None:
    return critical_failures(baseline, max(trials, MOST_TRIALS), alpha * (1 - _AT_ONCE))


def drop_weight(baseline: Sample, now: Sample, at_least: float = 0.0) -> float:
    """The log likelihood ratio of a drop by 35 points, or to the failure rate `at_least`."""
    usual = min(baseline.smoothed, 0.9)
    return log_likelihood_ratio(now, usual, min(max(usual + _DROP, at_least), 0.99))


def _passes_to_clear(baseline: Sample, now: Sample, limit: float, at_least: float = 0.0) -> int:
    per_pass = drop_weight(baseline, Sample(0, 1), at_least)
    return max(0, math.floor((limit - drop_weight(baseline, now, at_least)) / per_pass) + 1)


@lru_cache(maxsize=65536)
def _sampled(baseline: Sample, planned: Sample, now: Sample, taken: int, alpha: float) -> Finding:
    if fisher(baseline, planned) <= alpha * _AT_ONCE:
        return REGRESSED
    if planned.trials >= MOST_TRIALS:
        # The plan is already the whole test. Anything later is another tool's retry-until-pass.
        now, taken = planned, planned.trials
    needed = failures_to_name(baseline, taken, alpha)
    if needed is None:
        return CLEARED
    to_name, left = needed - now.failures, MOST_TRIALS - taken
    if to_name <= 0:
        return REGRESSED
    nameable = needed / MOST_TRIALS
    to_clear = min(_passes_to_clear(baseline, now, _CLEARED, nameable), left - to_name + 1)
    if to_clear <= 0:
        return CLEARED
    return Finding("open", min(to_clear, to_name), to_name, drop_weight(baseline, now, nameable))


def looks_worse(case: CaseResult, baseline: Counts) -> bool:
    return any(
        view(case.counts).fails_more_than(view(baseline)) for view in (graded, errors_as_failures)
    )


def is_spare(case: CaseResult, baseline: Counts, finding: Finding) -> bool:
    usual = graded(baseline).failure_rate
    if finding.state != "open" or finding.weight > -_CLEARED or every_trial(case).errors:
        return False
    return usual > 0.5 and binomial_tail(case.failures, case.counts.graded, usual) > 0.5


def _both_views(test: Callable[[View], Finding], has_errors: bool) -> Finding:
    """Errors can hide failures, so a case with any is also tested as if they were failures."""
    finding = test(graded)
    if not has_errors or finding.state == "regressed":
        return finding
    at_worst = test(errors_as_failures)
    if at_worst.state == "regressed":
        return finding._replace(state="masked")
    return at_worst if finding.state == "cleared" else finding


def sampled_test(case: CaseResult, baseline: Counts, alpha: float) -> Finding:
    """A suspect against stored counts."""
    now = every_trial(case)
    return _both_views(
        lambda view: _sampled(view(baseline), view(case.counts), view(now), now.total, alpha),
        bool(now.errors),
    )


def fixed_test(case: CaseResult, baseline: Counts, alpha: float) -> Finding:
    """The planned trials alone, where no more can be taken."""
    return _both_views(
        lambda view: REGRESSED if fisher(view(baseline), view(case.counts)) <= alpha else CLEARED,
        bool(case.errors),
    )


def held_test(case: CaseResult, hold: Hold, alpha: float) -> Finding:
    """A case that was red needs more to clear than one that never was."""
    baseline, now = graded(hold.baseline), every_trial(case)
    fresh = sampled_test(case, hold.baseline, alpha)
    if fresh.state == "regressed":
        return fresh
    evidence = graded(hold.later + now)
    # These shares add up to one, so any number of pushes has one try's chance of a false recovery.
    share = 1 / (hold.tries * (hold.tries + 1)) if hold.tries else 1
    to_clear = _passes_to_clear(baseline, evidence, _CLEARED_AFTER_RED + math.log(share))
    if not to_clear:
        return fresh
    left = MOST_TRIALS - now.total
    needed = failures_to_name(baseline, now.total, alpha) or MOST_TRIALS
    wanted = min(to_clear, needed - now.failures) if to_clear <= left else 0
    return Finding("held", wanted, wanted, drop_weight(baseline, evidence))
