"""The incomplete beta function and Student's t, with scipy's names and order of arguments."""

import math
from itertools import count
from statistics import NormalDist

_TINY = 1e-300
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def betainc(a: float, b: float, x: float) -> float:
    """The regularised incomplete beta function, for positive `a` and `b`."""
    return _beta_below(a, b, x, 1 - x)


def t_tail(df: float, t: float) -> float:
    """The chance that Student's t is over `t`."""
    if math.isinf(t * t):
        return float(t < 0)
    beyond = _beta_below(df / 2, 0.5, df / (df + t * t), t * t / (df + t * t)) / 2
    return beyond if t > 0 else 1 - beyond


def stdtrit(df: float, p: float) -> float:
    """The value that Student's t is under with chance `p`, for `df` from 1 up."""
    tail = min(p, 1 - p)
    if tail in (0, 0.5):
        return math.copysign(math.inf, p - 0.5) if tail == 0 else 0.0
    # The tail's logarithm is concave in log t, so Newton's method closes in from any start.
    t = -NormalDist().inv_cdf(tail)
    for _ in range(100):
        found = t_tail(df, t)
        slope = _density_term(df / 2, 0.5, df / (df + t * t), t * t / (df + t * t)) / found
        step = math.log(found / tail) / slope
        t *= math.exp(step)
        if abs(step) < 1e-9:
            break
    return math.copysign(t, p - 0.5)


def _beta_below(a: float, b: float, x: float, rest: float) -> float:
    """`betainc`, given `rest` as 1 - x, which the caller may know more exactly than we could."""
    if x <= 0 or rest <= 0:
        return float(x > 0)
    if x * (b + 1) > rest * (a + 1):
        return 1 - _density_term(b, a, rest, x) * _fraction(b, a, rest) / b
    return _density_term(a, b, x, rest) * _fraction(a, b, x) / a


def _density_term(a: float, b: float, x: float, rest: float) -> float:
    """x^a (1 - x)^b / B(a, b), by way of Stirling's series: log-gammas of millions would cancel."""
    off_peak = x * b - rest * a
    exponent = _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b) - _LOG_ROOT_TWO_PI
    for power, base, off in ((a, x, off_peak / a), (b, rest, -off_peak / b)):
        exponent += power * (math.log1p(off) if off > -0.5 else math.log(base * (a + b) / power))
    return math.sqrt(a * b / (a + b)) * math.exp(exponent)


def _stirling_error(z: float) -> float:
    if z < 20:
        return math.lgamma(z) - (z - 0.5) * math.log(z) + z - _LOG_ROOT_TWO_PI
    square = z * z
    return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * square)) / square) / square) / z


def _fraction(a: float, b: float, x: float) -> float:
    """The beta function's continued fraction, by Lentz's method. Quick for x under the mean."""
    above, below = 1.0, 1 / (1 - (a + b) * x / (a + 1) or _TINY)
    value = below
    for m in count(1):
        for term in (
            m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)),
            -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)),
        ):
            above = 1 + term / above or _TINY
            below = 1 / (1 + term * below or _TINY)
            value *= above * below
        if not abs(above * below - 1) > 1e-15:
            break
    return value
