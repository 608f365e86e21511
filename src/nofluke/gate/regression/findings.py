"""Run the suite test and every case test. The sampler and the verdict read the same result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from nofluke.gate.outage import too_many_errors
from nofluke.gate.regression.case_test import (
    CLEARED,
    REGRESSED,
    Finding,
    drop_weight,
    fixed_test,
    held_test,
    is_spare,
    looks_worse,
    sampled_test,
)
from nofluke.gate.reruns import pooled_cases
from nofluke.gate.samples import View, errors_as_failures, every_trial, graded
from nofluke.model.criteria import Criteria
from nofluke.model.summary import CaseResult, Counts
from nofluke.stats.exact import fisher
from nofluke.stats.stratified import NORMAL, worsening

_CLEARED_UNDER_Z = 1.5
_CONFIRMED_ONCE_RED = 10
# In a smaller suite, a case still has to be as unusual as one in this many.
_FEWEST_TO_STAND_OUT_FROM = 20


@dataclass
class Examination:
    """`cases` are the active cases that have a baseline, and `findings` those not cleared.

    `set_aside` are suspects that are not worth sampling, because the suite test has fired.
    """

    criteria: Criteria
    can_sample: bool
    active: int
    cases: dict[str, CaseResult]
    baselines: dict[str, Counts]
    findings: dict[str, Finding] = field(default_factory=dict)
    set_aside: frozenset[str] = frozenset()

    @property
    def alpha(self) -> float:
        """The suite test's half of the false-alarm rate; the case tests share the other."""
        return self.criteria.policies.gate.false_alarm_rate / 2

    @property
    def case_alpha(self) -> float:
        return self.alpha / self.active

    @property
    def drift(self) -> float:
        return self.criteria.drift

    def named(self, *states: str) -> tuple[str, ...]:
        return tuple(name for name, found in self.findings.items() if found.state in states)

    def may_sample(self, case: CaseResult) -> bool:
        # A `must_pass` case that did not pass has decided the run already.
        decided = case.must_pass and bool(case.failures or case.errors)
        return self.can_sample and case.confirm and not decided

    def suite_is_worse(self, without: Collection[str] = ()) -> bool:
        """By this run's trials, or because an earlier red has not been cleared."""
        if self.suite_fell(graded, without):
            return True
        pooled = self.criteria.pooled
        was_red = any(run.baseline and run.baseline.suite_regressed for run in pooled)
        if not (was_red or self.criteria.suite_held):
            return False
        return self._z(pooled_cases(self.cases, pooled), graded, without) >= _CLEARED_UNDER_Z

    def suite_fell(self, view: View = graded, without: Collection[str] = ()) -> bool:
        if self.criteria.policies.deterministic:
            return False
        return self._z(self.cases, view, without) >= NORMAL.inv_cdf(1 - self.alpha)

    def errors_hide_a_fall(self) -> bool:
        """A few new errors look just like a small fall that errors hide, and real suites have
        them. So this is asked only of a run with too many, or with a case that was never graded."""
        errored = [case for case in self.cases.values() if case.errors]
        gathered = any(not case.counts.graded for case in errored)
        if not (gathered or too_many_errors(self.cases.values(), self.criteria.policies.gate)):
            return False
        return self.suite_fell(errors_as_failures)

    def _z(self, cases: dict[str, CaseResult], view: View, without: Collection[str]) -> float:
        strata = []
        for name, case in cases.items():
            baseline = self.baselines[name]
            telling = case.failures or case.errors or baseline.failures or baseline.errors
            if telling and name not in without:
                strata.append((view(baseline), view(case.counts)))
        return worsening(strata, self.drift)


def examine(
    cases: Mapping[str, CaseResult], criteria: Criteria, *, closed: bool = False
) -> Examination:
    """`closed` says that the run is over, and was never asked for the trials it lacks."""
    active = {name: case for name, case in cases.items() if not case.quarantined}
    baselines = baselines_of(active, criteria)
    policies = criteria.policies
    planned = sum(case.planned for case in cases.values())
    exam = Examination(
        criteria,
        can_sample=policies.gate.confirmation_trials(planned) > 0 and not policies.deterministic,
        active=len(active),
        cases={name: active[name] for name in baselines},
        baselines=baselines,
    )
    suspects = _suspects(exam)
    for name, case in suspects.items():
        if (finding := _test(exam, name, case, closed)).state != "cleared":
            exam.findings[name] = finding
    if exam.findings and policies.gate.confirm_budget is None:
        spent = sum(case.confirmation.total for case in cases.values())
        if spent >= policies.gate.confirmation_trials(planned):
            _clear_the_likely_sound(exam, suspects)
    exam.set_aside = _set_aside(exam, suspects)
    return exam


