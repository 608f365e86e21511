"""Which trials to take next, once the planned ones are in."""

import math
from collections.abc import Iterator, Mapping

from nofluke.gate.outage import too_many_errors
from nofluke.gate.regression.case_test import Finding
from nofluke.gate.regression.findings import examine
from nofluke.gate.scoring import scored_cases
from nofluke.model.criteria import Criteria
from nofluke.model.summary import CaseResult, Summary
from nofluke.model.trial import TrialRequest

_LEAST_BATCH = 32
_NEARLY_SURE = math.log(1000)


def opening_trials(run: Summary) -> Iterator[TrialRequest]:
    """Repeat by repeat, so that a cap or a drift in the provider touches all cases alike."""
    old = {request[:2]: request for request in against_opening(run.cases)} if run.against else {}
    for repeat in range(1, max((case.planned for case in run.cases.values()), default=0) + 1):
        for name, case in run.cases.items():
            if repeat <= case.planned:
                yield TrialRequest(name, repeat)
            if (name, repeat) in old:
                yield old.pop((name, repeat))
    yield from old.values()


def against_opening(cases: Mapping[str, CaseResult]) -> list[TrialRequest]:
    """The old version's trials to interleave with the planned ones: two for every five."""
    counts = {
        name: max(2, math.ceil(case.planned * 2 / 5))
        for name, case in cases.items()
        if not case.quarantined
    }
    return [
        TrialRequest(name, repeat, "reference")
        for repeat in range(1, max(counts.values(), default=0) + 1)
        for name, count in counts.items()
        if repeat <= count
    ]


def next_trials(
    run: Summary, cases: Mapping[str, CaseResult], criteria: Criteria, *, parallel: int
) -> list[TrialRequest]:
    """The next batch, within `confirm_budget`; empty when nothing more is worth taking.

    The worst case comes first. Each gets the fewest trials that could settle it, so a batch
    wastes none.
    """
    if run.shard is not None or run.origin == "measure":
        return []
    cases = scored_cases(cases, criteria.policies.gate)
    exam = examine(run, cases, criteria)
    waiting = [n for n, found in exam.findings.items() if found.wanted and n not in exam.set_aside]
    if waiting and too_many_errors(cases.values(), criteria.policies.gate):
        # The run is untrusted already, and more trials would only add to its errors.
        waiting = [name for name in waiting if cases[name].failures]
    waiting = [name for name in waiting if exam.findings[name].state != "spare"] or waiting
    if not waiting:
        return []
    budget = criteria.policies.gate.confirmation_trials(sum(c.planned for c in cases.values()))
    left = budget - sum(
        c.confirmation.total + c.reference_confirmation.total for c in cases.values()
    )
    batch: list[TrialRequest] = []
    for name in sorted(waiting, key=lambda name: -exam.findings[name].weight):
        if len(batch) >= min(left, max(_LEAST_BATCH, 4 * parallel, len(cases) // 4)):
            break
        paired = exam.paired and name not in criteria.holds
        batch += _requests(name, cases[name], _step(exam.findings[name], parallel), paired)
    return batch[: max(left, 0)]


def _step(finding: Finding, parallel: int) -> int:
    if finding.weight < _NEARLY_SURE:
        return finding.wanted
    return max(finding.wanted, min(finding.to_name, parallel))


def _requests(name: str, case: CaseResult, count: int, paired: bool) -> Iterator[TrialRequest]:
    new, old = case.confirmation.total, case.reference_confirmation.total
    if not paired:
        yield from (TrialRequest(name, new + more, "confirmation") for more in range(1, count + 1))
        return
    for repeat in range(min(new, old) + 1, max(new, old) + count + 1):
        if repeat > new:
            yield TrialRequest(name, repeat, "confirmation")
        if repeat > old:
            yield TrialRequest(name, repeat, "reference_confirmation")
