"""Tests of a whole suite, stratified by case. A stratum is one case's earlier and later sample.

`worsening` is the Cochran-Mantel-Haenszel test of whether the suite fails more often. A rise in
some cases cancels a fall in others there, so `moved_both_ways` tests for that.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

from nofluke.stats.exact import Sample, hypergeometric
from nofluke.stats.rates import mean

Stratum = tuple[Sample, Sample]

NORMAL = NormalDist()
_EXACT_UP_TO_VARIANCE = 50
_NEGLIGIBLE = 1e-16

_BOTH_WAYS_ALPHA = 0.05
_MOST_POINTS = 50
_EXACT_UP_TO_CASES = 300


class FailureShift(NamedTuple):
    """How far the later samples' failures moved.

    `excess` is their failures beyond their share, and `variance` is its variance if nothing
    changed. `log_odds` is the Mantel-Haenszel estimate of the change.
    """

    excess: float
    variance: float
    log_odds: float


def shift(strata: Iterable[Stratum]) -> FailureShift:
    excess = variance = worse = better = 0.0
    for (earlier_failures, earlier_trials), (failures, trials) in strata:
        total, failed = earlier_trials + trials, earlier_failures + failures
        if earlier_trials and trials and 0 < failed < total:
            excess += failures - failed * trials / total
            variance += earlier_trials * trials * failed * (total - failed) / total**2 / (total - 1)
            worse += failures * (earlier_trials - earlier_failures) / total
            better += (trials - failures) * earlier_failures / total
    return FailureShift(excess, variance, math.log((worse + 0.5) / (better + 0.5)))


def worsening(strata: Iterable[Stratum], drift: float = 0.0) -> float:
    """The z-score of the later samples failing more often; 0 where they did not.

    `drift` is a variance in log odds that is added to that of sampling.
    """
    informative = Counter(
        (earlier, later)
        for earlier, later in strata
        if earlier.trials
        and later.trials
        and 0 < earlier.failures + later.failures < earlier.trials + later.trials
    )
    return _worsening(frozenset(informative.items()), drift)


@lru_cache(maxsize=16)
def _worsening(counted: frozenset[tuple[Stratum, int]], drift: float) -> float:
    strata = [stratum for stratum, times in sorted(counted) for _ in range(times)]
    excess, variance, log_odds = shift(strata)
    if excess <= 0.5:
        return 0.0
    z = (excess - 0.5) / math.sqrt(variance)
    if variance <= _EXACT_UP_TO_VARIANCE and z > 0.5:
        tail = exact_tail(strata)
        z = -NORMAL.inv_cdf(min(tail, 0.5)) if tail > 1e-12 else max(z, 7.0)
    if not drift or z <= 0 or log_odds <= 0:
        return max(z, 0.0)
    return log_odds / math.sqrt((log_odds / z) ** 2 + drift)


def exact_tail(strata: Sequence[Stratum]) -> float:
    """The chance of as many later failures or more, given each stratum's total."""
    needed, chances = sum(later.failures for _, later in strata), [1.0]
    for earlier, later in strata:
        least, terms = hypergeometric(
            earlier.failures + later.failures, earlier.trials, later.trials
        )
        sums = [0.0] * (len(chances) + len(terms) - 1)
        for start, term in enumerate(terms):
            if term > _NEGLIGIBLE:
                for index, chance in enumerate(chances, start):
                    sums[index] += chance * term
        kept = [index for index, chance in enumerate(sums) if chance > _NEGLIGIBLE]
        chances = sums[kept[0] : kept[-1] + 1]
        needed -= least + kept[0]
    return min(1.0, math.fsum(chances[max(needed, 0) :]))


def excess_variance(shifts: Sequence[FailureShift]) -> float:
    """How much more runs differ from one another, in log odds, than sampling explains.

    Each shift sets one run against all the others, in the order in which they ran.
    """
    usable = [run for run in shifts if run.variance > 0]
    count = len(usable)
    if count < 2:
        return 0.0
    odds = [run.log_odds for run in usable]
    centre = mean(odds)
    spread = math.fsum((value - centre) ** 2 for value in odds) / (count - 1)
    # A lasting improvement is no drift. It widens the spread but hardly the steps between runs.
    steps = mean([(later - earlier) ** 2 for earlier, later in pairwise(odds)]) / 2
    own = (count - 1) / count  # a run is further from the others than from the mean of all
    sampling = mean([1 / run.variance for run in usable]) * own
    return max(0.0, min(spread, 1.5 * steps) * own**2 - sampling)


def moved_both_ways(strata: Iterable[Stratum]) -> bool:
    """Whether some cases rose while others fell. Each direction must show at the 5% level, so a
    change in one direction alone gives True no more often than that."""
    informative = [stratum for stratum in strata if shift([stratum]).variance]
    swapped = [(later, earlier) for earlier, later in informative]
    return _some_fell(informative) and _some_fell(swapped)


def _some_fell(strata: list[Stratum]) -> bool:
    """Whether the points that cases earn for how far they fell add up to more than chance gives."""
    seen, spreads = 0, []
    for earlier, later in strata:
        points, spread = _points(earlier.failures + later.failures, earlier.trials, later.trials)
        seen += points[later.failures]
        spreads.append(spread)
    means = [sum(points * chance for points, chance in spread.items()) for spread in spreads]
    variance = sum(
        chance * (points - centre) ** 2
        for spread, centre in zip(spreads, means, strict=True)
        for points, chance in spread.items()
    )
    z = (seen - sum(means)) / math.sqrt(variance) if variance else 0.0
    if z <= 0 or 1 / (1 + z * z) <= _BOTH_WAYS_ALPHA:  # Cantelli's bound holds for any distribution
        return z > 0
    if len(strata) > _EXACT_UP_TO_CASES:
        return NORMAL.cdf(-z) <= _BOTH_WAYS_ALPHA
    return 1 - _chance_under(seen, spreads) <= _BOTH_WAYS_ALPHA


@lru_cache(maxsize=4096)
def _points(failures: int, before: int, after: int) -> tuple[dict[int, int], dict[int, float]]:
    """Twice the squared z-score of each number of later failures, and the chance of each score."""
    least, chances = hypergeometric(failures, before, after)
    total = before + after
    variance = before * after * failures * (total - failures) / total**2 / (total - 1)
    points, spread = {}, dict[int, float]()
    for later, chance in enumerate(chances, least):
        excess = max(0.0, later - failures * after / total)
        points[later] = score = min(_MOST_POINTS, round(2 * excess**2 / variance))
        spread[score] = spread.get(score, 0.0) + chance
    return points, spread


def _chance_under(limit: int, spreads: list[dict[int, float]]) -> float:
    totals = [1.0] + [0.0] * (limit - 1)
    for spread in spreads:
        before, totals = totals, [0.0] * limit
        for points, chance in spread.items():
            totals[points:] = [
                a + chance * b for a, b in zip(totals[points:], before, strict=False)
            ]
    return math.fsum(totals)
