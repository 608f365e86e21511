"""Which trials to take next, of which version."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nofluke.gate.against.inquiry import Inquiry, Reading, Readings
from nofluke.gate.against.sensitivity import CONFIRMED_AT_ONCE
from nofluke.gate.against.suite import SuiteReading, read_suite, rounds_taken
from nofluke.gate.outage import too_many_errors
from nofluke.gate.regression.findings import examine
from nofluke.gate.samples import base_trials, every_trial, mostly_fails
from nofluke.model.summary import NO_TRIALS, CaseResult
from nofluke.model.trial import Phase, Purpose

_TRIES_FOR_A_PASS = 6


class Order(NamedTuple):
    """A trial that has no number yet."""

    case: str
    phase: Phase
    purpose: Purpose | None = None


def opening_on_base(inquiry: Inquiry) -> list[str]:
    """The cases that get one trial of the base beside their planned ones."""
    return [name for name in inquiry.roles.paired if name not in inquiry.history]


def next_orders(
    inquiry: Inquiry, cases: Mapping[str, CaseResult], wants_round: Callable[[], bool]
) -> list[Order]:
    """Within the budget, and empty when nothing more is worth taking.

    `wants_round` says whether something other than the pass rate needs a round of pairs.
    """
    gate, found = inquiry.criteria.policies.gate, inquiry.read(cases)
    orders = [*_screening(found), *_for_stored_counts(inquiry, cases)]
    if inquiry.criteria.policies.deterministic:  # one more trial of the base is its whole test
        return orders or _probe(inquiry, found)
    in_outage = any(case.errors for case in cases.values()) and too_many_errors(
        cases.values(), gate
    )
    if in_outage:
        # The run is untrusted already, and more trials would only add to its errors.
        orders = [order for order in orders if cases[order.case].failures]
    # The pairs wait for the screen, since their level depends on how many cases it promotes.
    screening = set(found.named("screening"))
    if not (found.is_early or any(order.case in screening for order in orders)):
        orders += _pairs(found, in_outage)
    spent = sum([c.confirmation.total + c.base_confirmation.total for c in cases.values()])
    left = inquiry.budget - spent
    if (orders := orders or _probe(inquiry, found)) or found.is_early:
        return orders[: max(left, 0)]
    if in_outage or not (suite_reading(inquiry, found).state == "open" or wants_round()):
        return []
    whole_round = next_round(inquiry, cases)
    return whole_round if len(whole_round) <= left else []


def orders_for_one(inquiry: Inquiry, name: str, case: CaseResult) -> list[Order]:
    """What can be taken before the other cases have run. Errors and exceptions may be an outage,
    and a budget that the user set is for all the cases, so those wait for `next_orders`."""
    is_capped = inquiry.criteria.policies.gate.confirm_budget is not None
    if is_capped or every_trial(case).errors or case.raised:
        return []
    reading = inquiry.screening(name, case)
    return [] if reading is None else _wanted_by(name, reading)


def _wanted_by(name: str, reading: Reading) -> list[Order]:
    new, old = Order(name, "confirmation"), Order(name, "reference_confirmation")
    return [new] * reading.new + [old] * reading.old


def in_rounds(inquiry: Inquiry, cases: Mapping[str, CaseResult]) -> dict[str, CaseResult]:
    return {name: cases[name] for name in inquiry.roles.paired}


def suite_reading(inquiry: Inquiry, found: Readings) -> SuiteReading:
    """No round is taken for a run that its cases have decided, or whose fall is accepted."""
    criteria = inquiry.criteria
    is_decided = found.most_fell or found.named("regressed", "masked", "redefined")
    accepted = inquiry.run.base.accepted if inquiry.run.base else ()
    if is_decided or criteria.policies.deterministic or 2 * len(accepted) > len(found.own):
        return SuiteReading("cleared")
    cases = in_rounds(inquiry, found.own)
    if any(case.must_pass and every_trial(case).failures for case in cases.values()):
        return SuiteReading("cleared")
    red = [past for past in criteria.pooled if past.baseline and past.baseline.suite_regressed]
    is_suspect = bool(red or criteria.suite_held)
    return read_suite(cases, inquiry.history, red, inquiry.roles.alpha / 2, is_suspect=is_suspect)


def next_round(inquiry: Inquiry, cases: Mapping[str, CaseResult]) -> list[Order]:
    """What the next round of pairs over the whole suite still lacks."""
    paired = in_rounds(inquiry, cases)
    taken, orders = rounds_taken(paired), []
    for name, case in paired.items():
        if len(case.rounds) <= taken:
            orders.append(Order(name, "confirmation", "round"))
        if len(case.base_rounds) <= taken:
            orders.append(Order(name, "reference_confirmation", "round"))
    return orders


def base_passed_nothing(inquiry: Inquiry, found: Readings) -> tuple[str, ...]:
    """The cases that fail on both versions, where the base has yet to pass any trial."""
    cases, roles = found.cases, inquiry.roles
    if any(base_trials(cases[name]).passes for name in roles.paired):
        return ()
    if any(every_trial(cases[name]).passes for name in roles.unchanged):
        return ()
    tried = (*roles.unchanged, *(name for name in roles.paired if base_trials(cases[name]).total))
    if not tried:
        return ()
    failing = tuple(name for name in roles.witnessed if every_trial(cases[name]).failures)
    # A filter may pick just the cases that are known to fail, which say nothing of the base.
    are_known = all(mostly_fails(inquiry.history.get(name, NO_TRIALS)) for name in failing)
    return () if inquiry.run.partial and are_known else failing


def _screening(found: Readings) -> Iterator[Order]:
    checking = found.named("checking")[:CONFIRMED_AT_ONCE]
    for name in (*found.named("screening"), *(n for n in checking if n not in found.set_aside)):
        yield from _wanted_by(name, found.each[name])


def _for_stored_counts(inquiry: Inquiry, cases: Mapping[str, CaseResult]) -> Iterator[Order]:
    if not inquiry.roles.stored:
        return
    own = {name: cases[name] for name in inquiry.roles.stored if not cases[name].missing}
    exam = examine(own, inquiry.roles.stored_criteria())
    for name, finding in exam.findings.items():
        if name not in exam.set_aside:
            yield from [Order(name, "confirmation")] * finding.wanted


def _pairs(found: Readings, in_outage: bool) -> Iterator[Order]:
    """The worst few cases at a time, and those that have begun before any other."""
    waiting = [
        name
        for name in found.named("pairing")
        if name not in found.set_aside and (found.cases[name].failures or not in_outage)
    ]
    waiting.sort(key=lambda name: (not found.cases[name].pairs.total, -found.each[name].weight))
    for name in waiting[:CONFIRMED_AT_ONCE]:
        new, old = found.cases[name].pairs.total, found.cases[name].base_pairs.total
        for pair in range(min(new, old), max(new, old) + found.each[name].pairs * (new == old)):
            if pair >= new:
                yield Order(name, "confirmation", "pair")
            if pair >= old:
                yield Order(name, "reference_confirmation", "pair")


def _probe(inquiry: Inquiry, found: Readings) -> list[Order]:
    """A base that cannot work at all would excuse every failure, so it must pass something."""
    cases, paired = found.cases, inquiry.roles.paired
    if found.is_early or not paired or not base_passed_nothing(inquiry, found):
        return []
    best = sorted(paired, key=lambda name: -(cases[name].counts.rate or 0.0))[:_TRIES_FOR_A_PASS]
    tries = 1 if inquiry.criteria.policies.deterministic else _TRIES_FOR_A_PASS // len(best)
    owed = [name for name in best if base_trials(cases[name]).total < tries]
    return [Order(name, "reference_confirmation") for name in owed[:1]]
