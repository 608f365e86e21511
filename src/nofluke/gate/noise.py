"""Warn when the bar sits inside the noise."""

import math
from collections.abc import Iterator, Mapping

from nofluke.gate.causes import BarInsideNoise, Caution
from nofluke.gate.samples import graded
from nofluke.model.criteria import Criteria
from nofluke.model.summary import NO_TRIALS, CaseResult, Summary
from nofluke.stats.noise import mean_variance
from nofluke.stats.rates import mean
from nofluke.stats.stratified import NORMAL


def bar_cautions(
    run: Summary, held: Mapping[str, CaseResult], criteria: Criteria
) -> Iterator[Caution]:
    """A bar of 100% is a demand that nothing fails, so it is never called noise.

    `held` are the cases that the bar applies to.
    """
    policies, bar = criteria.policies, criteria.policies.bar
    if not bar or bar == 1 or policies.deterministic or run.shard is not None:
        return
    active = {name: case for name, case in held.items() if case.counts.graded}
    if not active:
        return
    samples = [graded(c.counts + criteria.expected.get(n, NO_TRIALS)) for n, c in active.items()]
    rate = 1 - mean([sample.failure_rate for sample in samples])
    sd = math.sqrt(mean_variance(samples) / sum(case.planned for case in active.values()))
    if abs(rate - bar) < sd * NORMAL.inv_cdf(1 - policies.gate.false_alarm_rate):
        yield BarInsideNoise(bar, rate, sd)
