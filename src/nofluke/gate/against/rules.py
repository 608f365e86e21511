"""Turn the reading of a run that has a base commit into causes and cautions."""

from collections.abc import Iterator
from dataclasses import replace as changed

from msgspec.structs import replace

from nofluke.gate import causes as common
from nofluke.gate.against import causes
from nofluke.gate.against.inquiry import OPEN, Inquiry, Readings
from nofluke.gate.against.orders import base_passed_nothing, in_rounds, suite_reading
from nofluke.gate.against.screen import sides
from nofluke.gate.causes import Cause, Caution
from nofluke.gate.messages.against import what_the_base_tested
from nofluke.gate.regression.recheck import recheck_of
from nofluke.gate.regression.rules import RegressionResult, find_regressions
from nofluke.gate.samples import base_trials, every_trial, summed
from nofluke.model.base_commit import BaseCommit, Doubt
from nofluke.model.criteria import Criteria
from nofluke.model.findings import BaselineReport, Regression
from nofluke.model.summary import NO_TRIALS, Counts, Summary


def find_against_base(run: Summary, criteria: Criteria) -> RegressionResult:
    run = _with_its_pairs(run)
    inquiry = Inquiry(run, run.cases, criteria)
    found = inquiry.read(run.cases)
    # The cases that came or went are reported whatever judges the rest.
    whole = find_regressions(run, changed(criteria, expected={}, holds={}, suite_held=False))
    stored = _by_stored_counts(run, inquiry, found)
    tested = run.baseline.tested_trials if run.baseline else None
    # A stored run that is judged by another history has no live target to ask.
    is_closed = tested == run.trials and not run.unsettled
    suite = suite_reading(inquiry, found).state
    blamed = found.named("regressed")
    suite_fell = suite in ("regressed", "held") or bool(blamed and found.set_aside)
    on_both = found.named("outside", "outside_again") + found.most_fell
    by_stored = {fall.case for fall in stored.regressions}
    falls = [_fall(found, name, base_trials(found.cases[name])) for name in blamed]
    again, unwitnessed = (
        [_fall(found, name, criteria.expected[name]) for name in found.named(state)]
        for state in ("outside_again", "fell_unwitnessed")
    )
    waiting = () if is_closed else found.named(*OPEN)
    in_rounds_open = suite == "open" and not (is_closed or waiting or found.is_early)
    is_news = suite_fell and not stored.baseline.suite_regressed
    found_causes = [
        *_blame(run, criteria, [*falls, *unwitnessed]),
        *([_suite_cause(inquiry, found, suite == "held")] if is_news else []),
        *([causes.FellOnBothAgain(_names(again), tuple(again))] if again else []),
        *(c for c in stored.causes if not _repeats(c, (*blamed, *_names(again)))),
        *([] if blamed or by_stored else _no_witness_at_all(inquiry, found)),
        *_not_judged(inquiry, found, by_stored),
    ]
    if undecided := tuple(name for name in waiting if name not in found.set_aside):
        found_causes.append(causes.BudgetCutShort(undecided))
    elif in_rounds_open:
        found_causes.append(causes.BudgetCutShort(inquiry.roles.paired, whole_suite=True))
    regressions = {fall.case: fall for fall in (*stored.regressions, *again, *unwitnessed, *falls)}
    suite_fell |= stored.baseline.suite_regressed
    return RegressionResult(
        _report(inquiry, whole.baseline, stored.baseline, suite_fell),
        tuple(found_causes),
        (*_cautions(inquiry, found), *stored.cautions, *whole.cautions),
        tuple(sorted(regressions.values(), key=lambda fall: fall.rate - fall.baseline_rate)),
        tuple(
            dict.fromkeys(
                (*waiting, *found.named("masked"), *stored.unsettled)
                + (inquiry.roles.paired if in_rounds_open else ())
            )
        ),
        witnessed=frozenset(inquiry.roles.witnessed),
        outside=tuple(dict.fromkeys((*on_both, *_still_outside(inquiry, found)))),
        redefined=found.named("redefined"),
    )


def _with_its_pairs(run: Summary) -> Summary:
    """Before runs had a witness, every trial beyond the plan was half of a fresh pair."""
    if run.base is not None:
        return run
    cases = {
        name: replace(case, pairs=case.confirmation, base_pairs=case.base_confirmation)
        for name, case in run.cases.items()
    }
    return replace(run, cases=cases)


def _by_stored_counts(run: Summary, inquiry: Inquiry, found: Readings) -> RegressionResult:
    """Where the base excuses too much, the stored counts may still fail the run."""
    roles, criteria = inquiry.roles, inquiry.roles.stored_criteria()
    if not (found.most_fell or base_passed_nothing(inquiry, found)):
        cases = {name: run.cases[name] for name in roles.stored}
        return find_regressions(replace(run, cases=cases, partial=True), criteria)
    closed = BaselineReport("", tested_trials=run.trials)
    result = find_regressions(replace(run, partial=True, baseline=closed, unsettled=()), criteria)
    return result._replace(cautions=())


def _fall(found: Readings, name: str, before: Counts) -> Regression:
    now = every_trial(found.cases[name])
    counts = (before.passes, before.graded, now.passes, now.graded)
    return Regression(name, before.rate or 0.0, now.rate or 0.0, *counts)


def _names(falls: list[Regression]) -> tuple[str, ...]:
    return tuple(fall.case for fall in falls)


def _repeats(cause: Cause, blamed: tuple[str, ...]) -> bool:
    """Whether the stored counts only say again what the base has shown."""
    is_of_cases = bool(cause.cases) and not isinstance(cause, common.SuiteFell)
    return is_of_cases and set(cause.cases) <= set(blamed)


