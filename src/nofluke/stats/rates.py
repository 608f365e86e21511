"""Rates and their intervals."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

Z_95 = 1.959963984540054

Number = TypeVar("Number", int, float)


def wilson(rate: float, n: float) -> tuple[float, float]:
    """Wilson's 95% score interval, which has width even at 0% and 100%."""
    spread = Z_95 * Z_95 / n
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * rate * (1 - rate) + spread * spread / 4) / (1 + spread)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def side_means(pairs: Collection[tuple[float, float]]) -> tuple[float, float]:
    """The mean of each side of the pairs, such as rates before and now. Both are 0 with no pair."""
    if not pairs:
        return 0.0, 0.0
    return mean([first for first, _ in pairs]), mean([second for _, second in pairs])


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return mean(known) if known else None


def sum_of_known(values: Iterable[Number | None]) -> Number | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def sample_sd(values: Sequence[float]) -> float | None:
    if len(values) < 2:
        return None
    centre = mean(values)
    return math.sqrt(math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1))


def all_pass(passes: int, trials: int, k: int) -> float:
    """pass^k: the chance that k of the trials, drawn without replacement, all passed."""
    return math.comb(passes, k) / math.comb(trials, k)


def any_pass(passes: int, trials: int, k: int) -> float:
    """pass@k: the chance that at least one of k trials passed."""
    return 1 - all_pass(trials - passes, trials, k)
