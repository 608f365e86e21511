"""Which commit lowered a pass rate? A Bayesian belief over the first bad commit and the two rates.

Commits are numbered from 0, thought good, to `last`, thought bad. Stored counts only shape the
prior for the two rates. They never say which commit has which rate, since the provider may have
changed since. So blame always rests on fresh trials, and "no commit did it" starts with half the
belief.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from nofluke.stats.exact import Sample, log_likelihood, pooled

SURE = 0.95
# Blaming the wrong commit is the worst answer, so all other commits together must be this unlikely.
_MOST_FOR_OTHERS = 0.03
# A wrong "no commit did it" ends the search, and the trials that rule it out are cheap.
SURE_OF_NONE = 0.99
DEFAULT_TRIALS = 300

_FAILURE_RATES = (0.005, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.62, 0.75, 0.88, 0.99)
_PRIOR_BEFORE = (0.35, 0.2, 0.15, 0.1, 0.07, 0.05, 0.04, 0.02, 0.02, 0.0, 0.0)
_PRIOR_AFTER = (0.0, 0.0, 0.03, 0.07, 0.1, 0.13, 0.13, 0.12, 0.1, 0.1, 0.22)
_LEAST_FALL = 0.15
_MOST_STORED_TRIALS = 60
# The prior, with no culprit, that every commit has the good rate, the bad one, or some other.
_NO_CULPRIT = (0.05, 0.25, 0.2)
_SOME_CULPRIT = 0.5
NO_SAMPLE = Sample(0, 0)


class Belief(NamedTuple):
    """What the trials so far say. `chances` has each commit's chance of being the first bad one.

    `suspects` are the likeliest culprit and the skipped commits that cannot be told from it.
    `unseen` is the chance of a fall outside the commits that run, which looks the same as no fall.
    """

    chances: list[float]
    no_culprit: float
    unseen: float
    suspects: range
    next_commit: int

    @property
    def blame(self) -> float:
        return math.fsum(self.chances[commit] for commit in self.suspects)

    @property
    def is_sure(self) -> bool:
        is_alone = self.blame >= SURE and 1 - self.blame - self.no_culprit <= _MOST_FOR_OTHERS
        return is_alone or self.no_culprit + self.unseen >= SURE_OF_NONE


class _Hypothesis(NamedTuple):
    """One explanation's log weight, and the failure rate that it expects on each side."""

    log_weight: float
    before: float
    after: float


class Search:
    def __init__(self, last: int, good: Sample = NO_SAMPLE, bad: Sample = NO_SAMPLE) -> None:
        self.last = last
        self.samples: dict[int, Sample] = {}
        self.skipped: set[int] = set()
        self._stored = (_capped(good), _capped(bad))

    def add(self, commit: int, *, passed: bool) -> None:
        self.samples[commit] = self.samples.get(commit, NO_SAMPLE).with_trial(passed=passed)

    def split(self, commit: int) -> tuple[Sample, Sample]:
        """The fresh trials before `commit`, and those from `commit` on."""
        before = [sample for at, sample in self.samples.items() if at < commit]
        after = [sample for at, sample in self.samples.items() if at >= commit]
        return pooled(before), pooled(after)

    def belief(self) -> Belief:
        # All commits between two sampled ones have the same evidence, and share one hypothesis.
        stretches = list(pairwise(sorted({0, self.last, *self.samples})))
        hypotheses = [_fall(*self.split(end), self._stored) for _, end in stretches]
        flat = _no_fall(pooled(list(self.samples.values())), self._stored)
        top = max(hypothesis.log_weight for hypothesis in (flat, *hypotheses))
        each = [
            math.exp(hypothesis.log_weight - top) * _SOME_CULPRIT / self.last
            for hypothesis in hypotheses
        ]
        none = math.exp(flat.log_weight - top)
        total = none + sum(w * (end - at) for w, (at, end) in zip(each, stretches, strict=True))
        chances, by_commit = [0.0], [flat]
        for (start, end), weight, hypothesis in zip(stretches, each, hypotheses, strict=True):
            chances += [weight / total] * (end - start)
            by_commit += [hypothesis] * (end - start)
        runnable = [commit for commit in range(self.last + 1) if commit not in self.skipped]
        seen = chances[runnable[0] + 1 : runnable[-1] + 1] if runnable else []
        gains = _information([none / total, *chances[1:]], by_commit)
        return Belief(
            chances,
            none / total,
            max(0.0, sum(chances) - sum(seen)),
            max(self._groups(), key=lambda group: sum(chances[group.start : group.stop])),
            max(runnable, key=gains.__getitem__, default=0),
        )

    def _groups(self) -> Iterator[range]:
        start = 1
        for commit in range(1, self.last + 1):
            if commit not in self.skipped or commit == self.last:
                yield range(start, commit + 1)
                start = commit + 1