def _blame(run: Summary, criteria: Criteria, falls: list[Regression]) -> Iterator[Cause]:
    if falls:
        falls = sorted(falls, key=lambda fall: fall.rate - fall.baseline_rate)
        yield common.CasesFell(_names(falls), tuple(falls), "accept", recheck_of(run, criteria))


def _suite_cause(inquiry: Inquiry, found: Readings, is_held: bool) -> Cause:
    rates = {
        name: (before, now)
        for name, case in in_rounds(inquiry, found.own).items()
        if (now := every_trial(case).rate) is not None
        and (before := (base_trials(case) + _history_unless_run(inquiry, name, found)).rate)
        is not None
    }
    worse = [name for name, (before, now) in rates.items() if now < before]
    worse.sort(key=lambda name: rates[name][1] - rates[name][0])
    before, now = (sum(r[side] for r in rates.values()) / max(1, len(rates)) for side in (0, 1))
    return common.SuiteFell(tuple(worse), before, now, len(rates), is_held, "accept")


def _history_unless_run(inquiry: Inquiry, name: str, found: Readings) -> Counts:
    return (
        NO_TRIALS if base_trials(found.own[name]).graded else inquiry.history.get(name, NO_TRIALS)
    )


def _no_witness_at_all(inquiry: Inquiry, found: Readings) -> Iterator[Cause]:
    commit = inquiry.run.against or ""
    if found.most_fell:
        yield causes.MostFellOnBoth(found.most_fell, commit, len(inquiry.run.active))
    elif failing := base_passed_nothing(inquiry, found):
        yield causes.BasePassedNothing(failing, commit)


def _not_judged(inquiry: Inquiry, found: Readings, by_stored: set[str]) -> Iterator[Cause]:
    if masked := found.named("masked"):
        yield common.ErrorsMaskCases(masked)
    if inquiry.criteria.policies.bar == 0:  # which only measures what has no baseline
        return
    if redefined := found.named("redefined"):
        yield causes.FailsAsRedefined(redefined)
    by_doubt: dict[Doubt, list[str]] = {}
    for name in found.named("unwitnessed"):
        if name not in by_stored:
            by_doubt.setdefault(inquiry.roles.doubts.get(name, Doubt("raises")), []).append(name)
    for doubt, names in by_doubt.items():
        yield causes.NoFairWitness(tuple(names), doubt)


def _still_outside(inquiry: Inquiry, found: Readings) -> tuple[str, ...]:
    """On another branch, a fall that the default one has seen is judged by the runs since."""
    criteria = inquiry.criteria
    if criteria.outside_falls_block:
        return tuple(name for name in found.named("likely_outside") if name in criteria.outside)
    return tuple(
        name
        for name in criteria.inherited
        if name in criteria.outside and name in inquiry.roles.witnessed
        if name not in found.each and every_trial(found.cases[name]).failures
    )


def _cautions(inquiry: Inquiry, found: Readings) -> Iterator[Caution]:
    criteria, witness = inquiry.criteria, inquiry.run.base or BaseCommit()
    if witness.loosened:
        yield causes.GateLoosened(witness.loosened)
    if (outside := found.named("outside")) and not found.most_fell:
        falls = tuple(_fall(found, name, criteria.expected[name]) for name in outside)
        yield causes.FellOnBoth(falls, inquiry.run.against or "", criteria.outside_falls_block)
    alone = {*inquiry.roles.stored, *found.named("regressed")}
    if inherited := tuple(n for n in criteria.inherited if n in found.own and n not in alone):
        yield common.FellOnDefaultBranch(
            inherited, len(inherited) == len(found.own) > 5, recheck_of(inquiry.run, criteria)
        )
    if not (found.most_fell or base_passed_nothing(inquiry, found)):
        yield from _excused(inquiry, found)
    if found.set_aside and not found.most_fell:
        yield common.SetAside(tuple(name for name in found.each if name in found.set_aside))
    failing = [name for name in inquiry.roles.doubts if every_trial(found.cases[name]).failures]
    if failing and not found.named("unwitnessed"):
        yield causes.BaseInDoubt(inquiry.roles.doubts[min(failing)])


def _excused(inquiry: Inquiry, found: Readings) -> Iterator[Caution]:
    """Cases that mostly fail on both versions, and that no history vouches for."""
    criteria, added = inquiry.criteria, (inquiry.run.base or BaseCommit()).added
    new: list[str] = []
    old = list(found.named("likely_outside"))
    for name in inquiry.roles.witnessed:
        case = found.cases[name]
        if case.failures and name not in found.each and name not in criteria.expected:
            both = summed(sides(case))
            if both.failures > both.passes:
                is_new = name in added or (criteria.cases and name not in criteria.cases)
                (new if is_new else old).append(name)
    for names, are_new in ((new, True), (old, False)):
        if names:
            yield causes.FailsOnBoth(tuple(names), are_new)


def _report(
    inquiry: Inquiry, whole: BaselineReport, stored: BaselineReport, suite_fell: bool
) -> BaselineReport:
    policies = inquiry.criteria.policies
    rates = sorted(case.counts.rate or 0.0 for case in inquiry.run.active.values())
    typical = rates[len(rates) // 2] if rates and not policies.deterministic else None
    message, brief = what_the_base_tested(inquiry.run, inquiry.roles)
    return replace(
        whole,
        message=message,
        brief=brief,
        source="against",
        runs=inquiry.criteria.runs,
        suite_regressed=suite_fell,
        detectable_rate=typical and round(max(0.0, typical - policies.gate.catch_drop), 2),
        blind=stored.blind,
        unconfirmed=stored.unconfirmed,
    )
