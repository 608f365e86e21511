"""Turn a run and its criteria into a verdict.

Quarantined cases are left out of every rule that can fail a run. A run with no active case never
passes. The same run and criteria always give the same verdict.
"""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from nofluke.gate import causes
from nofluke.gate.against.causes import NoBase
from nofluke.gate.against.rules import find_against_base
from nofluke.gate.causes import Cause
from nofluke.gate.consequences import consequences
from nofluke.gate.errors import error_causes, error_cautions
from nofluke.gate.gain import gain_cautions
from nofluke.gate.measure import measure
from nofluke.gate.messages import reason_for, warning_for, warnings_for
from nofluke.gate.metrics.rules import judge_metrics
from nofluke.gate.noise import bar_cautions
from nofluke.gate.quarantine.rules import quarantine_causes, quarantine_cautions
from nofluke.gate.regression.findings import baselines_of
from nofluke.gate.regression.rules import find_regressions
from nofluke.gate.reruns import (
    attempt_cautions,
    earlier_attempts,
    must_pass_failed_earlier,
    pooled_bar,
    pooled_cases,
)
from nofluke.gate.samples import every_trial
from nofluke.gate.scoring import Breakdown, breakdown, scored
from nofluke.gate.shards import reasons_for_shard
from nofluke.gate.unjudged import as_far_as_taken, without_verdict
from nofluke.model.base_commit import BaseCommit
from nofluke.model.criteria import Criteria
from nofluke.model.summary import FAILING_RULES, CaseResult, Reason, Summary, Verdict
from nofluke.stats.rates import mean

_ROUNDING = 1e-9


def judge(run: Summary, criteria: Criteria) -> Summary:
    if run.origin == "measure":
        return without_verdict(_with_verdict(as_far_as_taken(run), criteria))
    judged = _with_verdict(run, criteria)
    gained = gain_cautions(judged, criteria) if judged.verdict == "fail" else ()
    return replace(judged, warnings=(*map(warning_for, gained), *judged.warnings))


def _with_verdict(run: Summary, criteria: Criteria) -> Summary:
    judged = _judged(measure(scored(run, criteria.policies.gate)), criteria, breakdown(run.cases))
    return replace(judged, cases=_with_best(run, criteria), recovered=_recovered(judged, criteria))


def _with_best(run: Summary, criteria: Criteria) -> dict[str, CaseResult]:
    """A run of the default branch hands each case's best on, so that it outlasts history."""
    if not (criteria.outside_falls_block and criteria.best):
        return run.cases
    return {name: replace(case, best=criteria.best.get(name)) for name, case in run.cases.items()}


def _with_what_history_showed(
    witness: BaseCommit | None, redefined: tuple[str, ...], criteria: Criteria
) -> BaseCommit | None:
    """So that it is known once the edit is part of the base, and in a job with no history."""
    if witness is None or not (redefined or criteria.doubts):
        return witness
    return replace(
        witness,
        redefined=tuple(dict.fromkeys((*witness.redefined, *redefined))),
        doubts=tuple(dict.fromkeys((*witness.doubts, *criteria.doubts))),
    )


def _recovered(judged: Summary, criteria: Criteria) -> tuple[str, ...]:
    """The cases that were held red, passed here, and have nothing left against them."""
    if judged.shard is not None:
        return ()
    red = {name for r in judged.reasons if r.rule == "must_pass" for name in r.cases}
    red.update(judged.unsettled, (found.case for found in judged.regressions))
    active = judged.active
    return tuple(
        name
        for name in criteria.holds
        if name in active and name not in red and every_trial(active[name]).passes
    )


def _judged(run: Summary, criteria: Criteria, broke: Breakdown | None) -> Summary:
    active = run.active
    has_base = run.against is not None and run.shard is None
    found = (find_against_base if has_base else find_regressions)(run, criteria)
    under_bar = _held_to_the_bar(run, criteria)
    bar = list(_bar(under_bar, criteria.policies.bar))
    if not any(cause.rule == "min_pass_rate" for cause in bar):
        bar += pooled_bar(under_bar, criteria)
    failing = [*bar, *_must_pass(active), *must_pass_failed_earlier(active, criteria)]
    others = [
        *_empty(run),
        *_no_baseline(run, criteria, found.witnessed),
        *_retry_budget(run),
        *error_causes(run, criteria.policies.gate, broke),
        *found.causes,
        *quarantine_causes(run, criteria),
    ]
    is_red = any(cause.rule in FAILING_RULES for cause in (*failing, *others))
    metrics = judge_metrics(run, criteria, is_red=is_red)
    others += metrics.causes
    if broke:
        # That errors could decide each rule goes without saying.
        failing, others = (_not_about_errors(each) for each in (failing, others))
    worded = partial(_reason, following=consequences(run, [*failing, *others]))
    reasons = [*map(worded, failing), *run.flags, *map(worded, others)]
    reasons = reasons_for_shard(run, reasons)
    reasons.sort(key=lambda reason: reason.rule not in FAILING_RULES)
    absent = run.base and run.base.absent
    warnings = (
        *warnings_for([NoBase(absent)] if absent else []),
        *warnings_for((*attempt_cautions(run, criteria), *found.cautions, *metrics.cautions)),
        *criteria.warnings,
        *warnings_for((*error_cautions(run, criteria.policies.gate), *_uncompared(run, criteria))),
        *warnings_for(bar_cautions(run, under_bar, criteria)),
        *warnings_for(quarantine_cautions(run, criteria)),
    )
    return replace(
        run,
        verdict=verdict_of(reasons),
        reasons=tuple(reasons),
        warnings=warnings,
        baseline=found.baseline,
        regressions=found.regressions,
        unsettled=found.unsettled,
        outside_changes=found.outside,
        base=_with_what_history_showed(run.base, found.redefined, criteria),
        metrics=metrics.changes,
        case_metrics=metrics.case_metrics,
        attempts=earlier_attempts(criteria),
    )


