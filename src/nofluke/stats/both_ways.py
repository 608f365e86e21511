"""Did some cases rise while others fell? A test of the whole suite lets the two cancel out."""

import math
from collections.abc import Iterable
from functools import lru_cache

from nofluke.stats.exact import hypergeometric
from nofluke.stats.stratified import NORMAL, Stratum, shift

_MOST_POINTS = 50
_EXACT_UP_TO_CASES = 300


def moved_both_ways(strata: Iterable[Stratum], alpha: float = 0.05) -> bool:
    """Each direction must show at `alpha`, so a change in one alone sets it off no more often."""
    telling = [stratum for stratum in strata if shift([stratum]).variance]
    return _some_fell(telling, alpha) and _some_fell([(new, old) for old, new in telling], alpha)


def _some_fell(strata: list[Stratum], alpha: float) -> bool:
    """Each case that fell earns points for how far. Are there more than chance would give?"""
    seen, spreads = 0, []
    for old, new in strata:
        points, spread = _points(old.failures + new.failures, old.trials, new.trials)
        seen += points[new.failures]
        spreads.append(spread)
    means = [sum(points * chance for points, chance in spread.items()) for spread in spreads]
    variance = sum(
        chance * (points - centre) ** 2
        for spread, centre in zip(spreads, means, strict=True)
        for points, chance in spread.items()
    )
    z = (seen - sum(means)) / math.sqrt(variance) if variance else 0.0
    if z <= 0 or 1 / (1 + z * z) <= alpha:  # Cantelli's bound holds for any distribution
        return z > 0
    if len(strata) > _EXACT_UP_TO_CASES:
        return NORMAL.cdf(-z) <= alpha
    return 1 - _chance_under(seen, spreads) <= alpha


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
