"""When errors have spoiled a run."""

from collections.abc import Iterable

from msgspec.structs import replace

from nofluke.gate.scoring import MOST_ERRORS_TO_SCORE, breakdown
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import ERROR, CaseResult, Rate, Summary
from nofluke.stats.rates import mean


def allowed_error_share(policy: GatePolicy) -> float:
    return max(policy.max_error_share, MOST_ERRORS_TO_SCORE if policy.errors == "fail" else 0)


def too_many_errors(cases: Iterable[CaseResult], policy: GatePolicy) -> bool:
    active = [case for case in cases if not case.quarantined]
    allowed = allowed_error_share(policy) * sum(case.planned for case in active)
    return sum(case.errors for case in active) > allowed + 1e-9


def hit_outage(run: Summary, policy: GatePolicy | None = None) -> bool:
    """By `policy`, or else by the run's own."""
    if run.retries.crossed or breakdown(run.cases):
        return True
    return too_many_errors(run.cases.values(), policy or run.policies.gate)


def real_failures_of(outage: Summary) -> Summary | None:
    """What an outage still holds against the next attempt: its wrong answers, if it had any."""
    cases = {name: _without_errors(case) for name, case in outage.cases.items()}
    failed = {name for name, case in cases.items() if case.failures or case.confirmation.failures}
    if not (failed or outage.regressions):
        return None
    at_best = [1 - case.failures / case.planned for case in outage.active.values() if case.planned]
    return replace(
        outage,
        cases=cases,
        pass_rate=Rate(mean(at_best) if at_best else None),
        unsettled=tuple(name for name in outage.unsettled if name in failed),
    )


def _without_errors(case: CaseResult) -> CaseResult:
    confirmation = replace(case.confirmation, errors=0)
    outcomes = case.outcomes.replace(ERROR, "")
    return replace(case, errors=0, outcomes=outcomes, confirmation=confirmation)
