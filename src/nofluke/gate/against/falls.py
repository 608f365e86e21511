"""Test a case, or the suite, against what is expected of it.

Providers drift, so a fall that is to make a run red without blaming anyone must be clear and large.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from nofluke.gate.against.screen import Sensitivity
from nofluke.gate.counts import graded
from nofluke.gate.regression.case_test import MOST_TRIALS
from nofluke.gate.table import Fall
from nofluke.model.summary import Counts
from nofluke.stats.exact import Sample, critical_failures, fisher
from nofluke.stats.sequential import log_odds_of_drop
from nofluke.stats.stratified import NORMAL, worsening

LARGE_FOR_A_SUITE = 0.05
# Log odds of a fall: enough to sample a case further, and enough to distrust a thin history.
_WORTH_A_LOOK, _STRONG_SIGN = math.log(3), math.log(50)
_ENOUGH_FOR_A_COLLAPSE = 10
# The level at which a fall must be shown to be larger than the margin.
_LARGE_ALPHA = 0.002
_RUNS_FOR_DRIFT, _USUAL_DRIFT = 10, 0.3**2


@lru_cache(maxsize=1 << 16)
def case_fall(
    usual: Counts, counts: Counts, alpha: float, limits: Sensitivity, margin: float, is_alone: bool
) -> Fall | int:
    """Whether a case fell by over `margin`, or else how many more trials it takes to say.

    If this test `is_alone` in judging the case, it goes on until a fall is unlikely.
    """
    before, now = graded(usual), graded(counts)
    odds = log_odds_of_drop(before, now, limits.drop)
    goes_on = is_alone and odds >= limits.clear and counts.total < limits.most_screened
    if odds < _WORTH_A_LOOK:
        return 1 if goes_on else "none"
    lowered = Sample(min(before.trials, round(before.failures + margin * before.trials)), before[1])
    tests = ((before, alpha), (lowered, max(alpha, _LARGE_ALPHA)))
    for more in range(4):
        if all(fisher(one, Sample(now[0] + more, now[1] + more)) <= level for one, level in tests):
            break
    else:
        more = 4
    if not more:
        return "clear"
    needed = max(critical_failures(one, MOST_TRIALS, level) or math.inf for one, level in tests)
    if counts.total < MOST_TRIALS and needed / MOST_TRIALS <= now.failure_rate:
        return more
    # Luck in a short history often suggests a fall, so only a strong sign counts.
    has_collapsed = not counts.passes and usual.graded < _ENOUGH_FOR_A_COLLAPSE
    if goes_on and not (has_collapsed and odds > _STRONG_SIGN):
        return 1
    return "unknown" if odds > _STRONG_SIGN or has_collapsed else "none"


def known_drift(drift: float, runs: int) -> float:
    """A few runs cannot tell drift from chance, or from the very fall that is looked for."""
    return drift if runs >= _RUNS_FOR_DRIFT else min(drift, _USUAL_DRIFT)


def suite_fell(
    cases: Sequence[tuple[Counts, Counts]], of: int, drift: float, alpha: float, margin: float
) -> bool:
    """Whether these cases, each as expected and now, take a suite `of` so many down by `margin`."""
    strata = [(graded(usual), graded(now)) for usual, now in cases if usual.graded and now.graded]
    lost = sum(now.failure_rate - before.failure_rate for before, now in strata)
    return lost > margin * of and worsening(strata, drift) >= NORMAL.inv_cdf(1 - alpha)
