"""When errors have spoiled a run."""

from collections.abc import Iterable

from nofluke.model.policy import GatePolicy
from nofluke.model.summary import CaseResult, Summary


def too_many_errors(cases: Iterable[CaseResult], policy: GatePolicy) -> bool:
    active = [case for case in cases if not case.quarantined]
    allowed = policy.max_error_share * sum(case.planned for case in active)
    return sum(case.errors for case in active) > allowed + 1e-9


def hit_outage(run: Summary) -> bool:
    return run.retries.crossed or too_many_errors(run.cases.values(), run.policies.gate)
