"""Means and spreads that can be added up without keeping the values."""

import math

from nofluke.model.metrics import Moments

# A stored figure has this many digits, and a difference in the last of them is none.
DIGITS = 7
RESOLUTION = 2e-6


def combined(one: Moments, other: Moments) -> Moments:
    mean, sd = _combined(one.trials, one.mean, one.sd, other.trials, other.mean, other.sd)
    trials = one.trials + other.trials
    if one.log_mean is None or other.log_mean is None:
        return Moments(trials, mean, sd)
    logs = _combined(
        one.trials, one.log_mean, one.log_sd, other.trials, other.log_mean, other.log_sd
    )
    return Moments(trials, mean, sd, *logs)


def _combined(
    n: int, mean: float, sd: float, m: int, other_mean: float, other_sd: float
) -> tuple[float, float]:
    gap = other_mean - mean
    squares = (n - 1) * sd * sd + (m - 1) * other_sd * other_sd + gap * gap * n * m / (n + m)
    return mean + gap * m / (n + m), math.sqrt(squares / (n + m - 1))


def rounded(moments: Moments) -> Moments:
    """As it is stored. Spreads need fewer digits than means."""
    mean, sd = significant(moments.mean), significant(moments.sd, 3)
    if moments.log_mean is None:
        return Moments(moments.trials, mean, sd)
    log_sd = significant(moments.log_sd, 3)
    return Moments(moments.trials, mean, sd, round(moments.log_mean, DIGITS - 1), log_sd)


def significant(value: float, digits: int = DIGITS) -> float:
    return float(f"{value:.{digits}g}") if value else 0.0
