"""Which trials to take next, once the planned ones are in."""

import math
from collections.abc import Callable, Iterator, Mapping

from nofluke.gate.against.forecast import likely_trials
from nofluke.gate.against.inquiry import Inquiry
from nofluke.gate.against.orders import Order, next_orders, opening_on_base, orders_for_one
from nofluke.gate.outage import too_many_errors
from nofluke.gate.regression.case_test import Finding
from nofluke.gate.regression.findings import examine
from nofluke.gate.scoring import scored_cases
from nofluke.model.criteria import Criteria
from nofluke.model.summary import NO_TRIALS, CaseResult, Summary
from nofluke.model.trial import TrialRequest

_LEAST_BATCH = 32
_NEARLY_SURE = math.log(1000)


class Sampler:
    """Asks for the trials of one run, by its base commit or else by the stored counts."""

    def __init__(self, run: Summary, criteria: Criteria) -> None:
        self.run, self.criteria = run, criteria
        self._inquiry = Inquiry(run, run.cases, criteria) if run.against else None

    def opening(self) -> Iterator[TrialRequest]:
        """Repeat by repeat, so that a cap or a drift in the provider touches all cases alike."""
        cases = self.run.cases
        on_base = set(opening_on_base(self._inquiry)) if self._inquiry else set()
        for repeat in range(1, max((case.planned for case in cases.values()), default=0) + 1):
            for name, case in cases.items():
                if repeat <= case.planned:
                    yield TrialRequest(name, repeat)
                if repeat == 1 and name in on_base:
                    yield TrialRequest(name, 1, "reference")

    def further(
        self,
        cases: Mapping[str, CaseResult],
        *,
        parallel: int,
        wants_round: Callable[[], bool] = lambda: False,
    ) -> list[Order]:
        if self._inquiry is None or self.run.shard is not None:
            wanted = next_trials(self.run, cases, self.criteria, parallel=parallel)
            return [Order(request.case, request.phase) for request in wanted]
        scored = scored_cases(cases, self.criteria.policies.gate)
        return next_orders(self._inquiry, scored, wants_round)

    def screening(self, name: str, case: CaseResult) -> list[Order]:
        """For a way in that takes a case's trials together, before it starts on the next."""
        return orders_for_one(self._inquiry, name, case) if self._inquiry else []

    def forecast(self) -> int | None:
        """The trials that a run with a base commit is likely to take, if nothing has changed."""
        if (inquiry := self._inquiry) is None or self.run.shard is not None:
            return None
        cases, paired = self.run.cases, inquiry.roles.paired
        planned = sum(case.planned for case in cases.values())
        if self.criteria.policies.deterministic:
            return planned + len(opening_on_base(inquiry))
        screened = [(cases[n].planned, inquiry.history.get(n, NO_TRIALS)) for n in paired]
        extra = likely_trials(screened, inquiry.limits) - sum(repeats for repeats, _ in screened)
        return planned + min(extra, inquiry.budget + len(opening_on_base(inquiry)))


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
    exam = examine(cases, criteria)
    waiting = [n for n, found in exam.findings.items() if found.wanted and n not in exam.set_aside]
    if waiting and too_many_errors(cases.values(), criteria.policies.gate):
        # The run is untrusted already, and more trials would only add to its errors.
        waiting = [name for name in waiting if cases[name].failures]
    waiting = [name for name in waiting if exam.findings[name].state != "spare"] or waiting
    if not waiting:
        return []
    budget = criteria.policies.gate.confirmation_trials(sum(c.planned for c in cases.values()))
    left = budget - sum(c.confirmation.total + c.base_confirmation.total for c in cases.values())
    batch: list[TrialRequest] = []
    for name in sorted(waiting, key=lambda name: -exam.findings[name].weight):
        if len(batch) >= min(left, max(_LEAST_BATCH, 4 * parallel, len(cases) // 4)):
            break
        taken, wanted = cases[name].confirmation.total, _step(exam.findings[name], parallel)
        batch += (TrialRequest(name, taken + more + 1, "confirmation") for more in range(wanted))
    return batch[: max(left, 0)]


def _step(finding: Finding, parallel: int) -> int:
    if finding.weight < _NEARLY_SURE:
        return finding.wanted
    return max(finding.wanted, min(finding.to_name, parallel))
