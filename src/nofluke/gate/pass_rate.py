"""The rules that need no baseline: the bar, which is `min_pass_rate`, and `must_pass` cases.

Also the warnings about the pass rate as a whole.
"""

import math
from collections.abc import Iterator, Mapping

from nofluke.gate.counts import ROUNDING, every_trial, graded, planned_trials
from nofluke.gate.reasons import Names, Symptom
from nofluke.gate.reruns import is_under_bar, pooled_cases
from nofluke.model.criteria import Criteria
from nofluke.model.summary import NO_TRIALS, CaseResult, Reason, Summary
from nofluke.model.words import counted, percent
from nofluke.stats.noise import mean_variance
from nofluke.stats.rates import Z_95, mean
from nofluke.stats.stratified import NORMAL, worsening

_STANDARD_ERRORS_TO_CLEAR = 0.8
_GAIN_WORTH_SAYING = 0.01

_FIX_IT = "Fix it. Running again does not help: a later pass cancels no failure."
_GRADE_THEM = "Fix what kept those trials from giving an answer, then run again."


def bar_reasons(run: Summary, criteria: Criteria) -> Iterator[Reason]:
    """The run fails if it is under the bar even with every ungraded trial counted as a pass. It is
    untrusted if those trials could decide it."""
    if not (bar := criteria.policies.bar):
        return
    held = _held_to_the_bar(run, criteria)
    if cases := [case for case in held.values() if case.planned]:
        best = mean([1 - case.failures / case.planned for case in cases])
        worst = mean([case.passes / case.planned for case in cases])
        if best < bar - ROUNDING:
            even_if = ", even if every trial that errored or did not run had passed"
            yield Reason(
                "min_pass_rate",
                f"The pass rate of {percent(best)} is under the minimum of {percent(bar)}"
                f"{even_if if best > worst + ROUNDING else ''}.",
                tuple(name for name, case in held.items() if case.failures),
                "Fix the failing cases. Running again would only try your luck.",
            )
            return
        if worst < bar - ROUNDING:
            yield Symptom(
                "incomplete",
                "Trials that errored or did not run could decide it: the pass rate lies between "
                f"{percent(worst)} and {percent(best)}, and the minimum is {percent(bar)}.",
                tuple(name for name, case in held.items() if _has_ungraded(case)),
                _GRADE_THEM,
                of=("stop", "no_answer", "breakdown"),
            )
    if any(is_under_bar(attempt, bar) for attempt in criteria.pooled):
        yield from _not_cleared(pooled_cases(held, criteria.pooled), bar, len(criteria.pooled) + 1)


def _not_cleared(pooled: Mapping[str, CaseResult], bar: float, attempts: int) -> Iterator[Reason]:
    """After an attempt under the bar, all attempts together must be above it by a margin.

    Without the margin, a suite that is truly under its bar would get through, given enough tries.
    """
    cases = [
        (c.passes / c.counts.graded, c.counts.graded) for c in pooled.values() if c.counts.graded
    ]
    if not cases:
        return
    error = math.sqrt(sum(p * (1 - p) / max(n - 1, 1) for p, n in cases)) / len(cases)
    rate, needed = mean([p for p, _ in cases]), min(bar + _STANDARD_ERRORS_TO_CLEAR * error, 1.0)
    if rate < needed - ROUNDING:
        yield Reason(
            "min_pass_rate",
            f"An earlier attempt was under the minimum of {percent(bar)}. Over "
            f"{counted(attempts, 'attempt')} the pass rate is {percent(rate)}, "
            f"and it takes {percent(needed)} to clear that.",
            tuple(name for name, case in pooled.items() if case.failures),
            "Fix the failing cases. A re-run adds to the evidence and does not replace it.",
        )


def _held_to_the_bar(run: Summary, criteria: Criteria) -> dict[str, CaseResult]:
    """The active cases, except red ones that were run by name to see if they have recovered.

    Such a case only has to return to its own rate, which may be under the suite's bar. A bar of
    100% applies to every trial, so it has no exception.
    """
    if not run.partial or criteria.policies.bar == 1:
        return run.active
    asked = criteria.holds.keys() & run.asked.cases
    return {name: case for name, case in run.active.items() if name not in asked}


