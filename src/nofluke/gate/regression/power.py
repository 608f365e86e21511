"""What a run could have detected: the drop that it would catch four times in five."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from nofluke.gate.regression.case_test import MOST_TRIALS, failures_to_name
from nofluke.gate.regression.findings import Examination
from nofluke.gate.samples import graded
from nofluke.stats.exact import Sample, binomial_tail, critical_failures
from nofluke.stats.stratified import NORMAL

POWER = 0.8


class Reach(NamedTuple):
    """`typical` is the baseline of the middle case among those that mostly pass, and `rate` what
    it must fall to. `drop` is what every case must lose for the suite test to fire."""

    typical: Sample | None
    rate: float | None
    drop: float | None
    blind: tuple[str, ...]
    mostly_failing: tuple[str, ...]
    sampled: bool


def reach(exam: Examination) -> Reach:
    baselines = {name: graded(counts) for name, counts in exam.baselines.items()}
    failing = tuple(name for name, sample in baselines.items() if sample.failure_rate > 0.5)
    passing = [name for name, sample in baselines.items() if sample.failure_rate <= 0.5]
    blind = tuple(name for name in passing if _needed(exam, name) is None)
    sizes = [(baselines[name], case.planned) for name, case in exam.cases.items() if case.planned]
    drop = detectable_drop(sizes, exam.alpha, exam.drift)
    if not passing:
        return Reach(None, None, drop, blind, failing, False)
    middle = sorted(passing, key=lambda name: baselines[name].smoothed)[len(passing) // 2]
    case, needed = exam.cases[middle], _needed(exam, middle)
    rate = None if needed is None else _detectable_rate(baselines[middle], case.planned, needed)
    return Reach(baselines[middle], rate, drop, blind, failing, exam.can_sample and case.confirm)


def _needed(exam: Examination, name: str) -> Sample | None:
    """The failures, in so many trials, that would name the case."""
    baseline, case = graded(exam.baselines[name]), exam.cases[name]
    if not (exam.can_sample and case.confirm):
        trials = case.planned
        failures = critical_failures(baseline, trials, exam.case_alpha)
    else:
        trials = max(case.planned, MOST_TRIALS)
        failures = failures_to_name(baseline, trials, exam.case_alpha)
    return None if failures is None else Sample(failures, trials)


@lru_cache(maxsize=1024)
def _detectable_rate(baseline: Sample, planned: int, needed: Sample) -> float:
    def is_caught(lost: int) -> bool:
        chance = binomial_tail(needed.failures, needed.trials, lost / 100)
        if needed.trials > planned:
            to_suspect = math.floor(baseline.failure_rate * planned) + 1
            chance *= binomial_tail(to_suspect, planned, lost / 100)
        return chance >= POWER

    return (100 - bisect_left(range(100), True, key=is_caught)) / 100


def detectable_drop(
    sizes: Sequence[tuple[Sample, int]], alpha: float, drift: float
) -> float | None:
    """For each case's baseline and planned trials: the even drop in pass rate that the suite
    test catches four times in five, by the normal approximation."""
    shapes: dict[tuple[Sample, int], int] = {}
    for size in sizes:
        shapes[size] = shapes.get(size, 0) + 1
    needed = NORMAL.inv_cdf(1 - alpha) + NORMAL.inv_cdf(POWER)

    def is_caught(thousandths: int) -> bool:
        excess = variance = 0.0
        for (baseline, planned), times in shapes.items():
            total, usual = baseline.trials + planned, baseline.failure_rate
            lost = min(thousandths / 1000, 1 - usual)
            weight = times * baseline.trials * planned / total
            both = usual + lost * planned / total
            excess += weight * lost
            variance += weight * both * (1 - both) * total / (total - 1)
        return excess - 0.5 > needed * math.sqrt(variance + drift * variance**2)

    found = bisect_left(range(1001), True, key=is_caught)
    return found / 1000 if found <= 1000 else None
