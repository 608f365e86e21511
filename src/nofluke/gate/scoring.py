"""The counts as the rules read them. A summary keeps them as they were taken.

Where nearly every trial ends in one exception, nothing was measured, and those failures are
errors. With `errors = "fail"` errors are failures, unless they are most of the run or it was
stopped, as by a refused key.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.gate.samples import base_trials, every_trial
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import ERROR, FAIL, CaseResult, Counts, Summary

_NEARLY_ALL = 0.9
MOST_ERRORS_TO_SCORE = 0.5


class Breakdown(NamedTuple):
    exception: str
    trials: int
    planned: int


def breakdown(cases: Mapping[str, CaseResult]) -> Breakdown | None:
    """An exception in a single case may be that case's own doing."""
    crashes = [case.crash for case in cases.values() if case.crash and not case.quarantined]
    if len(crashes) < 2:
        return None
    trials = Counter[str]()
    for crash in crashes:
        trials[crash.exception] += crash.trials
    active = [case for case in cases.values() if not case.quarantined]
    taken = sum(case.planned - case.missing for case in active)
    exception, most = trials.most_common(1)[0]
    return Breakdown(exception, most, taken) if most >= _NEARLY_ALL * taken else None


def was_stopped(run: Summary) -> bool:
    return any(flag.rule == "incomplete" for flag in run.flags)


def scored(run: Summary, policy: GatePolicy) -> Summary:
    if policy.errors == "fail" and was_stopped(run):
        policy = dataclasses.replace(policy, errors="ungraded")
    cases = scored_cases(run.cases, policy)
    return run if cases is run.cases else replace(run, cases=dict(cases))


def scored_cases(cases: Mapping[str, CaseResult], policy: GatePolicy) -> Mapping[str, CaseResult]:
    if found := breakdown(cases):
        return {name: _unanswered(case, found.exception) for name, case in cases.items()}
    if scores_errors(cases, policy):
        return {name: _failed(case) for name, case in cases.items()}
    return cases


def scores_errors(cases: Mapping[str, CaseResult], policy: GatePolicy) -> bool:
    if policy.errors != "fail":
        return False
    active = [case for case in cases.values() if not case.quarantined]
    return sum(c.errors for c in active) <= MOST_ERRORS_TO_SCORE * sum(c.planned for c in active)


def _unanswered(case: CaseResult, exception: str) -> CaseResult:
    if case.crash is None or case.crash.exception != exception:
        return case
    trials = min(case.crash.trials, case.failures)
    return replace(
        case,
        failures=case.failures - trials,
        errors=case.errors + trials,
        outcomes=case.outcomes.replace(FAIL, ERROR, trials),
        crash=None,
    )


def _as_failures(counts: Counts) -> Counts:
    return Counts(counts.passes, counts.failures + counts.errors) if counts.errors else counts


def _failed(case: CaseResult) -> CaseResult:
    extra = {
        name: _as_failures(counts)
        for name in case.__struct_fields__
        if isinstance(counts := getattr(case, name), Counts) and counts.errors
    }
    if not (extra or case.errors):
        return case
    return replace(
        case,
        failures=case.failures + case.errors,
        errors=0,
        outcomes=case.outcomes.replace(ERROR, FAIL),
        rounds=case.rounds.replace(ERROR, FAIL),
        base_rounds=case.base_rounds.replace(ERROR, FAIL),
        # So that a base which errors where the new version answers still excuses nothing.
        raised=case.raised + every_trial(case).errors,
        base_raised=case.base_raised + base_trials(case).errors,
        **extra,
    )
