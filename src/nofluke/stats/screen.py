"""How likely it is that a case fell, when its old rate is known only from a few trials."""

import math
from functools import lru_cache

from nofluke.stats.exact import Sample

# Failure rates, and a belief that is heavy near zero, since most cases of a suite are steady.
_RATES = (0.002, 0.005, 0.01, 0.02, 0.035, *(step / 20 for step in range(1, 20)), 0.99)
_BELIEF = (0.2, 0.15, 0.15, 0.1, 0.05, *(0.0175 * (1.8 - 1.6 * step / 19) for step in range(20)))
_WORST = 0.995


def _logs(rates: list[float]) -> list[tuple[float, float]]:
    return [(math.log(rate), math.log1p(-rate)) for rate in rates]


_USUAL = _logs(list(_RATES))


@lru_cache(maxsize=64)
def _fallen(drop: float) -> list[tuple[float, float]]:
    """Only the rates with room to fall, which come first."""
    return _logs([min(rate + drop, _WORST) for rate in _RATES if rate + drop <= 1.05 + 1e-9])


def _log_sum(logs: list[float]) -> float:
    top = max(logs)
    return top + math.log(sum([math.exp(value - top) for value in logs]))


@lru_cache(maxsize=1 << 14)
def _log_belief(old: Sample) -> list[float]:
    failures, passes = old.failures, old.trials - old.failures
    return [
        math.log(weight) + failures * fail + passes * succeed
        for weight, (fail, succeed) in zip(_BELIEF, _USUAL, strict=True)
    ]


@lru_cache(maxsize=1 << 18)
def log_odds_of_drop(old: Sample, new: Sample, drop: float) -> float:
    """How much better a pass rate that is `drop` lower explains `new` than the old rate does."""
    belief, failures, passes = _log_belief(old), new.failures, new.trials - new.failures

    def explained(rates: list[tuple[float, float]]) -> float:
        weighed = zip(belief, rates, strict=False)
        return _log_sum([w + failures * fail + passes * succeed for w, (fail, succeed) in weighed])

    return explained(_fallen(drop)) - explained(_USUAL)
