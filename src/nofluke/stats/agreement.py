"""How well a judge agrees with labels, and the pass rate that those labels imply."""

import math
from typing import NamedTuple

from msgspec import Struct

from nofluke.stats.exact import binomial_tail
from nofluke.stats.rates import wilson

# With this many labels of a kind, a judge that gets none of them wrong is shown to be under 17%.
ENOUGH_OF_EACH = 20


class Estimate(Struct, frozen=True):
    """A rate with its 95% interval."""

    rate: float
    low: float
    high: float


class Split(NamedTuple):
    """Passes and failures. They need not be whole, since a case's trials may share one weight."""

    passes: float = 0
    failures: float = 0

    @property
    def total(self) -> float:
        return self.passes + self.failures


class Agreement(NamedTuple):
    """The labelled outputs, by what the judge said and whether the label agrees."""

    passed_rightly: int
    passed_wrongly: int
    failed_wrongly: int
    failed_rightly: int

    @property
    def right(self) -> int:
        return self.passed_rightly + self.failed_rightly

    @property
    def good(self) -> int:
        return self.passed_rightly + self.failed_wrongly

    @property
    def bad(self) -> int:
        return self.passed_wrongly + self.failed_rightly

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa. It is unknown if the judge and the labels all say the same one thing."""
        total, passed = sum(self), self.passed_rightly + self.passed_wrongly
        by_chance = passed * self.good + (total - passed) * self.bad
        room = total * total - by_chance
        return (total * self.right - by_chance) / room if room else None

    @property
    def labels_lacking(self) -> int:
        """About how many more labels would give enough of the rarer kind."""
        rarer = min(self.good, self.bad)
        share = (rarer + 1) / (sum(self) + 2)
        return max(0, math.ceil((ENOUGH_OF_EACH - rarer) / share))


def estimate(count: float, total: float) -> Estimate | None:
    return Estimate(count / total, *wilson(count / total, total)) if total else None


def corrected_rate(judged: Split, labelled: Agreement, settled: Split | None = None) -> Estimate:
    """The pass rate if labels had decided every trial that the judge did.

    `judged` counts those trials by the judge's verdict, and `labelled` is a sample of them that is
    random within each verdict. `settled` are the other trials, whose outcome no label can change.
    """
    rate = _mixed(
        _rate_of(judged),
        _rate_of(Split(labelled.passed_rightly, labelled.passed_wrongly)),
        _rate_of(Split(labelled.failed_wrongly, labelled.failed_rightly)),
    )
    if settled and settled.total:
        return _mixed(_rate_of(Split(judged.total, settled.total)), rate, _rate_of(settled))
    return rate


def _rate_of(split: Split) -> Estimate:
    return estimate(split.passes, split.total) or Estimate(0.5, 0.0, 1.0)


def _mixed(share: Estimate, first: Estimate, second: Estimate) -> Estimate:
    """The rate of a mixture that has `share` of the first part.

    Each bound's distance is added in quadrature, which keeps the skew of Wilson's intervals near 0
    and 1. A symmetric interval covers far too seldom there.
    """
    part, rest, gap = share.rate, 1 - share.rate, first.rate - second.rate
    rate = part * first.rate + rest * second.rate
    less, more = sorted(((share.low - part) * gap, (share.high - part) * gap))
    down = math.hypot(part * (first.rate - first.low), rest * (second.rate - second.low), less)
    up = math.hypot(part * (first.high - first.rate), rest * (second.high - second.rate), more)
    return Estimate(rate, max(0.0, rate - down), min(1.0, rate + up))


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value, from the outputs on which two judges differ."""
    return min(1.0, 2 * binomial_tail(max(wins, losses), wins + losses, 0.5))
