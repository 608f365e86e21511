"""Test the suite and each case against stored counts.

The sampler and the verdict both read the run through `examine`, so they agree.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from nofluke.gate.counts import View, errors_as_failures, every_trial, graded, planned_trials
from nofluke.gate.errors import too_many_errors
from nofluke.gate.regression.case_test import (
    FELL,
    drop_weight,
    fixed_test,
    held_test,
    is_spare,
    looks_worse,
    sampled_test,
)
from nofluke.gate.reruns import pooled_cases
from nofluke.gate.table import CaseStatus, Statuses
from nofluke.model.criteria import Criteria
from nofluke.model.summary import CaseResult, Counts
from nofluke.stats.exact import fisher
from nofluke.stats.stratified import NORMAL, worsening

# After a fall of the suite, the z-score over all attempts must be under this to clear it.
_CLEARED_UNDER_Z = 1.5
# Once the whole suite has fallen, only this many of the worst cases get extra trials.
_CONFIRMED_ONCE_RED = 10
# In a smaller suite, a case still has to be as unusual as one in this many.
_FEWEST_TO_STAND_OUT_FROM = 20


@dataclass
class Examination(Statuses):
    """Where each case, and the suite as a whole, stands against the stored counts."""

    criteria: Criteria
    can_sample: bool
    active: int  # how many cases are active
    cases: dict[str, CaseResult]  # the active cases that have a baseline
    baselines: dict[str, Counts]
    each: dict[str, CaseStatus] = field(default_factory=dict)

    @property
    def alpha(self) -> float:
        """The suite test's half of the false-alarm rate; the case tests share the other."""
        return self.criteria.policies.gate.false_alarm_rate / 2

    @property
    def case_alpha(self) -> float:
        return self.alpha / self.active

    def may_sample(self, case: CaseResult) -> bool:
        # A `must_pass` case that did not pass has decided the run already.
        decided = case.must_pass and bool(case.failures or case.errors)
        is_kept = case.replay is not None and case.replay.kept_from is not None
        return self.can_sample and case.confirm and not (decided or is_kept)

    def suite_is_worse(self, without: Collection[str] = ()) -> bool:
        """Whether the suite, `without` these cases, fell in this run or is still down from an
        earlier one."""
        if self.suite_fell(graded, without):
            return True
        pooled = self.criteria.pooled
        was_red = any(run.suite_regressed for run in pooled)
        if not (was_red or self.criteria.suite_held):
            return False
        return self._z(pooled_cases(self.cases, pooled), graded, without) >= _CLEARED_UNDER_Z

    def suite_fell(self, view: View = graded, without: Collection[str] = ()) -> bool:
        """Whether this run's planned trials alone show a fall of the suite."""
        if self.criteria.policies.deterministic:
            return False
        return self._z(self.cases, view, without) >= NORMAL.inv_cdf(1 - self.alpha)

    def errors_hide_a_fall(self) -> bool:
        """Whether the suite fell if its errors are failures.

        A few new errors look just like a small hidden fall, and real suites have them. So this is
        asked only of a run with too many errors, or with a case that was never graded.
        """
        errored = [case for case in self.cases.values() if case.errors]
        has_ungraded_case = any(not case.counts.graded for case in errored)
        if not (
            has_ungraded_case or too_many_errors(self.cases.values(), self.criteria.policies.gate)
        ):
            return False
        return self.suite_fell(errors_as_failures)

    def _z(self, cases: dict[str, CaseResult], view: View, without: Collection[str]) -> float:
        strata = []
        for name, case in cases.items():
            baseline = self.baselines[name]
            has_misses = case.failures or case.errors or baseline.failures or baseline.errors
            if has_misses and name not in without:
                strata.append((view(baseline), view(case.counts)))
        return worsening(strata, self.criteria.drift)


