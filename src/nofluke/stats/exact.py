"""Exact tests and likelihoods for one case's counts, and where a series of counts changed."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple


class Sample(NamedTuple):
    failures: int
    trials: int

    @property
    def failure_rate(self) -> float:
        return self.failures / self.trials

    @property
    def smoothed(self) -> float:
        """The failure rate with half a failure and half a pass added, so never 0 or 1."""
        return (self.failures + 0.5) / (self.trials + 1)

    def with_trial(self, *, passed: bool) -> "Sample":
        return Sample(self.failures + (not passed), self.trials + 1)

    def fails_more_than(self, other: "Sample") -> bool:
        return self.failures * other.trials > other.failures * self.trials


def pooled(samples: Sequence[Sample]) -> Sample:
    return Sample(sum(s.failures for s in samples), sum(s.trials for s in samples))


@lru_cache(maxsize=4096)
def hypergeometric(failures: int, before: int, after: int) -> tuple[int, tuple[float, ...]]:
    """The distribution of the later sample's failures, if `failures` fall at random on both.

    Returns the fewest that it can get, and the chance of that and of each greater number.
    """
    least, most = max(0, failures - before), min(failures, after)
    ways = _log_choose(before + after, failures)
    return least, tuple(
        math.exp(_log_choose(after, k) + _log_choose(before, failures - k) - ways)
        for k in range(least, most + 1)
    )


@lru_cache(maxsize=65536)
def fisher(before: Sample, after: Sample) -> float:
    """Fisher's one-sided p-value for `after` failing more often than `before`."""
    least, chances = hypergeometric(before.failures + after.failures, before.trials, after.trials)
    return min(1.0, math.fsum(chances[after.failures - least :]))


@lru_cache(maxsize=65536)
def critical_failures(before: Sample, trials: int, alpha: float) -> int | None:
    """The fewest failures in `trials` at which Fisher's test rejects, if it ever does."""
    found = bisect_left(
        range(trials + 1), True, key=lambda k: fisher(before, Sample(k, trials)) <= alpha
    )
    return found if found <= trials else None


def binomial_tail(least: int, trials: int, chance: float) -> float:
    """The chance of `least` or more events."""
    if least <= 0 or chance >= 1:
        return float(least <= trials)
    if chance <= 0:
        return 0.0
    hit, miss = math.log(chance), math.log1p(-chance)
    terms = (
        math.exp(_log_choose(trials, k) + k * hit + (trials - k) * miss)
        for k in range(least, trials + 1)
    )
    return min(1.0, math.fsum(terms))


def log_likelihood(sample: Sample, rate: float) -> float:
    passes = sample.trials - sample.failures
    return (sample.failures * math.log(rate) if sample.failures else 0.0) + (
        passes * math.log1p(-rate) if passes else 0.0
    )


class ChangePoint(NamedTuple):
    """Where a series changed its rate. `at` is the index of the first sample at the new rate, and
    any index from `earliest` to `latest` is plausible too."""

    at: int
    earliest: int
    latest: int
    before: Sample
    after: Sample


def change_point(series: Sequence[Sample], alpha: float) -> ChangePoint | None:
    """The likeliest place at which the rate changed, or None if chance explains the series.

    It is Fisher's test, with `alpha` shared among all splits and both directions. Every sample must
    have a trial.
    """
    whole = pooled(series)
    if len(series) < 2 or not 0 < whole.failures < whole.trials:
        return None
    splits, failures, trials = [], 0, 0
    for sample in series[:-1]:
        failures, trials = failures + sample.failures, trials + sample.trials
        rest = Sample(whole.failures - failures, whole.trials - trials)
        splits.append((Sample(failures, trials), rest))
    fits = [_fit(before) + _fit(after) for before, after in splits]
    best = max(fits)
    before, after = splits[fits.index(best)]
    if min(fisher(before, after), fisher(after, before)) > alpha / (2 * len(splits)):
        return None
    likely = [index for index, fit in enumerate(fits, 1) if fit > best - math.log(20)]
    return ChangePoint(fits.index(best) + 1, likely[0], likely[-1], before, after)


def _fit(sample: Sample) -> float:
    return log_likelihood(sample, sample.failure_rate)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
