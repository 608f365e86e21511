"""Did many cases fall a little? Rounds of one fresh pair a case, looked at after each round."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from nofluke.stats.exact import Sample
from nofluke.stats.stratified import NORMAL, Stratum

MOST_ROUNDS = 6
_LEAST_VARIANCE = 0.03


class Score(NamedTuple):
    """Positive where the new version fails more often."""

    total: float = 0.0
    variance: float = 0.0

    @property
    def z(self) -> float:
        return self.total / math.sqrt(self.variance) if self.variance else 0.0

    def plus(self, other: "Score") -> "Score":
        return Score(self.total + other.total, self.variance + other.variance)


def weight(seen: Sample) -> float:
    """A point lost by a steady case says more than one lost by a noisy case."""
    return 1 / max(seen.smoothed * (1 - seen.smoothed), _LEAST_VARIANCE)


def screening_score(strata: Iterable[Stratum]) -> Score:
    total = variance = 0.0
    for old, new in strata:
        failures, trials = old.failures + new.failures, old.trials + new.trials
        if old.trials and new.trials and 0 < failures < trials:
            each = weight(Sample(failures, trials))
            total += each * (new.failures - new.trials * failures / trials)
            spread = old.trials * new.trials * failures * (trials - failures)
            variance += each**2 * spread / (trials**2 * (trials - 1))
    return Score(total, variance)


def bound(alpha: float) -> float:
    """Pocock's: the z that chance passes at any of the looks with probability at most `alpha`.

    The level of one look is fitted to his table for six, from 0.005 to 0.05.
    """
    return NORMAL.inv_cdf(1 - 0.284 * alpha * min(alpha / 0.025, 2) ** 0.09)


def is_futile(score: Score, look: int) -> bool:
    return look >= MOST_ROUNDS or not score.variance or score.z < 0.4 * look - 0.9
