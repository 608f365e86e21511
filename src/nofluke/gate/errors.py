"""Trials that errored or were not taken: how the rules count them, and when they spoil a run.

The rules for the pass rate, `must_pass` and regressions each ask for themselves whether errors
could have changed their answer.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.gate.counts import ROUNDING, base_trials, every_trial, planned_trials, with_outcomes
from nofluke.gate.reasons import Names, Symptom
from nofluke.model.criteria import Criteria
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import ERROR, FAIL, CaseResult, Counts, Crash, Reason, Summary
from nofluke.model.words import counted, listed, percent

_NEARLY_ALL = 0.9
# Past this share of errors a run is an outage, even with `errors = "fail"`.
_MOST_ERRORS_TO_SCORE = 0.5

_FIX_ERRORS = "Errors are not wrong answers: fix their cause."


class Breakdown(NamedTuple):
    """Nearly every trial ended in the same exception: `trials` of the `taken` ones."""

    exception: str
    trials: int
    taken: int


# The reasons and warnings


def gap_reasons(run: Summary, policy: GatePolicy, broke: Breakdown | None) -> Iterator[Reason]:
    """A run is untrusted if planned trials are missing, or too many of them gave no grade."""
    active = run.active
    errored = tuple(name for name, case in active.items() if case.errors)
    if missing := sum(case.missing for case in active.values()):
        message = f"{missing:,} of {counted(planned_trials(active), 'planned trial')} did not run."
        unfinished = tuple(name for name, case in active.items() if case.missing)
        yield Symptom("incomplete", message, unfinished, of=("stop",))
    if broke:
        yield Reason(
            "incomplete",
            f"{broke.trials:,} of {counted(broke.taken, 'trial')} ended in {broke.exception} "
            "before giving an answer, so this run measured nothing and will be no baseline.",
            errored,
            f"Fix what causes {broke.exception}: often a key, a setting or a package that this job "
            "lacks, or else a bug that every case meets.",
        )
    elif too_many_errors(active.values(), policy):
        message = f"{_errored(run)}; max_error_share is {percent(_allowed_share(policy))}."
        yield Symptom("incomplete", message, errored, _advice_on_errors(run), of=("stop",))
    elif active and len(names := _never_graded(run)) == len(active):
        message = f"{counted(len(names), 'case')} had no graded trial."
        yield Symptom("incomplete", message, names, _FIX_ERRORS, of=("stop",))


def retry_budget_reasons(run: Summary) -> Iterator[Reason]:
    if run.retries.crossed:
        yield Reason(
            "retry_budget",
            "So many requests failed to get an answer that the run needed more retries than its "
            f"budget of {run.retries.budget}. Those are not wrong answers.",
            (),
            "Check the provider's status and your rate limits, or send fewer requests at once.",
        )


def error_warnings(run: Summary, criteria: Criteria) -> Iterator[str]:
    """Mention errors that are too few to spoil the run, and baselines that hold only errors."""
    active = run.active
    has_errors = any(case.errors for case in active.values())
    if has_errors and not (
        was_stopped(run) or too_many_errors(active.values(), criteria.policies.gate)
    ):
        text = (
            f"{_errored(run)}, which max_error_share allows. They count neither as passes nor as "
            "failures."
        )
        if names := _never_graded(run):
            text += f" {counted(len(names), 'case')} had no graded trial: {listed(names)}."
        yield text
    if failed := [n for n, case in active.items() if n in criteria.never_graded and case.failures]:
        yield (
            f"{counted(len(failed), 'case')} failed here and only errored in the baseline, so "
            f"there is nothing to compare with: {listed(failed)}."
        )


def by_class(errors: Mapping[str, int]) -> str:
    """Counts of errors as text, the commonest first."""
    ranked = sorted(errors.items(), key=lambda pair: -pair[1])
    return listed([f"{kind} {number:,}" for kind, number in ranked])


def _errored(run: Summary) -> str:
    errors, planned = _errors_and_planned(run.cases.values())
    kinds = f": {by_class(run.errors_by_class)}" if run.errors_by_class else ""
    return f"{errors:,} of {counted(planned, 'trial')} errored ({percent(errors / planned)}{kinds})"


def _advice_on_errors(run: Summary) -> str:
    errors, planned = _errors_and_planned(run.cases.values())
    if errors / planned > _MOST_ERRORS_TO_SCORE or was_stopped(run):
        return _FIX_ERRORS
    enough = math.ceil(errors / planned * 100 - ROUNDING) / 100
    return (
        f"{_FIX_ERRORS} If this many are usual, set max_error_share = {enough:g} under [gate] "
        f'(`nofluke gate --max-error-share {enough:g}`), or errors = "fail" to score them as '
        "failures."
    )


def _never_graded(run: Summary) -> Names:
    return tuple(n for n, case in run.active.items() if not (case.counts.graded or case.missing))


# Outages


def hit_outage(run: Summary, policy: GatePolicy | None = None) -> bool:
    """Whether errors or retries spoiled the run, under `policy` or else under the run's own."""
    if run.retries.crossed or breakdown(run.cases):
        return True
    return too_many_errors(run.cases.values(), policy or run.policies.gate)