def examine(
    cases: Mapping[str, CaseResult], criteria: Criteria, *, closed: bool = False
) -> Examination:
    """Test every case that looks worse. `closed` says that the run can take no more trials."""
    active = {name: case for name, case in cases.items() if not case.quarantined}
    baselines = baselines_of(active, criteria)
    policies = criteria.policies
    planned = planned_trials(cases)
    exam = Examination(
        criteria,
        can_sample=policies.gate.confirmation_trials(planned) > 0 and not policies.deterministic,
        active=len(active),
        cases={name: active[name] for name in baselines},
        baselines=baselines,
    )
    suspects = _suspects(exam)
    for name, case in suspects.items():
        if status := _test(exam, name, case, closed):
            exam.each[name] = status
    if exam.each and policies.gate.confirm_budget is None:
        spent = sum(case.confirmation.total for case in cases.values())
        if spent >= policies.gate.confirmation_trials(planned):
            _clear_the_likely_sound(exam, suspects)
    exam.set_aside = _set_aside(exam, suspects)
    return exam


def baselines_of(active: Mapping[str, CaseResult], criteria: Criteria) -> dict[str, Counts]:
    """The counts that each case is tested against. A held case keeps those from before its fall."""
    found = {name: criteria.expected[name] for name in active if name in criteria.expected}
    return found | {name: hold.baseline for name, hold in criteria.holds.items() if name in active}


def _suspects(exam: Examination) -> dict[str, CaseResult]:
    """The cases to test: those that look worse, are held red, or were left open by an earlier
    attempt. The last kind go on from that attempt's counts."""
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


def _test(exam: Examination, name: str, case: CaseResult, closed: bool) -> CaseStatus | None:
    baseline, hold, alpha = exam.baselines[name], exam.criteria.holds.get(name), exam.case_alpha
    if exam.criteria.policies.deterministic:
        if case.failures and not baseline.failures:
            return FELL
        if hold and (hold.by_attempt or not case.passes):
            return CaseStatus("held")
        was_sound = baseline.passes == baseline.total
        return CaseStatus("masked") if was_sound and case.errors and not case.passes else None
    if not baseline.failures:  # Its few passes may be luck, but it is no worse than the suite.
        baseline += exam.criteria.level
    status = held_test(case, hold, alpha) if hold else sampled_test(case, baseline, alpha)
    if exam.may_sample(case) and not (closed and status and status.on_change):
        spare = status and not hold and is_spare(case, baseline, status)
        return status._replace(state="spare") if status and spare else status
    if status and status.state in ("fell_by_history", "held"):
        return CaseStatus(status.state)
    if (fixed := fixed_test(case, baseline, alpha)) or status is None:
        return fixed
    if status.state == "masked":
        return CaseStatus("masked")
    stands_out = not case.must_pass and _stands_out(case, baseline, exam.active)
    return CaseStatus("unconfirmed", weight=status.weight) if stands_out else None


def _clear_the_likely_sound(exam: Examination, suspects: Mapping[str, CaseResult]) -> None:
    """Clear the open cases whose trials already speak against a drop.

    This is for when the default budget has run out. The user did not choose that budget, so such a
    case is no reason to distrust the run.
    """
    for name in exam.in_state("checking"):
        is_plain = name not in exam.criteria.holds and not every_trial(suspects[name]).errors
        if is_plain and exam.each[name].weight < 0:
            del exam.each[name]


def _stands_out(case: CaseResult, baseline: Counts, cases: int) -> bool:
    """Whether a case is worth a warning. Among many cases, some always look worse by chance."""
    chance = min(fisher(view(baseline), view(case.counts)) for view in (graded, errors_as_failures))
    return chance * max(cases, _FEWEST_TO_STAND_OUT_FROM) <= 1


def _set_aside(exam: Examination, suspects: dict[str, CaseResult]) -> frozenset[str]:
    """Once the whole suite has fallen: the open cases beyond the worst few."""
    if len(suspects) <= _CONFIRMED_ONCE_RED or not exam.in_state("checking", "spare"):
        return frozenset()
    if not (exam.suite_is_worse() or exam.errors_hide_a_fall()):
        return frozenset()

    # Rank by planned trials alone, so that the worst cases stay the same while they are sampled.
    def badness(name: str) -> tuple[float, ...]:
        baseline, counts = exam.baselines[name], suspects[name].counts
        return tuple(
            drop_weight(view(baseline), view(counts)) for view in (graded, errors_as_failures)
        )

    ranked = sorted(suspects, key=badness, reverse=True)
    return frozenset(ranked[_CONFIRMED_ONCE_RED:]).intersection(exam.in_state("checking", "spare"))