def _reason(cause: Cause, following: tuple[type[Cause], ...]) -> Reason:
    return replace(reason_for(cause), follows=isinstance(cause, following))


def verdict_of(reasons: list[Reason]) -> Verdict:
    if any(reason.rule in FAILING_RULES for reason in reasons):
        return "fail"
    return "untrusted" if reasons else "pass"


def _ungraded(case: CaseResult) -> int:
    return case.errors + case.missing


def _held_to_the_bar(run: Summary, criteria: Criteria) -> dict[str, CaseResult]:
    """A red case that is run by name is asked whether it is back at its own rate, which may be
    under the suite's. A bar of 100% is one for every trial, so it stands."""
    if not run.partial or criteria.policies.bar == 1:
        return run.active
    asked = criteria.holds.keys() & run.asked.cases
    return {name: case for name, case in run.active.items() if name not in asked}


def _bar(active: dict[str, CaseResult], bar: float | None) -> Iterator[Cause]:
    cases = [case for case in active.values() if case.planned]
    if not cases or not bar:
        return
    best = mean([1 - case.failures / case.planned for case in cases])
    worst = mean([case.passes / case.planned for case in cases])
    if best < bar - _ROUNDING:
        failed = tuple(name for name, case in active.items() if case.failures)
        yield causes.UnderBar(failed, best, bar, has_ungraded=best > worst + _ROUNDING)
    elif worst < bar - _ROUNDING:
        ungraded = tuple(name for name, case in active.items() if _ungraded(case))
        yield causes.UngradedDecideBar(ungraded, worst, best, bar)


def _must_pass(active: dict[str, CaseResult]) -> Iterator[Cause]:
    required = {name: case for name, case in active.items() if case.must_pass}
    failed = tuple(n for n, c in required.items() if c.failures or c.confirmation.failures)
    if failed:
        yield causes.MustPassFailed(failed)
    if unknown := tuple(n for n, c in required.items() if _ungraded(c) and n not in failed):
        yield causes.MustPassUngraded(unknown)


def _empty(run: Summary) -> Iterator[Cause]:
    if not run.cases:
        yield causes.NoCases(())
    elif run.quarantine.count == len(run.cases):
        yield causes.AllQuarantined(run.quarantine.ids)


def _no_baseline(run: Summary, criteria: Criteria, witnessed: frozenset[str]) -> Iterator[Cause]:
    if criteria.policies.bar is not None:
        return
    active = pooled_cases(run.active, criteria.pooled)
    baselines = baselines_of(active, criteria)
    unjudged = tuple(
        name
        for name, case in active.items()
        if case.failures and not case.must_pass and name not in baselines
        if name not in criteria.never_graded and name not in witnessed
    )
    if unjudged:
        awaits_commit = run.base is not None and run.base.awaits_commit
        yield causes.NoBaseline(unjudged, bool(baselines or witnessed), awaits_commit)


def _retry_budget(run: Summary) -> Iterator[Cause]:
    if run.retries.crossed:
        yield causes.RetryBudgetCrossed((), run.retries.budget)


def _uncompared(run: Summary, criteria: Criteria) -> Iterator[causes.Caution]:
    if names := tuple(
        n for n, c in run.active.items() if n in criteria.never_graded and c.failures
    ):
        yield causes.BaselineUngraded(names)


def _not_about_errors(found: list[Cause]) -> list[Cause]:
    follow_from_errors = (
        causes.UngradedDecideBar,
        causes.MustPassUngraded,
        causes.ErrorsMaskCases,
        causes.ErrorsMaskSuite,
        causes.LeftUndecided,
    )
    return [cause for cause in found if not isinstance(cause, follow_from_errors)]