def was_stopped(run: Summary) -> bool:
    """Whether the run was ended early, as by a refused key, a cap or a signal."""
    return any(flag.rule == "incomplete" for flag in run.flags)


def too_many_errors(cases: Iterable[CaseResult], policy: GatePolicy) -> bool:
    errors, planned = _errors_and_planned(cases)
    return errors > _allowed_share(policy) * planned + ROUNDING


def breakdown(cases: Mapping[str, CaseResult]) -> Breakdown | None:
    """The exception that ended nearly every trial, if there is one."""
    if (crash := commonest_crash(case for case in cases.values() if not case.quarantined)) is None:
        return None
    taken = sum(case.planned - case.missing for case in cases.values() if not case.quarantined)
    is_broken = crash.trials >= _NEARLY_ALL * taken
    return Breakdown(crash.exception, crash.trials, taken) if is_broken else None


def commonest_crash(cases: Iterable[CaseResult]) -> Crash | None:
    """It takes two cases, since an exception in a single case may be that case's own doing."""
    crashes = [case.crash for case in cases if case.crash]
    trials = Counter[str]()
    for crash in crashes:
        trials[crash.exception] += crash.trials
    return Crash(*trials.most_common(1)[0]) if crashes[1:] else None


def _allowed_share(policy: GatePolicy) -> float:
    return max(policy.max_error_share, _MOST_ERRORS_TO_SCORE if policy.errors == "fail" else 0)


def _errors_and_planned(cases: Iterable[CaseResult]) -> tuple[int, int]:
    active = [case for case in cases if not case.quarantined]
    return sum(case.errors for case in active), sum(case.planned for case in active)


# The counts as the rules read them


def scored(run: Summary, policy: GatePolicy) -> Summary:
    """The run with `scored_cases`. The errors of a run that was stopped are never failures."""
    if policy.errors == "fail" and was_stopped(run):
        policy = dataclasses.replace(policy, errors="ungraded")
    cases = scored_cases(run.cases, policy)
    return run if cases is run.cases else replace(run, cases=dict(cases))


def scored_cases(cases: Mapping[str, CaseResult], policy: GatePolicy) -> Mapping[str, CaseResult]:
    """The cases as the rules count them.

    After a breakdown nothing was measured, so its failures become errors. Otherwise, with
    `errors = "fail"`, errors become failures unless they are most of the run.
    """
    if found := breakdown(cases):
        return {name: _crashes_as_errors(case, found.exception) for name, case in cases.items()}
    if scores_errors(cases, policy):
        return {name: _with_errors_failed(case) for name, case in cases.items()}
    return cases


def scores_errors(cases: Mapping[str, CaseResult], policy: GatePolicy) -> bool:
    """Whether these cases' errors count as failures."""
    if policy.errors != "fail":
        return False
    errors, planned = _errors_and_planned(cases.values())
    return errors <= _MOST_ERRORS_TO_SCORE * planned


def _crashes_as_errors(case: CaseResult, exception: str) -> CaseResult:
    if case.crash is None or case.crash.exception != exception:
        return case
    return with_outcomes(case, case.outcomes.replace(FAIL, ERROR, case.crash.trials), crash=None)


def _with_errors_failed(case: CaseResult) -> CaseResult:
    extra = {
        name: Counts(counts.passes, counts.failures + counts.errors)
        for name in case.__struct_fields__
        if isinstance(counts := getattr(case, name), Counts) and counts.errors
    }
    if not (extra or case.errors):
        return case
    return with_outcomes(
        case,
        case.outcomes.replace(ERROR, FAIL),
        rounds=case.rounds.replace(ERROR, FAIL),
        base_rounds=case.base_rounds.replace(ERROR, FAIL),
        # Count them as raised too, so that a base which only errors still excuses nothing.
        raised=case.raised + every_trial(case).errors,
        base_raised=case.base_raised + base_trials(case).errors,
        **extra,
    )
