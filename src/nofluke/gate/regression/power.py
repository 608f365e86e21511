"""What a run against stored counts could have detected, as figures and in words."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from nofluke.gate.counts import graded
from nofluke.gate.reasons import Detail
from nofluke.gate.regression.case_test import MOST_TRIALS, failures_to_blame
from nofluke.gate.regression.examination import Examination
from nofluke.model.summary import Summary
from nofluke.model.words import counted, listed, percent
from nofluke.stats.exact import Sample, binomial_tail, critical_failures
from nofluke.stats.stratified import NORMAL

POWER = 0.8
# With fewer stored trials a case than this, only a large drop shows.
THIN_UNDER = 30


class Power(NamedTuple):
    """The drops that a run would catch four times in five."""

    typical: Sample | None = None  # the baseline of the middle case among those that mostly pass
    rate: float | None = None  # the pass rate to which that case must fall to be caught
    drop: float | None = None  # what every case must lose for the suite test to catch it
    blind: tuple[str, ...] = ()  # cases with too little history to show any regression
    mostly_failing: tuple[str, ...] = ()
    sampled: bool = False  # the typical case could take extra trials


def power_of(exam: Examination) -> Power:
    if exam.criteria.policies.deterministic or not exam.cases:
        return Power()
    baselines = {name: graded(counts) for name, counts in exam.baselines.items()}
    failing = tuple(name for name, sample in baselines.items() if sample.failure_rate > 0.5)
    passing = [name for name, sample in baselines.items() if sample.failure_rate <= 0.5]
    blind = tuple(name for name in passing if _needed(exam, name) is None)
    sizes = [(baselines[name], case.planned) for name, case in exam.cases.items() if case.planned]
    drop = _detectable_drop(sizes, exam.alpha, exam.criteria.drift)
    if not passing:
        return Power(drop=drop, blind=blind, mostly_failing=failing)
    middle = sorted(passing, key=lambda name: baselines[name].smoothed)[len(passing) // 2]
    case, needed = exam.cases[middle], _needed(exam, middle)
    rate = None if needed is None else _detectable_rate(baselines[middle], case.planned, needed)
    return Power(baselines[middle], rate, drop, blind, failing, exam.can_sample and case.confirm)


def _needed(exam: Examination, name: str) -> Sample | None:
    """The failures, out of so many trials, that would show a regression of this case."""
    baseline, case = graded(exam.baselines[name]), exam.cases[name]
    if not (exam.can_sample and case.confirm):
        trials = case.planned
        failures = critical_failures(baseline, trials, exam.case_alpha)
    else:
        trials = max(case.planned, MOST_TRIALS)
        failures = failures_to_blame(baseline, trials, exam.case_alpha)
    return None if failures is None else Sample(failures, trials)


@lru_cache(maxsize=1024)
def _detectable_rate(baseline: Sample, planned: int, needed: Sample) -> float:
    """The highest pass rate at which a case both looks worse in its planned trials, and then gets
    the `needed` failures, often enough."""

    def is_caught(lost: int) -> bool:
        chance = binomial_tail(needed.failures, needed.trials, lost / 100)
        if needed.trials > planned:
            to_suspect = math.floor(baseline.failure_rate * planned) + 1
            chance *= binomial_tail(to_suspect, planned, lost / 100)
        return chance >= POWER

    return (100 - bisect_left(range(100), True, key=is_caught)) / 100


def _detectable_drop(
    sizes: Sequence[tuple[Sample, int]], alpha: float, drift: float
) -> float | None:
    """The drop of every case that the suite test catches often enough, by the normal approximation.
    `sizes` has each case's baseline and number of planned trials."""
    shapes = Counter(sizes)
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


# The same in words


def what_was_tested(run: Summary, exam: Examination, power: Power) -> Iterator[str]:
    """Sentences on what the run was judged against, and what it could see."""
    criteria = exam.criteria
    if not exam.cases:
        yield "There is no baseline, so no regression could have been detected."
        if run.origin == "import":
            yield "`nofluke accept` records one."
        elif run.base is None:
            yield 'Set against = "auto" under [gate] to judge each change by its base commit.'
        return
    stored = criteria.description or "earlier runs"
    yield f"Judged against {stored}."
    if without := exam.active - len(exam.cases):
        yield f"There is no baseline for {counted(without, 'case')} of {exam.active:,}."
    if criteria.policies.deterministic:
        yield Detail("Any case that passed there and fails now is a regression.")
        return
    yield from _what_it_would_catch(power)
    yield from _too_little_history(run, power)
    if failing := power.mostly_failing:
        yield Detail(
            f"{counted(len(failing), 'case')} mostly failed already, with little room to fall: "
            f"{listed(failing, 3)}."
        )
    if criteria.runs < 2:
        yield Detail("A baseline of one run cannot show day-to-day drift.")


def _what_it_would_catch(power: Power) -> Iterator[str]:
    caught = []
    if power.typical and power.rate is not None:
        usual = percent(1 - power.typical.failure_rate)
        caught.append(f"one typical case falling from {usual} to about {percent(power.rate)}")
    if power.drop is not None:
        caught.append(f"every case losing about {power.drop * 100:.1f} points")
    if caught:
        yield Detail(f"Four times in five, this run would catch {', or '.join(caught)}.")
    else:
        yield "There are too few trials to catch a drop reliably."
    if power.typical and not power.sampled:
        yield Detail("No further trials could be taken, so only the planned ones were tested.")


def _too_little_history(run: Summary, power: Power) -> Iterator[str]:
    is_thin = power.typical is not None and power.typical.trials < THIN_UNDER
    if power.blind:
        cases = counted(len(power.blind), "case has", "cases have")
        yield f"{cases} too little history to show a regression."
    if power.typical and is_thin:
        thin = (
            f"The baseline is thin ({counted(power.typical.trials, 'trial')} a case), so only a "
            "large drop can be seen."
        )
        yield Detail(thin) if power.blind else thin
    if run.origin != "import" and run.base is None and (is_thin or power.blind):
        yield 'Set against = "auto" under [gate] to check every case now.'
    elif is_thin:
        yield f"It takes about {THIN_UNDER} trials a case."
