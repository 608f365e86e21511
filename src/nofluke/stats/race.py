"""A race: variants take rounds of one trial a case, and any that falls clearly behind is dropped.

Two equal variants give a winner about 5% of the time, however many rounds are looked at. With more
variants, the 5% is shared among the rivals that could each knock the best one out.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import lru_cache

from nofluke.stats.exact import Sample
from nofluke.stats.stratified import NORMAL, shift

ALPHA = 0.05
_STEPS = 50


class Race:
    """The standings. `running` is best first, and `dropped` maps each loser to who knocked it out.

    The same results always give the same standings.
    """

    def __init__(self, variants: Iterable[int], cases: int, most_rounds: int) -> None:
        self.running = list(variants)
        self.dropped: dict[int, int] = {}
        self.rounds, self.most_rounds = 0, most_rounds
        self._counts = {variant: _VariantCounts(cases) for variant in self.running}

    @property
    def is_over(self) -> bool:
        has_winner = len(self.running) == 1 and bool(self.dropped)
        return has_winner or not self.running or self.rounds >= self.most_rounds

    def add_round(self, passed: Mapping[int, Iterable[bool | None]]) -> None:
        """`passed` has each running variant's result by case, with None for no grade."""
        self.rounds += 1
        for variant in self.running:
            self._counts[variant].add(passed[variant])
        self.running.sort(key=lambda variant: self._counts[variant].failure_rate())
        for variant in self.running[:0:-1]:
            needed = _z_to_drop(len(self.running), self.most_rounds)
            for rival in self.running[: self.running.index(variant)]:
                if self._counts[rival].lead_over(self._counts[variant]) >= needed:
                    self.running.remove(variant)
                    self.dropped[variant] = rival
                    break

    def rounds_to_settle(self, one: int, other: int) -> int | None:
        """The total number of rounds that would show a true gap of this size four times in five."""
        lead = abs(_z(self._counts[one].graded, self._counts[other].graded))
        if lead < 1e-9:
            return None
        rounds = self.most_rounds
        for _ in range(3):  # more rounds are more looks, which raise the boundary a little
            needed = _z_to_drop(2, rounds) + NORMAL.inv_cdf(0.8)
            rounds = max(self.rounds + 1, math.ceil(self.rounds * (needed / lead) ** 2))
        return rounds


@lru_cache(maxsize=1024)
def _z_to_drop(variants: int, rounds: int) -> float:
    """Pocock's constant boundary, for one look after each round."""
    alpha = ALPHA / max(2, variants - 1)
    return bisect_left(range(800), True, key=lambda z: _crossing(z / 100, rounds) <= alpha) / 100


def _crossing(z: float, looks: int) -> float:
    """The chance that a z-score with no drift ever passes `z`, by Siegmund's approximation."""
    if z < 1:
        return 1.0
    step = math.log(looks) / 2 / _STEPS
    area = step * sum(_overshoot(z * math.exp(-(i + 0.5) * step)) for i in range(_STEPS))
    return NORMAL.cdf(-z) + z * NORMAL.pdf(z) * area


def _overshoot(x: float) -> float:
    """How much less often a boundary is crossed when it is only looked at in steps."""
    half = x / 2
    return (NORMAL.cdf(half) - 0.5) / half / (half * NORMAL.cdf(half) + NORMAL.pdf(half))


class _VariantCounts:
    """One variant's counts by case: as graded, and with its errors as failures."""

    def __init__(self, cases: int) -> None:
        self.graded = [Sample(0, 0)] * cases
        self.at_worst = [Sample(0, 0)] * cases
        self.errors = 0

    def add(self, passed: Iterable[bool | None]) -> None:
        for case, result in enumerate(passed):
            self.at_worst[case] = self.at_worst[case].with_trial(passed=bool(result))
            if result is None:
                self.errors += 1
            else:
                self.graded[case] = self.graded[case].with_trial(passed=result)

    def failure_rate(self) -> float:
        rates = [failures / trials for failures, trials in self.graded if trials]
        return sum(rates) / len(rates) if rates else 1.0

    def lead_over(self, other: "_VariantCounts") -> float:
        """The z-score of this variant's lead. Errors never make a variant lose. But they may hide
        failures, so with more errors the lead must also hold when errors count as failures."""
        lead = _z(self.graded, other.graded)
        return min(lead, _z(self.at_worst, other.at_worst)) if self.errors > other.errors else lead


def _z(ahead: list[Sample], behind: list[Sample]) -> float:
    excess, variance, _ = shift(zip(ahead, behind, strict=True))
    return excess / math.sqrt(variance) if variance else 0.0
