"""Turn a run and a standard into a verdict.

Quarantined cases are left out of every rule that can fail a run. A run with no active case never
passes. The same run and standard always give the same verdict.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from nofluke.gate.measure import measure
from nofluke.gate.noise import bar_warnings
from nofluke.gate.quarantine.rules import quarantine_reasons, quarantine_warnings
from nofluke.gate.regression.findings import baselines_of
from nofluke.gate.regression.rules import find_regressions
from nofluke.gate.reruns import (
    attempt_warnings,
    earlier_attempts,
    pooled_bar,
    pooled_cases,
    pooled_must_pass,
)
from nofluke.gate.shards import reasons_for_shard
from nofluke.model.criteria import Criteria
from nofluke.model.summary import FAILING_RULES, CaseResult, Reason, Summary, Verdict
from nofluke.model.words import counted, percent
from nofluke.stats.rates import mean

_ROUNDING = 1e-9


def judge(run: Summary, criteria: Criteria) -> Summary:
    run = measure(run)
    active = run.active
    found = find_regressions(run, criteria)
    bar = list(_bar(active, criteria.policies.bar))
    if not any(reason.rule == "min_pass_rate" for reason in bar):
        bar += pooled_bar(active, criteria)
    reasons = [
        *bar,
        *_must_pass(active),
        *pooled_must_pass(active, criteria),
        *run.flags,
        *_empty(run),
        *_no_baseline(run, criteria),
        *_retry_budget(run),
        *_errors(active, criteria.policies.gate.max_error_share),
        *found.reasons,
        *quarantine_reasons(run, criteria),
    ]
    reasons = reasons_for_shard(run, reasons)
    reasons.sort(key=lambda reason: reason.rule not in FAILING_RULES)
    warnings = (
        *attempt_warnings(run, criteria),
        *found.warnings,
        *criteria.warnings,
        *bar_warnings(run, criteria),
        *quarantine_warnings(run, criteria),
    )
    return replace(
        run,
        verdict=verdict_of(reasons),
        reasons=tuple(reasons),
        warnings=warnings,
        baseline=found.baseline,
        regressions=found.regressions,
        unsettled=found.unsettled,
        attempts=earlier_attempts(criteria),
    )


def verdict_of(reasons: list[Reason]) -> Verdict:
    if any(reason.rule in FAILING_RULES for reason in reasons):
        return "fail"
    return "untrusted" if reasons else "pass"


def _ungraded(case: CaseResult) -> int:
    return case.errors + case.missing


def _bar(active: dict[str, CaseResult], bar: float | None) -> Iterator[Reason]:
    cases = [case for case in active.values() if case.planned]
    if not cases or not bar:
        return
    best = mean([1 - case.failures / case.planned for case in cases])
    worst = mean([case.passes / case.planned for case in cases])
    if best < bar - _ROUNDING:
        even_if = ", even if every ungraded trial had passed" if best > worst + _ROUNDING else ""
        yield Reason(
            "min_pass_rate",
            f"The pass rate of {percent(best)} is under the bar of {percent(bar)}{even_if}.",
            tuple(name for name, case in active.items() if case.failures),
            "Fix the failing cases. Running again only draws another sample.",
        )
    elif worst < bar - _ROUNDING:
        yield Reason(
            "incomplete",
            f"Ungraded trials could decide it: the pass rate lies between {percent(worst)} and "
            f"{percent(best)}, and the bar is {percent(bar)}.",
            tuple(name for name, case in active.items() if _ungraded(case)),
        )


def _must_pass(active: dict[str, CaseResult]) -> Iterator[Reason]:
    required = {name: case for name, case in active.items() if case.must_pass}
    failed = tuple(n for n, c in required.items() if c.failures or c.confirmation.failures)
    if failed:
        message = f"{counted(len(failed), 'case')} that must always pass failed."
        yield Reason("must_pass", message, failed, "Fix it: a later pass cancels no failure.")
    unknown = tuple(n for n, c in required.items() if _ungraded(c) and n not in failed)
    if unknown:
        message = f"{counted(len(unknown), 'case')} that must always pass had an ungraded trial."
        yield Reason("incomplete", message, unknown)


def _empty(run: Summary) -> Iterator[Reason]:
    if not run.cases:
        yield Reason("empty_suite", "There is no case.", (), "Check the cases and the filters.")
    elif run.quarantine.count == len(run.cases):
        advice = "Release a case, or add one."
        yield Reason("empty_suite", "Every case is in quarantine.", run.quarantine.ids, advice)


def _no_baseline(run: Summary, criteria: Criteria) -> Iterator[Reason]:
    if criteria.policies.bar is not None:
        return
    active = pooled_cases(run.active, criteria.pooled)
    baselines = baselines_of(run, active, criteria)
    unjudged = tuple(
        name
        for name, case in active.items()
        if case.failures and not case.must_pass and name not in baselines
    )
    if unjudged:
        # Accepting the whole run would swap the other cases' counts for its own few.
        accept = "nofluke accept --case ID" if baselines else "nofluke accept"
        yield Reason(
            "no_baseline",
            f"{counted(len(unjudged), 'case')} failed, with no baseline or bar to be judged by.",
            unjudged,
            f"If these rates are what you expect, run `{accept}` and commit the file. "
            "Or set a bar: min_pass_rate under [gate] (0 only measures)."
            if run.against is None
            else "Check that the old version can run, or name another commit for --against.",
        )


def _retry_budget(run: Summary) -> Iterator[Reason]:
    if run.retries.crossed:
        yield Reason(
            "retry_budget",
            f"The run needed more retries than its budget of {run.retries.budget}.",
            (),
            "Check the provider's status and your rate limits, or send fewer requests at once.",
        )


def _errors(active: dict[str, CaseResult], max_error_share: float) -> Iterator[Reason]:
    planned = sum(case.planned for case in active.values())
    errors = sum(case.errors for case in active.values())
    if missing := sum(case.missing for case in active.values()):
        message = f"{missing:,} of {counted(planned, 'planned trial')} did not run."
        yield Reason("incomplete", message, tuple(n for n, c in active.items() if c.missing))
    if errors > max_error_share * planned + _ROUNDING:
        yield Reason(
            "incomplete",
            f"{errors:,} of {counted(planned, 'trial')} errored ({percent(errors / planned)}); "
            f"max_error_share is {percent(max_error_share)}.",
            tuple(name for name, case in active.items() if case.errors),
            "Errors are not wrong answers: mend their cause.",
        )
    if unseen := tuple(n for n, c in active.items() if not (c.counts.graded or c.missing)):
        yield Reason("incomplete", f"{counted(len(unseen), 'case')} had no graded trial.", unseen)
