"""Evidence of a fall that may be looked at again and again while trials come in.

`log_odds_of_drop` screens a case from a few trials, `log_e_value` tests a case on fresh pairs of
trials, and `RoundScore` tests whether many cases fell a little, on rounds of one pair a case.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from nofluke.stats.exact import Sample, log_likelihood
from nofluke.stats.stratified import NORMAL, Stratum

_BASE_FAILURE_RATES = {0.01: 0.6, 0.1: 0.2, 0.3: 0.12, 0.55: 0.08}
_SHARES_OF_PASSES_LOST = {0.25: 0.25, 0.45: 0.45, 0.7: 0.15, 0.97: 0.15}

# Failure rates and their prior, which is heavy near zero since most cases of a suite are steady.
_RATES = (0.002, 0.005, 0.01, 0.02, 0.035, *(step / 20 for step in range(1, 20)), 0.99)
_BELIEF = (0.2, 0.15, 0.15, 0.1, 0.05, *(0.0175 * (1.8 - 1.6 * step / 19) for step in range(20)))
_WORST = 0.995

MOST_ROUNDS = 6
_LEAST_VARIANCE = 0.03


def log_likelihood_ratio(sample: Sample, usual: float, worse: float) -> float:
    """Positive where the failure rate `worse` explains the sample better than `usual`."""
    return log_likelihood(sample, worse) - log_likelihood(sample, usual)


@lru_cache(maxsize=65536)
def log_e_value(base_failures: int, change_failures: int, pairs: int, drop: float = 0.39) -> float:
    """Evidence, from pairs of trials, that the change fails more often than the base.

    For two rates, the likelihood of a pair under them, over its likelihood under their midpoint,
    has a mean of at most 1 whenever the change is no worse. So has any fixed mixture of
    such products, and by Ville's inequality it ever reaches 1/alpha with chance at most alpha.
    The mixture is keenest for falls of about `drop`.
    """
    base, change = Sample(base_failures, pairs), Sample(change_failures, pairs)
    logs = []
    for usual, usual_weight in _BASE_FAILURE_RATES.items():
        for lost, lost_weight in _SHARES_OF_PASSES_LOST.items():
            scaled = lost if lost > 0.9 else min(lost * drop / 0.39, 0.97)
            worse = usual + scaled * (1 - usual)
            middle = (usual + worse) / 2
            logs.append(
                math.log(usual_weight * lost_weight)
                + log_likelihood_ratio(base, middle, usual)
                + log_likelihood_ratio(change, middle, worse)
            )
    top = max(logs)
    return top + math.log(math.fsum(math.exp(value - top) for value in logs))


@lru_cache(maxsize=1 << 18)
def log_odds_of_drop(base: Sample, change: Sample, drop: float) -> float:
    """The log odds that `change` comes from a pass rate `drop` lower than the base's, rather
    than from the same rate. The base's rate is uncertain, since `base` may have few trials."""
    belief, failures, passes = _log_belief(base), change.failures, change.trials - change.failures

    def explained(rates: list[tuple[float, float]]) -> float:
        weighed = zip(belief, rates, strict=False)
        return _log_sum([w + failures * fail + passes * succeed for w, (fail, succeed) in weighed])

    return explained(_fallen(drop)) - explained(_USUAL)


def _logs(rates: list[float]) -> list[tuple[float, float]]:
    return [(math.log(rate), math.log1p(-rate)) for rate in rates]


_USUAL = _logs(list(_RATES))


@lru_cache(maxsize=64)
def _fallen(drop: float) -> list[tuple[float, float]]:
    """The log rates after a drop. Failure rates too high to rise by `drop` are left off the end."""
    return _logs([min(rate + drop, _WORST) for rate in _RATES if rate + drop <= 1.05 + 1e-9])


def _log_sum(logs: list[float]) -> float:
    top = max(logs)
    return top + math.log(sum([math.exp(value - top) for value in logs]))


@lru_cache(maxsize=1 << 14)
def _log_belief(base: Sample) -> list[float]:
    failures, passes = base.failures, base.trials - base.failures
    return [
        math.log(weight) + failures * fail + passes * succeed
        for weight, (fail, succeed) in zip(_BELIEF, _USUAL, strict=True)
    ]


class RoundScore(NamedTuple):
    """A weighted sum of excess failures, positive where the change fails more than the base."""

    total: float = 0.0
    variance: float = 0.0

    @property
    def z(self) -> float:
        return self.total / math.sqrt(self.variance) if self.variance else 0.0

    def plus(self, other: "RoundScore") -> "RoundScore":
        return RoundScore(self.total + other.total, self.variance + other.variance)


def weight(seen: Sample) -> float:
    """A case's weight. A failure of a steady case says more than one of a noisy case."""
    return 1 / max(seen.smoothed * (1 - seen.smoothed), _LEAST_VARIANCE)


def screening_score(strata: Iterable[Stratum]) -> RoundScore:
    total = variance = 0.0
    for base, change in strata:
        failures, trials = base.failures + change.failures, base.trials + change.trials
        if base.trials and change.trials and 0 < failures < trials:
            each = weight(Sample(failures, trials))
            total += each * (change.failures - change.trials * failures / trials)
            spread = base.trials * change.trials * failures * (trials - failures)
            variance += each**2 * spread / (trials**2 * (trials - 1))
    return RoundScore(total, variance)


def bound(alpha: float) -> float:
    """Pocock's boundary: the z that chance passes, at any look, with probability at most `alpha`.

    The level of one look is fitted to Pocock's table for six looks, from 0.005 to 0.05.
    """
    return NORMAL.inv_cdf(1 - 0.284 * alpha * min(alpha / 0.025, 2) ** 0.09)


def is_futile(score: RoundScore, look: int) -> bool:
    return look >= MOST_ROUNDS or not score.variance or score.z < 0.4 * look - 0.9