def _has_ungraded(case: CaseResult) -> bool:
    return bool(case.errors + case.missing)


def must_pass_reasons(active: Mapping[str, CaseResult], criteria: Criteria) -> Iterator[Reason]:
    required = {name: case for name, case in active.items() if case.must_pass}
    if failed := tuple(name for name, case in required.items() if every_trial(case).failures):
        yield Reason("must_pass", f"{_required(failed)} failed.", failed, _FIX_IT)
    if unknown := tuple(n for n, c in required.items() if _has_ungraded(c) and n not in failed):
        message = f"{_required(unknown)} had a trial that errored or did not run."
        yield Symptom("incomplete", message, unknown, _GRADE_THEM, of=("stop", "gaps", "breakdown"))
    yield from pooled_must_pass(required, criteria)


def pooled_must_pass(active: Mapping[str, CaseResult], criteria: Criteria) -> Iterator[Reason]:
    """A `must_pass` case that failed in an earlier attempt fails this one too."""
    required = {n: c for n, c in active.items() if c.must_pass and not every_trial(c).failures}
    pooled = pooled_cases(required, criteria.pooled)
    if failed := tuple(name for name, case in pooled.items() if every_trial(case).failures):
        yield must_pass_failed_earlier(failed)


def must_pass_failed_earlier(names: Names) -> Reason:
    return Reason("must_pass", f"{_required(names)} failed in an earlier attempt.", names, _FIX_IT)


def _required(names: Names) -> str:
    return f"{counted(len(names), 'case')} that must always pass"


def bar_warnings(run: Summary, criteria: Criteria) -> Iterator[str]:
    """Warn if the bar is so near the suite's usual rate that chance can decide the verdict.

    A bar of 100% is a demand that nothing fails, so it is never called noise.
    """
    policies, bar = criteria.policies, criteria.policies.bar
    if not bar or bar == 1 or policies.deterministic or run.shard is not None:
        return
    cases = {name: c for name, c in _held_to_the_bar(run, criteria).items() if c.counts.graded}
    if not cases:
        return
    samples = [graded(c.counts + criteria.expected.get(n, NO_TRIALS)) for n, c in cases.items()]
    rate = 1 - mean([sample.failure_rate for sample in samples])
    sd = math.sqrt(mean_variance(samples) / planned_trials(cases))
    if abs(rate - bar) < sd * NORMAL.inv_cdf(1 - policies.gate.false_alarm_rate):
        yield (
            f"min_pass_rate ({percent(bar)}) sits inside the noise: this suite passes about "
            f"{percent(rate)}, give or take {sd * 100:.1f} points from run to run, so "
            "chance can decide the verdict. `nofluke advise` suggests a minimum and repeats."
        )


def gain_warnings(judged: Summary, criteria: Criteria) -> Iterator[str]:
    """Explain a run that fails although the suite as a whole did better than its baseline."""
    if judged.verdict != "fail":
        return
    strata = []
    for name, case in judged.active.items():
        expected = criteria.expected.get(name, case.base)
        if expected.graded and case.counts.graded:
            strata.append((graded(case.counts), graded(expected)))
    if not strata:
        return
    now, before = (1 - mean([pair[side].failure_rate for pair in strata]) for side in (0, 1))
    # The strata have today's counts first, so what `worsening` measures here is a gain.
    is_clear = now > before and worsening(strata, criteria.drift) >= Z_95
    if is_clear or now - before >= _GAIN_WORTH_SAYING:
        chance = "which is more than chance explains" if is_clear else "though that could be chance"
        yield (
            f"The suite gained overall: from {percent(before)} to {percent(now)} on the "
            f"{counted(len(strata), 'case')} with a baseline, {chance}. A gain on some cases "
            "does not excuse a failure on others."
        )
