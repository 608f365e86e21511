"""How far a suite's pass rate moves by chance, when each case keeps its true rate."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from nofluke.stats.exact import Sample
from nofluke.stats.special import betainc


def trial_variance(sample: Sample) -> float | None:
    """An unbiased estimate of p(1 - p). One trial cannot give one."""
    if sample.trials < 2:
        return None
    return sample.failure_rate * (1 - sample.failure_rate) * sample.trials / (sample.trials - 1)


def mean_variance(samples: Sequence[Sample]) -> float:
    """p(1 - p), averaged over cases. A case with one trial is taken to be as noisy as the suite's
    rate allows, which can only overstate the noise."""
    overall = math.fsum(sample.failure_rate for sample in samples) / len(samples)
    each = (trial_variance(sample) for sample in samples)
    most = overall * (1 - overall)
    return min(most, math.fsum(most if v is None else v for v in each) / len(samples))


class RateNoise:
    """The pass rate of `trials` trials, spread evenly over the cases.

    Failures are taken to be a fixed number plus a binomial with the right mean and variance. That
    is exact where the cases share one rate, apart from any that always pass or always fail.
    """

    def __init__(self, rate: float, variance: float, trials: int) -> None:
        self.rate, self.trials = rate, trials
        self.sd = math.sqrt(variance / trials)
        self._variance = variance

    def chance_under(self, bar: float) -> float:
        allowed = math.floor((1 - bar) * self.trials + 1e-9)
        return self._chance_of_more_than(allowed)

    def bar_for(self, alpha: float) -> float:
        """The highest bar that chance alone misses at most `alpha` of the time."""

        allowed = bisect_left(
            range(self.trials), True, key=lambda k: self._chance_of_more_than(k) <= alpha
        )
        return 1 - allowed / self.trials

    def _chance_of_more_than(self, failures: int) -> float:
        expected = (1 - self.rate) * self.trials
        if self._variance <= 0 or not 0 < self.rate < 1:
            return float(expected > failures + 1e-9)

        chance = 1 - self.rate
        varying = self.trials * self._variance / (chance * self.rate)
        least = failures + 1 - (expected - varying * chance)
        if least <= 0 or least >= varying + 1:
            return float(least <= 0)
        return betainc(least, varying - least + 1, chance)
