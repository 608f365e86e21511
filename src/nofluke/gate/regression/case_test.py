"""The test of one case against stored counts: what it shows, and how many more trials it needs.

The test rejects only where it would have at its full length, so stopping early to clear a case can
never raise the false-alarm rate.
"""

import math
from collections.abc import Callable
from functools import lru_cache

from nofluke.gate.counts import View, errors_as_failures, every_trial, graded
from nofluke.gate.table import CaseStatus
from nofluke.model.criteria import Hold
from nofluke.model.summary import CaseResult, Counts
from nofluke.stats.exact import Sample, binomial_tail, critical_failures, fisher
from nofluke.stats.sequential import log_likelihood_ratio

# The full length of the test, in planned and extra trials.
MOST_TRIALS = 80
_DROP = 0.35
# The log likelihood ratio for a drop under which a case is cleared.
_CLEARED = math.log(0.05)
CLEARED_AFTER_RED = math.log(0.02)
# The part of a case's false-alarm rate that is spent on testing its planned trials alone.
_AT_ONCE = 0.05

FELL = CaseStatus("fell_by_history")


def failures_to_blame(baseline: Sample, trials: int, alpha: float) -> int | None:
    """How many failures in the full test would show a regression, or None if no number could."""
    return critical_failures(baseline, max(trials, MOST_TRIALS), alpha * (1 - _AT_ONCE))


def drop_weight(baseline: Sample, now: Sample, at_least: float = 0.0) -> float:
    """The log likelihood ratio of a drop by 35 points, or to the failure rate `at_least`."""
    usual = min(baseline.smoothed, 0.9)
    return log_likelihood_ratio(now, usual, min(max(usual + _DROP, at_least), 0.99))


def _passes_to_clear(baseline: Sample, now: Sample, limit: float, at_least: float = 0.0) -> int:
    """How many more passes would bring the log likelihood ratio for a drop under `limit`."""
    per_pass = drop_weight(baseline, Sample(0, 1), at_least)
    return max(0, math.floor((limit - drop_weight(baseline, now, at_least)) / per_pass) + 1)


@lru_cache(maxsize=65536)
def _sampled(
    baseline: Sample, planned: Sample, now: Sample, taken: int, alpha: float
) -> CaseStatus | None:
    """Sample until the case has the failures that reject, can no longer get them, or is unlikely to
    have dropped. `taken` includes errors."""
    if fisher(baseline, planned) <= alpha * _AT_ONCE:
        return FELL
    if planned.trials >= MOST_TRIALS:
        # The planned trials already fill the test. Any others are another tool's retries, which
        # stop at a pass and so are biased.
        now, taken = planned, planned.trials
    needed = failures_to_blame(baseline, taken, alpha)
    if needed is None:
        return None
    to_blame, left = needed - now.failures, MOST_TRIALS - taken
    if to_blame <= 0:
        return FELL
    blamed_rate = needed / MOST_TRIALS
    to_clear = min(_passes_to_clear(baseline, now, _CLEARED, blamed_rate), left - to_blame + 1)
    if to_clear <= 0:
        return None
    weight = drop_weight(baseline, now, blamed_rate)
    return CaseStatus("checking", min(to_clear, to_blame), weight=weight, to_blame=to_blame)


def looks_worse(case: CaseResult, baseline: Counts) -> bool:
    return any(
        view(case.counts).fails_more_than(view(baseline)) for view in (graded, errors_as_failures)
    )


def is_spare(case: CaseResult, baseline: Counts, status: CaseStatus) -> bool:
    """Whether an open case mostly fails anyway, and did no worse today than it usually does."""
    usual = graded(baseline).failure_rate
    if status.state != "checking" or status.weight > -_CLEARED or every_trial(case).errors:
        return False
    return usual > 0.5 and binomial_tail(case.failures, case.counts.graded, usual) > 0.5


def _both_views(test: Callable[[View], CaseStatus | None], has_errors: bool) -> CaseStatus | None:
    """Errors can hide failures, so a case with any is also tested as if they were failures."""
    status = test(graded)
    if not has_errors or status is FELL:
        return status
    if (at_worst := test(errors_as_failures)) is FELL:
        return (status or FELL)._replace(state="masked")
    return status or at_worst


def sampled_test(case: CaseResult, baseline: Counts, alpha: float) -> CaseStatus | None:
    """Test a case on its planned and extra trials together."""
    now = every_trial(case)
    return _both_views(
        lambda view: _sampled(view(baseline), view(case.counts), view(now), now.total, alpha),
        bool(now.errors),
    )


def fixed_test(case: CaseResult, baseline: Counts, alpha: float) -> CaseStatus | None:
    """Test a case on its planned trials alone, for when no more can be taken."""
    return _both_views(
        lambda view: FELL if fisher(view(baseline), view(case.counts)) <= alpha else None,
        bool(case.errors),
    )


def held_test(case: CaseResult, hold: Hold, alpha: float) -> CaseStatus | None:
    """Test a case that is still red from an earlier run. Clearing it takes more evidence."""
    baseline, now = graded(hold.baseline), every_trial(case)
    fresh = sampled_test(case, hold.baseline, alpha)
    if fresh is FELL:
        return fresh
    evidence = graded(hold.later + now)
    # These shares add up to one, so pushing again and again does not raise the chance that a
    # broken case is cleared by luck.
    share = 1 / (hold.tries * (hold.tries + 1)) if hold.tries else 1
    to_clear = _passes_to_clear(baseline, evidence, CLEARED_AFTER_RED + math.log(share))
    if not to_clear:
        return fresh
    left = MOST_TRIALS - now.total
    needed = failures_to_blame(baseline, now.total, alpha) or MOST_TRIALS
    wanted = min(to_clear, needed - now.failures) if to_clear <= left else 0
    return CaseStatus("held", wanted, weight=drop_weight(baseline, evidence))
