"""Decide which trials a run takes next, and of which version.

A run takes its `opening` trials, and then asks for `further` ones until none are wanted. The
sampler holds no evidence of its own. Each time it reads the counts so far with the same tests that
will give the verdict, and orders trials for whatever those tests leave open.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nofluke.gate.against.comparison import CONFIRMED_AT_ONCE, BaseComparison
from nofluke.gate.against.pairs import rounds_taken
from nofluke.gate.against.screen import likely_trials
from nofluke.gate.against.status import RunStatus
from nofluke.gate.counts import base_trials, every_trial, planned_trials
from nofluke.gate.errors import scored_cases, too_many_errors
from nofluke.gate.regression.examination import examine
from nofluke.gate.table import CaseStatus
from nofluke.model.criteria import Criteria
from nofluke.model.summary import NO_TRIALS, CaseResult, Summary
from nofluke.model.trial import Phase, Purpose, TrialRequest

_LEAST_BATCH = 32
_NEARLY_SURE = math.log(1000)
# How many trials the base gets to show that it can pass anything at all.
_TRIES_FOR_A_PASS = 6

_ON_CHANGE: Phase = "confirmation"
_ON_BASE: Phase = "reference_confirmation"


class Order(NamedTuple):
    """A trial to take, which has no repeat number yet."""

    case: str
    phase: Phase
    purpose: Purpose | None = None


class Sampler:
    """Orders the trials of one run, against its base commit or else against stored counts."""

    def __init__(self, run: Summary, criteria: Criteria) -> None:
        self.run, self.criteria = run, criteria
        self._comparison = BaseComparison(run, criteria) if run.against else None

    def opening(self) -> Iterator[TrialRequest]:
        """The planned trials, and one trial of the base for each case that has no history.

        They go repeat by repeat, so that a cap or a drift in the provider touches all cases alike.
        """
        cases = self.run.cases
        on_base = _opening_on_base(self._comparison) if self._comparison else set()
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
        """The next batch of extra trials, given the counts so far. An empty one ends the run.

        `wants_round` says whether a limit on a metric needs a round of pairs.
        """
        if self.run.shard is not None or self.run.origin == "measure":
            return []
        cases = scored_cases(cases, self.criteria.policies.gate)
        if (comparison := self._comparison) is None:
            return _next_against_counts(cases, self.criteria, parallel)
        return _next_against_base(RunStatus(comparison, cases), comparison.budget, wants_round)

    def screening(self, name: str, case: CaseResult) -> list[Order]:
        """The trials that screen one case, for a runner that finishes a case before the next.

        Some decisions need the other cases, and so wait for `further`: errors and exceptions may
        turn out to be an outage, and a budget that the user set is shared by all the cases.
        """
        is_capped = self.criteria.policies.gate.confirm_budget is not None
        if self._comparison is None or is_capped or every_trial(case).errors or case.raised:
            return []
        status = self._comparison.screening(name, case)
        return [] if status is None else _wanted_by(name, status)

    def forecast(self) -> int | None:
        """How many trials a run with a base commit is likely to take, if nothing has changed."""
        if (comparison := self._comparison) is None or self.run.shard is not None:
            return None
        cases, history = self.run.cases, comparison.history
        planned, on_base = planned_trials(cases), len(_opening_on_base(comparison))
        if self.criteria.policies.deterministic:
            return planned + on_base
        screened = [(cases[n].planned, history.get(n, NO_TRIALS)) for n in comparison.roles.paired]
        extra = likely_trials(screened, comparison.limits) - sum(repeats for repeats, _ in screened)
        return planned + min(extra, comparison.budget + on_base)


def _extra_trials(cases: Mapping[str, CaseResult]) -> int:
    return sum(
        case.confirmation.total + case.base_confirmation.total - case.replayed_extra.total
        for case in cases.values()
    )


# Against stored counts


def _next_against_counts(
    cases: Mapping[str, CaseResult], criteria: Criteria, parallel: int
) -> list[Order]:
    """The next batch for a run with no base commit, within `confirm_budget`.

    The worst case comes first. Each gets the fewest trials that could settle it, so a batch
    wastes none. But one that has almost surely fallen needs them anyway, and takes more at once.
    """
    gate, exam = criteria.policies.gate, examine(cases, criteria)
    waiting = {n: s for n, s in exam.each.items() if s.on_change and n not in exam.set_aside}
    if waiting and too_many_errors(cases.values(), gate):
        # The run is untrusted already. Only real failures can still change that, to a fail.
        waiting = {name: status for name, status in waiting.items() if cases[name].failures}
    waiting = {name: s for name, s in waiting.items() if s.state != "spare"} or waiting
    left = gate.confirmation_trials(planned_trials(cases)) - _extra_trials(cases)
    batch: list[Order] = []
    for name, status in sorted(waiting.items(), key=lambda each: -each[1].weight):
        if len(batch) >= min(left, max(_LEAST_BATCH, 4 * parallel, len(cases) // 4)):
            break
        at_once = min(status.to_blame, parallel) if status.weight >= _NEARLY_SURE else 0
        batch += [Order(name, _ON_CHANGE)] * max(status.on_change, at_once)
    return batch[: max(left, 0)]


# Against a base commit


def _opening_on_base(comparison: BaseComparison) -> set[str]:
    return set(comparison.roles.paired).difference(comparison.history)


def _next_against_base(
    status: RunStatus, budget: int, wants_round: Callable[[], bool]
) -> list[Order]:
    """The next batch, within the budget.

    The stages come in order: screen each case, test the promoted ones in pairs, check that the
    base works at all, and last test the whole suite in rounds.
    """
    policies, cases = status.criteria.policies, status.own
    orders = [*_screening(status), *_for_stored_counts(status)]
    if policies.deterministic:  # a failure needs only one trial of the base, and no pairs
        return orders or _try_the_base(status)
    in_outage = any(case.errors for case in cases.values()) and too_many_errors(
        cases.values(), policies.gate
    )
    if in_outage:
        # The run is untrusted already. Only real failures can still change that, to a fail.
        orders = [order for order in orders if cases[order.case].failures]
    # The pairs wait for the screen to end, since the cases that it promotes share one alpha.
    screening = set(status.in_state("screening"))
    if not (status.is_early or any(order.case in screening for order in orders)):
        orders += _pairs(status, in_outage)
    left = budget - _extra_trials(cases)
    orders = orders or _try_the_base(status)
    if orders or status.is_early:
        return orders[: max(left, 0)]
    if in_outage or not (status.suite_state() == "open" or wants_round()):
        return []
    whole_round = list(_next_round(status.paired_cases()))
    return whole_round if len(whole_round) <= left else []


def _screening(status: RunStatus) -> Iterator[Order]:
    """Trials for the cases in the screen, and for a few that may have fallen on both versions."""
    checking = status.in_state("checking")[:CONFIRMED_AT_ONCE]
    for name in (*status.in_state("screening"), *checking):
        if name not in status.set_aside:
            yield from _wanted_by(name, status.each[name])


def _wanted_by(name: str, status: CaseStatus) -> list[Order]:
    return [Order(name, _ON_CHANGE)] * status.on_change + [Order(name, _ON_BASE)] * status.on_base


def _for_stored_counts(status: RunStatus) -> Iterator[Order]:
    """Trials for the cases that stored counts judge, although the run has a base."""
    if not status.roles.stored:
        return
    ready = {name: status.own[name] for name in status.roles.stored if not status.own[name].missing}
    exam = examine(ready, status.roles.stored_criteria())
    for name, wanted in exam.each.items():
        if name not in exam.set_aside:
            yield from _wanted_by(name, wanted)


def _pairs(status: RunStatus, in_outage: bool) -> Iterator[Order]:
    """Fresh pairs for a few promoted cases: those that have begun, and then the worst."""
    cases = status.cases
    waiting = [name for name in status.waiting("pairing") if cases[name].failures or not in_outage]
    waiting.sort(key=lambda name: (not cases[name].pairs.total, -status.each[name].weight))
    for name in waiting[:CONFIRMED_AT_ONCE]:
        change, base = cases[name].pairs.total, cases[name].base_pairs.total
        # If one version is behind, complete the pairs that have begun before starting others.
        more = status.each[name].pairs if change == base else 0
        for pair in range(min(change, base), max(change, base) + more):
            if pair >= change:
                yield Order(name, _ON_CHANGE, "pair")
            if pair >= base:
                yield Order(name, _ON_BASE, "pair")


def _try_the_base(status: RunStatus) -> list[Order]:
    """A base that cannot work at all would excuse every failure, so it must pass something.

    Until it has, try it on the cases that do best on the change, one trial at a time.
    """
    cases, paired = status.own, status.roles.paired
    if status.is_early or not paired or not status.base_passed_nothing():
        return []
    best = sorted(paired, key=lambda name: -(cases[name].counts.rate or 0.0))[:_TRIES_FOR_A_PASS]
    tries = 1 if status.criteria.policies.deterministic else _TRIES_FOR_A_PASS // len(best)
    owed = [name for name in best if base_trials(cases[name]).total < tries]
    return [Order(name, _ON_BASE) for name in owed[:1]]


def _next_round(paired: Mapping[str, CaseResult]) -> Iterator[Order]:
    """What the next round of pairs over the whole suite still lacks."""
    taken = rounds_taken(paired)
    for name, case in paired.items():
        if len(case.rounds) <= taken:
            yield Order(name, _ON_CHANGE, "round")
        if len(case.base_rounds) <= taken:
            yield Order(name, _ON_BASE, "round")