def _information(weights: list[float], hypotheses: list[_Hypothesis]) -> list[float]:
    """How much each commit's next result says about the answer, less a constant."""
    pairs = list(zip(weights, hypotheses, strict=True))
    fails = accumulate(
        (w * (hypothesis.after - hypothesis.before) for w, hypothesis in pairs),
        initial=sum(w * hypothesis.before for w, hypothesis in pairs),
    )
    noise = accumulate(
        (w * (_entropy(hypothesis.after) - _entropy(hypothesis.before)) for w, hypothesis in pairs),
        initial=0,
    )
    return [_entropy(chance) - lost for chance, lost in zip(fails, noise, strict=True)][1:]


def _capped(stored: Sample) -> Sample:
    if stored.trials <= _MOST_STORED_TRIALS:
        return stored
    return Sample(round(stored.failure_rate * _MOST_STORED_TRIALS), _MOST_STORED_TRIALS)


@lru_cache(maxsize=4096)
def _entropy(chance: float) -> float:
    return -chance * math.log(chance) - (1 - chance) * math.log1p(-chance)


@lru_cache(maxsize=4096)
def _fits(sample: Sample) -> tuple[float, list[float]]:
    """The best log likelihood among the rates, and each rate's likelihood as a share of that."""
    logs = [log_likelihood(sample, rate) for rate in _FAILURE_RATES]
    best = max(logs)
    return best, [max(math.exp(log - best), 1e-100) for log in logs]


@lru_cache(maxsize=16)
def _prior(stored: tuple[Sample, Sample]) -> list[list[float]]:
    """The chance of each rate before (rows) together with each rate after."""
    before = map(mul, _PRIOR_BEFORE, _fits(stored[0])[1])
    after = list(zip(_FAILURE_RATES, map(mul, _PRIOR_AFTER, _fits(stored[1])[1]), strict=True))
    rows = [
        [weight * other if bad - good >= _LEAST_FALL else 0.0 for bad, other in after]
        for good, weight in zip(_FAILURE_RATES, before, strict=True)
    ]
    total = sum(map(sum, rows))
    return [[weight / total for weight in row] for row in rows]


@lru_cache(maxsize=8192)
def _fall(before: Sample, after: Sample, stored: tuple[Sample, Sample]) -> _Hypothesis:
    (good_best, good), (bad_best, bad) = _fits(before), _fits(after)
    prior, bad_failing = _prior(stored), list(map(mul, bad, _FAILURE_RATES))
    rows = [fit * sum(map(mul, row, bad)) for fit, row in zip(good, prior, strict=True)]
    failing = sum(
        fit * sum(map(mul, row, bad_failing)) for fit, row in zip(good, prior, strict=True)
    )
    total = sum(rows)
    return _Hypothesis(
        good_best + bad_best + math.log(total),
        sum(map(mul, rows, _FAILURE_RATES)) / total,
        failing / total,
    )


def _no_fall(fresh: Sample, stored: tuple[Sample, Sample]) -> _Hypothesis:
    best, fits = _fits(fresh)
    rows, (as_before, as_after, other) = _prior(stored), _NO_CULPRIT
    weights = [
        fit * (as_before * sum(row) + as_after * sum(column) + other / len(rows))
        for fit, row, column in zip(fits, rows, zip(*rows, strict=True), strict=True)
    ]
    rate = sum(map(mul, weights, _FAILURE_RATES)) / sum(weights)
    return _Hypothesis(best + math.log(sum(weights)), rate, rate)