def baselines_of(active: Mapping[str, CaseResult], criteria: Criteria) -> dict[str, Counts]:
    found = {name: criteria.expected[name] for name in active if name in criteria.expected}
    return found | {name: hold.baseline for name, hold in criteria.holds.items() if name in active}


def _suspects(exam: Examination) -> dict[str, CaseResult]:
    """A suspect that an earlier attempt left unsettled goes on from where it stopped."""
    criteria = exam.criteria
    unsettled = {name for run in criteria.pooled for name in run.unsettled} - criteria.holds.keys()
    suspects = {
        name: case
        for name, case in exam.cases.items()
        if name in criteria.holds
        or ((case.failures or case.errors) and looks_worse(case, exam.baselines[name]))
    }
    resumed = {name: case for name, case in exam.cases.items() if name in unsettled}
    return suspects | pooled_cases(resumed, criteria.pooled)


def _test(exam: Examination, name: str, case: CaseResult, closed: bool) -> Finding:
    baseline, hold = exam.baselines[name], exam.criteria.holds.get(name)
    if exam.criteria.policies.deterministic:
        if case.failures and not baseline.failures:
            return REGRESSED
        if hold and (hold.by_attempt or not case.passes):
            return Finding("held")
        was_sound = baseline.passes == baseline.total
        return Finding("masked") if was_sound and case.errors and not case.passes else CLEARED
    if hold:
        finding = held_test(case, hold, exam.case_alpha)
    else:
        finding = sampled_test(case, baseline, exam.case_alpha)
    if exam.may_sample(case) and not (closed and finding.wanted):
        spare = not hold and is_spare(case, baseline, finding)
        return finding._replace(state="spare") if spare else finding
    if finding.state in ("regressed", "held"):
        return Finding(finding.state)
    fixed = fixed_test(case, baseline, exam.case_alpha)
    if fixed.state != "cleared":
        return fixed
    if finding.state == "open":
        stands_out = not case.must_pass and _stands_out(case, baseline, exam.active)
        return Finding("unconfirmed", weight=finding.weight) if stands_out else CLEARED
    return Finding(finding.state)


def _clear_the_likely_sound(exam: Examination, suspects: Mapping[str, CaseResult]) -> None:
    """Our own default budget ran out. That is no reason to distrust a run over a case whose
    trials already speak against a drop."""
    for name in exam.named("open"):
        is_plain = name not in exam.criteria.holds and not every_trial(suspects[name]).errors
        if is_plain and exam.findings[name].weight < 0:
            del exam.findings[name]


def _stands_out(case: CaseResult, baseline: Counts, cases: int) -> bool:
    """Among many cases some always look worse, and a warning about those would be ignored."""
    chance = min(fisher(view(baseline), view(case.counts)) for view in (graded, errors_as_failures))
    return chance * max(cases, _FEWEST_TO_STAND_OUT_FROM) <= 1


def _set_aside(exam: Examination, suspects: dict[str, CaseResult]) -> frozenset[str]:
    if len(suspects) <= _CONFIRMED_ONCE_RED or not exam.named("open", "spare"):
        return frozenset()
    if not (exam.suite_is_worse() or exam.errors_hide_a_fall()):
        return frozenset()

    # Ranked by planned trials alone, so that the ten stay the same while they are sampled.
    def badness(name: str) -> tuple[float, ...]:
        baseline, counts = exam.baselines[name], suspects[name].counts
        return tuple(
            drop_weight(view(baseline), view(counts)) for view in (graded, errors_as_failures)
        )

    ranked = sorted(suspects, key=badness, reverse=True)
    return frozenset(ranked[_CONFIRMED_ONCE_RED:]).intersection(exam.named("open", "spare"))
