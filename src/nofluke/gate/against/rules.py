"""The reasons and warnings of a run that has a base commit."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from nofluke.gate.against.comparison import BaseComparison, RunStatus
from nofluke.gate.against.roles import base_named
from nofluke.gate.against.screen import sides
from nofluke.gate.against.status import OPEN, State
from nofluke.gate.counts import base_trials, every_trial, mostly_fails, summed
from nofluke.gate.policy_changes import gate_loosened
from nofluke.gate.reasons import (
    MOST_DESCRIBED,
    Detail,
    Names,
    Symptom,
    accept_step,
    in_brief,
    recheck_command,
    with_remark_once,
)
from nofluke.gate.regression.rules import (
    RegressionResult,
    SuiteFell,
    cases_fell,
    errors_mask_cases,
    fell_on_default_branch,
    find_regressions,
    is_closed,
    not_sampled,
    regression_of,
    suite_fell,
    worst_first,
)
from nofluke.model.criteria import Criteria
from nofluke.model.summary import (
    NO_TRIALS,
    BaseCommit,
    BaselineReport,
    CaseResult,
    Counts,
    Doubt,
    Reason,
    Regression,
    Summary,
)
from nofluke.model.words import counted, listed, percent

_DOUBTS = {
    "dependencies": "this change touches {}, and both versions run with today's dependencies",
    "checks": "this change touches {}, which grades both versions",
    "settings": "{} differs from before, and applies to both versions",
    "todays_code": "the base runs today's {}, which git does not hold (base_setup can build it)",
    "moved": "the base's checkout lacks {}",
    "raises": "the base raises or errors where this version answers (base_setup can build what it "
    "lacks)",
}
SHARED_STATE = (
    "If both versions share a deployed service, an index or a cache, this change could still be "
    'the cause: set against = "none" for such a suite.'
)


def find_against_base(run: Summary, criteria: Criteria) -> RegressionResult:
    """Judge the run by its base commit, and by stored counts where the base cannot judge."""
    run = _with_its_pairs(run)
    status = RunStatus(BaseComparison(run, criteria), run.cases)
    stored = _by_stored_counts(status)
    # With nothing expected this tests nothing, and only reports the cases that came or went.
    untested = find_regressions(
        run, dataclasses.replace(criteria, expected={}, holds={}, suite_held=False)
    )

    blamed = status.in_state("regressed")
    in_pairs = [regression_of(n, _on_the_base(status.cases[n]), status.cases[n]) for n in blamed]
    by_history = _falls_from_history(status, "fell_by_history")
    again = _falls_from_history(status, "outside_again")
    by_stored = {fall.case for fall in stored.regressions}
    suite = status.suite_state()
    suite_regressed = suite in ("regressed", "held") or bool(blamed and status.set_aside)
    waiting = () if is_closed(run) else status.in_state(*OPEN)
    wants_rounds = suite == "open" and not (is_closed(run) or waiting or status.is_early)

    reasons: list[Reason] = []
    on_replies = [f for f in in_pairs if (r := run.cases[f.case].replay) and r.base_on_same_replies]
    if falls := worst_first(f for f in (*in_pairs, *by_history) if f not in on_replies):
        reasons.append(cases_fell(falls, recheck_command(run, criteria, _names(falls))))
    if falls := worst_first(on_replies):
        reasons.append(_fails_on_the_same_replies(falls))
    if suite_regressed and not stored.baseline.suite_regressed:
        reasons.append(_suite_fell(status, earlier=suite == "held"))
    if again:
        reasons.append(_fell_on_both_again(again))
    reported = {*blamed, *_names(again)}
    reasons += (reason for reason in stored.reasons if not _only_repeats(reason, reported))
    if not (blamed or by_stored):
        reasons += _base_is_broken(status)
    reasons += _not_judged(status, by_stored)
    if undecided := tuple(name for name in waiting if name not in status.set_aside):
        reasons.append(_cut_short(undecided, listed(undecided, MOST_DESCRIBED)))
    elif wants_rounds:
        reasons.append(_cut_short(tuple(status.paired_cases()), "the suite as a whole"))

    # Where two tests found the same case, the later one in this list gives its counts.
    by_case = {fall.case: fall for fall in (*stored.regressions, *again, *by_history, *in_pairs)}
    unsettled = (*waiting, *status.in_state("masked"), *stored.unsettled)
    unsettled += tuple(status.paired_cases()) if wants_rounds else ()
    warnings = with_remark_once(_warnings(status), SHARED_STATE)
    return RegressionResult(
        _report(status, untested.baseline, stored.baseline, suite_regressed),
        tuple(reasons),
        (*warnings, *stored.warnings, *untested.warnings),
        worst_first(by_case.values()),
        tuple(dict.fromkeys(unsettled)),
        compared=frozenset(status.roles.compared),
        outside=tuple(dict.fromkeys(_outside_changes(status))),
        redefined=status.in_state("redefined"),
    )


def _with_its_pairs(run: Summary) -> Summary:
    """In a run stored before summaries had `base`, every extra trial was half of a fresh pair."""
    if run.base is not None:
        return run
    cases = {
        name: replace(case, pairs=case.confirmation, base_pairs=case.base_confirmation)
        for name, case in run.cases.items()
    }
    return replace(run, cases=cases)


def _on_the_base(case: CaseResult) -> Counts:
    return (case.replay and case.replay.base_on_same_replies) or base_trials(case)


def _by_stored_counts(status: RunStatus) -> RegressionResult:
    """Judge the cases that are left to the stored counts.

    A base that is broken would excuse too much, so the stored counts then judge every case, from
    the trials already taken.
    """
    run, criteria = status.run, status.roles.stored_criteria()
    if not (status.most_fell or status.base_passed_nothing()):
        cases = {name: run.cases[name] for name in status.roles.stored}
        return find_regressions(replace(run, cases=cases, partial=True), criteria)
    result = find_regressions(replace(run, partial=True), criteria, closed=True)
    return result._replace(warnings=())


def _falls_from_history(status: RunStatus, state: State) -> tuple[Regression, ...]:
    expected = status.criteria.expected
    return tuple(regression_of(n, expected[n], status.cases[n]) for n in status.in_state(state))


def _only_repeats(reason: Reason, reported: set[str]) -> bool:
    """Whether a reason from the stored counts is only about cases that are reported already."""
    is_about_cases = bool(reason.cases) and not isinstance(reason, SuiteFell)
    return is_about_cases and reported.issuperset(reason.cases)


def _outside_changes(status: RunStatus) -> Iterator[str]:
    """The cases that fell on both versions, in this run or in an earlier one and still."""
    criteria = status.criteria
    yield from status.in_state("outside", "outside_again")
    yield from status.most_fell
    if criteria.outside_falls_block:
        yield from (name for name in status.in_state("likely_outside") if name in criteria.outside)
        return
    # Another branch expects only what the default one has done since the fall, so it sees none.
    for name in criteria.inherited:
        was_outside = name in criteria.outside and name in status.roles.compared
        if was_outside and name not in status.each and every_trial(status.cases[name]).failures:
            yield name


# Reasons


def _suite_fell(status: RunStatus, *, earlier: bool) -> Reason:
    rates = {}
    for name, case in status.paired_cases().items():
        base = base_trials(case)
        usual = (base if base.graded else status.history.get(name, NO_TRIALS)).rate
        if usual is not None and (rate := every_trial(case).rate) is not None:
            rates[name] = (usual, rate)
    return suite_fell(rates, earlier=earlier)


def _fails_on_the_same_replies(falls: tuple[Regression, ...]) -> Reason:
    names = _names(falls)
    return Reason(
        "regression",
        f"{_falls(falls)} on the very same replies of the model, so the cause is in this change's "
        "code, and is no fluke.",
        names,
        f"`nofluke show` has both outputs. Fix the code. If it is meant, {accept_step(names)}.",
    )


def _fell_on_both_again(falls: tuple[Regression, ...]) -> Reason:
    names = _names(falls)
    return Reason(
        "regression",
        f"{_falls(falls)}, in a second run of this branch. The base commit fails too, so the "
        "cause is the provider, the data or a slow slide, and not this commit.",
        names,
        f"Find the cause and fix it. To live with it, {accept_step(names)}.",
    )


def _base_is_broken(status: RunStatus) -> Iterator[Reason]:
    commit = (status.run.against or "")[:8]
    if status.most_fell:
        yield Reason(
            "no_baseline",
            f"{len(status.most_fell):,} of {counted(len(status.run.active), 'case')} fell on "
            f"the base, commit {commit}, as well. That is not this change's doing, but too little "
            "works to judge it.",
            status.most_fell,
            "Check the provider, the keys and the default branch, then run this again.",
        )
    elif failing := status.base_passed_nothing():
        yield Symptom(
            "no_baseline",
            f"The base, commit {commit}, passed no trial, so it cannot show whether this "
            "change broke anything.",
            failing,
            "Check that that commit works. If it needs files that git does not hold, build them "
            "with base_setup under [gate].",
            of=("no_answer",),
        )


def _not_judged(status: RunStatus, by_stored: set[str]) -> Iterator[Reason]:
    """The cases that can be neither blamed nor excused."""
    if masked := status.in_state("masked"):
        yield errors_mask_cases(masked)
    if status.criteria.policies.bar == 0:  # `min_pass_rate = 0` switches `no_baseline` off
        return
    if names := status.in_state("redefined"):
        yield Reason(
            "no_baseline",
            f"{_fail(names)} on both versions since being edited or renamed, so the edit may be "
            "the mistake.",
            names,
            f"Check the input and the expected answer. {_or_accept(names)}",
        )
    by_doubt: dict[Doubt, list[str]] = {}
    for name in status.in_state("unjudged"):
        if name not in by_stored:
            by_doubt.setdefault(status.roles.doubts.get(name, Doubt("raises")), []).append(name)
    for doubt, doubted in by_doubt.items():
        names = tuple(doubted)
        yield Reason(
            "no_baseline",
            f"{_fail(names)} on the base commit too, but this change could still be the cause: "
            f"{_because(doubt)}. There is too little history to judge by instead.",
            names,
            f"Check that this change is not the cause. {_or_accept(names)}",
        )


def _cut_short(names: Names, what: str) -> Reason:
    return Symptom(
        "incomplete",
        f"The run stopped before {what} could be decided.",
        names,
        "Fix any errors, or raise what stopped it: confirm_budget under [gate] (unset, it is "
        "sized to fit), --max-trials or --max-cost.",
        of=("stop", "gaps"),
    )


# Warnings


def _warnings(status: RunStatus) -> Iterator[str]:
    run, criteria, roles = status.run, status.criteria, status.roles
    if run.base and run.base.loosened:
        yield gate_loosened(run.base.loosened)
    if not status.most_fell and (falls := _falls_from_history(status, "outside")):
        yield fell_on_both(falls, run.against or "", blocks_next=criteria.outside_falls_block)
    told_elsewhere = {*roles.stored, *status.in_state("regressed")}
    if names := tuple(n for n in criteria.inherited if n in status.own and n not in told_elsewhere):
        yield fell_on_default_branch(run, criteria, names, of=len(status.own))
    if not (status.most_fell or status.base_passed_nothing()):
        yield from _excused(status)
    if status.set_aside and not status.most_fell:
        yield not_sampled(tuple(name for name in status.each if name in status.set_aside))
    failing = [name for name in roles.doubts if every_trial(status.cases[name]).failures]
    if failing and not status.in_state("unjudged"):
        yield (
            "Cases that fail on the base commit too were judged by earlier runs instead, since "
            f"{_because(roles.doubts[min(failing)])}."
        )


def fell_on_both(falls: tuple[Regression, ...], commit: str, blocks_next: bool) -> str:
    later = " The next run that shows it will be red." if blocks_next else ""
    return (
        f"Not this change's doing: {_falls(falls)}, and fails on the base commit "
        f"{commit[:8]} too.{later} {SHARED_STATE}"
    )


def _excused(status: RunStatus) -> Iterator[str]:
    """The cases that mostly fail on both versions, with too little history to show a fall."""
    criteria, added = status.criteria, (status.run.base or BaseCommit()).added
    new: list[str] = []
    known = list(status.in_state("likely_outside"))
    for name in status.roles.compared:
        case = status.cases[name]
        is_untested = case.failures and name not in status.each and name not in criteria.expected
        if is_untested and mostly_fails(summed(sides(case))):
            is_new = name in added or (criteria.cases and name not in criteria.cases)
            (new if is_new else known).append(name)
    if new:
        yield fails_on_both(tuple(new), are_new=True)
    if known:
        yield fails_on_both(tuple(known), are_new=False)


def fails_on_both(names: Names, are_new: bool) -> str:
    if are_new:
        text = f"New, and failing on both versions: {listed(names)}. Check the expected answer."
    else:
        text = f"Not this change's doing: {_fail(names)} on the base commit too."
    return f"{text} {SHARED_STATE}"


# What the run was judged against


def _report(
    status: RunStatus, untested: BaselineReport, stored: BaselineReport, suite_regressed: bool
) -> BaselineReport:
    run, policies = status.run, status.criteria.policies
    sentences = list(_what_was_tested(status))
    rates = sorted(case.counts.rate or 0.0 for case in run.active.values())
    typical = rates[len(rates) // 2] if rates and not policies.deterministic else None
    return replace(
        untested,
        message=" ".join(sentences),
        brief=in_brief(sentences),
        source="against",
        runs=status.criteria.runs,
        suite_regressed=suite_regressed or stored.suite_regressed,
        detectable_rate=typical and round(max(0.0, typical - policies.gate.catch_drop), 2),
        blind=stored.blind,
        unconfirmed=stored.unconfirmed,
    )


def _what_was_tested(status: RunStatus) -> Iterator[str]:
    roles, policies = status.roles, status.criteria.policies
    yield f"Judged against {base_named(status.run)}."
    if policies.deterministic:
        yield Detail("Any case that passes there and fails now is a regression.")
    elif roles.paired:
        yield Detail(
            f"A case that loses {policies.gate.catch_drop * 100:g} points is caught about "
            f"{percent(policies.gate.catch_chance)} of the time."
        )
    if roles.unchanged:
        yield (
            f"The base was not run for {counted(len(roles.unchanged), 'case')} whose request is "
            "the same on both versions."
        )
    alone = set(roles.stored).difference(roles.compared)
    if known := len(alone.intersection(status.criteria.expected)):
        yield f"Earlier runs stood in for the base in {counted(known, 'case')}."
    if unknown := len(alone) - known:
        yield f"Neither the base nor an earlier run covers {counted(unknown, 'case')}."


# Parts of sentences


def _names(falls: tuple[Regression, ...]) -> Names:
    return tuple(fall.case for fall in falls)


def _falls(falls: tuple[Regression, ...]) -> str:
    each = [
        f"{fall.case} fell from {percent(fall.baseline_rate)} to {percent(fall.rate)} "
        f"({fall.passes:,} of {fall.trials:,})"
        for fall in falls
    ]
    return listed(each, MOST_DESCRIBED)


def _fail(names: Names) -> str:
    return f"{listed(names, MOST_DESCRIBED)} {'fail' if names[1:] else 'fails'}"


def _because(doubt: Doubt) -> str:
    return _DOUBTS[doubt.kind].format(doubt.detail or "something")


def _or_accept(names: Names) -> str:
    return f"If the new rate is right, {accept_step(names, with_reason=False)}."
