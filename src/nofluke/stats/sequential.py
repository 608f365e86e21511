"""Evidence that may be looked at after every trial."""

import math
from functools import lru_cache

from nofluke.stats.exact import Sample

_OLD_FAILURE_RATES = {0.01: 0.6, 0.1: 0.2, 0.3: 0.12, 0.55: 0.08}
_SHARES_OF_PASSES_LOST = {0.25: 0.25, 0.45: 0.45, 0.7: 0.15, 0.97: 0.15}


def log_likelihood(sample: Sample, rate: float) -> float:
    passes = sample.trials - sample.failures
    return (sample.failures * math.log(rate) if sample.failures else 0.0) + (
        passes * math.log1p(-rate) if passes else 0.0
    )


def log_likelihood_ratio(sample: Sample, usual: float, worse: float) -> float:
    """Positive where the failure rate `worse` explains the sample better than `usual`."""
    return log_likelihood(sample, worse) - log_likelihood(sample, usual)


@lru_cache(maxsize=65536)
def log_e_value(old_failures: int, new_failures: int, pairs: int, drop: float = 0.39) -> float:
    """Evidence, from pairs of trials, that the new version fails more often than the old.

    For two rates, the likelihood of a pair under them, over its likelihood under their midpoint,
    has a mean of at most 1 whenever the new version is no worse. So has any fixed mixture of
    such products, and by Ville's inequality it ever reaches 1/alpha with chance at most alpha.
    The mixture is keenest for falls of about `drop`.
    """
    old, new = Sample(old_failures, pairs), Sample(new_failures, pairs)
    logs = []
    for usual, usual_weight in _OLD_FAILURE_RATES.items():
        for lost, lost_weight in _SHARES_OF_PASSES_LOST.items():
            scaled = lost if lost > 0.9 else min(lost * drop / 0.39, 0.97)
            worse = usual + scaled * (1 - usual)
            middle = (usual + worse) / 2
            logs.append(
                math.log(usual_weight * lost_weight)
                + log_likelihood_ratio(old, middle, usual)
                + log_likelihood_ratio(new, middle, worse)
            )
    top = max(logs)
    return top + math.log(math.fsum(math.exp(value - top) for value in logs))
