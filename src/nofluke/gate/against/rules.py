"""The reasons and warnings of a run that has a base commit."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nofluke.gate.against.comparison import BaseComparison, RunStatus
from nofluke.gate.against.roles import base_named
from nofluke.gate.baseline.eligible import on_default_branch
from nofluke.gate.counts import base_trials, counts_of, every_trial, mostly_fails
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
from nofluke.gate.table import ON_BOTH, OPEN, Finding, State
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
from nofluke.stats.rates import side_means

_DOUBTS = {
    "dependencies": "this change touches {}, and both versions run with today's dependencies",
    "checks": "this change touches {}, which grades both versions",
    "settings": "{} differs from before, and applies to both versions",
    "todays_code": "the base runs today's {}, which git does not hold (base_setup can build it)",
    "moved": "the base's checkout lacks {}",
    "recordings": "the base no longer does what the default branch's job recorded for it",
    "raises": "the base raises or errors where this version answers (base_setup can build what it "
    "lacks)",
}
_SHARED_STATE = (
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
    on_replies = [f for f in in_pairs if (r := run.cases[f.case].replay) and r.base_on_same_replies]
    by_history = _falls_from_history(status, "fell_by_history")
    again = _falls_from_history(status, "fell_again")
    by_stored = {fall.case for fall in stored.regressions}
    suite = "regressed" if blamed and status.set_aside else status.suite_finding()
    waiting = () if is_closed(run) else status.in_state(*OPEN)
    wants_rounds = not (is_closed(run) or waiting or status.is_early)
    wants_rounds = wants_rounds and status.suite_state() == "open"

    reasons: list[Reason] = []
    if falls := worst_first(f for f in (*in_pairs, *by_history) if f not in on_replies):
        reasons.append(cases_fell(falls, recheck_command(run, criteria, _names(falls))))
    if falls := worst_first(on_replies):
        reasons.append(_fails_on_the_same_replies(falls))
    if again:
        reasons.append(_fell_again(_falls(again), _names(again), accept_step(_names(again))))
    if suite and not stored.baseline.suite_regressed:
        reasons += _suite_reasons(status, suite)
    reported = {*blamed, *_names(again), *_names(by_history)}
    reasons += (reason for reason in stored.reasons if not _only_repeats(reason, reported))
    if not (blamed or by_stored):
        reasons += _base_is_broken(status)
    reasons += _not_judged(status, by_stored)
    if waiting and (undecided := status.waiting(*OPEN)):
        reasons.append(_cut_short(undecided, listed(undecided, MOST_DESCRIBED)))
    elif wants_rounds:
        reasons.append(_cut_short(tuple(status.paired_cases()), "the suite as a whole"))

    # Where two tests found the same case, the later one in this list gives its counts.
    by_case = {fall.case: fall for fall in (*stored.regressions, *again, *by_history, *in_pairs)}
    unsettled = (*waiting, *status.in_state("masked"), *stored.unsettled)
    unsettled += tuple(status.paired_cases()) if wants_rounds else ()
    outside = tuple(_excused(status))
    warnings = with_remark_once(_warnings(status, suite), _SHARED_STATE)
    on_both = (*status.in_state(*ON_BOTH), *status.most_fell, *_fail_as_usual(status))
    return RegressionResult(
        _report(status, untested.baseline, stored.baseline, suite),
        tuple(reasons),
        (*warnings, *stored.warnings, *untested.warnings),
        worst_first(by_case.values()),
        tuple(dict.fromkeys(unsettled)),
        compared=frozenset(status.roles.compared),
        outside=outside,
        fails_on_both=tuple(name for name in dict.fromkeys(on_both) if name not in outside),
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


def _excused(status: RunStatus) -> Iterator[str]:
    """The cases whose fall is shown not to be this change's doing, now or by an earlier run."""
    criteria = status.criteria
    yield from status.in_state("outside", "fell_again")
    # Another branch expects only what the default one has done since the fall, so it sees none.
    for name in criteria.inherited:
        was_outside = name in criteria.outside and name in status.roles.compared
        if was_outside and name not in status.each and every_trial(status.cases[name]).failures:
            yield name


def _fail_as_usual(status: RunStatus) -> Iterator[str]:
    """The cleared cases that pass nothing on either version, which is what is expected of them."""
    for name in status.roles.compared:
        case, usual = status.cases[name], status.criteria.expected.get(name, NO_TRIALS)
        both = every_trial(case) + base_trials(case)
        if name not in status.each and mostly_fails(usual) and both.failures and not both.passes:
            yield name


# Reasons


def _suite_reasons(status: RunStatus, finding: Finding) -> Iterator[Reason]:
    if finding == "regressed":
        sides = {
            name: (counts_of(case.base_rounds), counts_of(case.rounds))
            if case.rounds
            else (base_trials(case) + status.history.get(name, NO_TRIALS), every_trial(case))
            for name, case in status.paired_cases().items()
        }
        yield suite_fell(_rates(sides), earlier=status.suite_state() == "held")
    elif finding == "fell_by_history":
        yield suite_fell(_rates(status.against_expected()), earlier=False)
    elif finding == "fell_again":
        yield _fell_again(_fall_of_the_suite(status), (), accept_step())
    elif finding == "unexplained":
        yield unexplained(status.run, _fall_of_the_suite(status), (), accept_step())


def unexplained(run: Summary, fall: str, names: Names, accept: str) -> Reason:
    """The reason for a fall on both versions that no evidence excuses."""
    if on_default_branch(run):
        step = "Find the cause and fix it: other branches now take this fall as known."
    else:
        default = run.default_branch or "the default branch"
        step = f"Re-run the job of {default}: if it shows the same, this change is excused."
    return Reason(
        "no_baseline",
        f"{fall}. The base commit is no better, but that is no excuse: both run with this "
        "change's variables, generated files and services, and no recording shows that the base "
        "is unaffected.",
        names,
        f"{step} If the new level is right, {accept}.",
    )


def _fails_on_the_same_replies(falls: tuple[Regression, ...]) -> Reason:
    names = _names(falls)
    return Reason(
        "regression",
        f"{_falls(falls)} on the very same replies of the model, so the cause is in this change's "
        "code, and is no fluke.",
        names,
        f"`nofluke show` has both outputs. Fix the code. If it is meant, {accept_step(names)}.",
    )


def _fell_again(fall: str, names: Names, accept: str) -> Reason:
    return Reason(
        "regression",
        f"{fall}, in a second run of this branch. The base commit fails too, so the cause is an "
        "earlier commit, the provider, the data or a slow slide.",
        names,
        f"Find the cause and fix it. To live with it, {accept}.",
    )


def _base_is_broken(status: RunStatus) -> Iterator[Reason]:
    commit, failing = (status.run.against or "")[:8], status.base_passed_nothing()
    edited = set(status.in_state("redefined") if status.criteria.policies.bar != 0 else ())
    if failing and edited.issuperset(failing):
        return  # The edit explains it, and has a reason of its own.
    if failing:
        yield Symptom(
            "no_baseline",
            f"The base, commit {commit}, passed no trial, so it cannot show whether this "
            "change broke anything.",
            failing,
            "Check that that commit works. If it needs files that git does not hold, build them "
            "with base_setup under [gate].",
            of=("no_answer",),
        )
    elif status.most_fell:
        yield Reason(
            "no_baseline",
            f"{len(status.most_fell):,} of {counted(len(status.run.active), 'case')} fail on the "
            f"base, commit {commit}, as well, so too little works to judge this change.",
            status.most_fell,
            "Check the provider, the keys, what this change sets for both versions, and the "
            f"default branch. If these rates are right, {accept_step(with_reason=False)}.",
        )


def _not_judged(status: RunStatus, by_stored: set[str]) -> Iterator[Reason]:
    """The cases that can be neither blamed nor excused."""
    if masked := status.in_state("masked"):
        yield errors_mask_cases(masked)
    falls = [f for f in _falls_from_history(status, "unexplained") if f.case not in by_stored]
    if falls and not status.most_fell:
        yield unexplained(status.run, _falls(falls), _names(falls), accept_step(_names(falls)))
    if status.criteria.policies.bar == 0:  # `min_pass_rate = 0` switches `no_baseline` off
        return
    if names := status.in_state("redefined"):
        files = {status.roles.doubts[name].detail for name in status.roles.regraded & {*names}}
        edit = f"an edit to {listed(sorted(files))}, which grades both" if files else "being edited"
        yield Reason(
            "no_baseline",
            f"{_fail(names)} on both versions since {edit}, so the edit may be the mistake.",
            names,
            f"Check the input and the expected answer. {_or_accept(names)}",
        )
    by_cause: dict[str, list[str]] = {}
    for name in status.in_state("unjudged"):
        cause = f"this change could still be the cause: {_because(status, name)}"
        if status.criteria.is_merged and name in status.criteria.outside:
            cause = "that was red in this branch's last run, and has not been accepted"
        if name not in by_stored:
            by_cause.setdefault(cause, []).append(name)
    for cause, doubted in by_cause.items():
        names = tuple(doubted)
        yield Reason(
            "no_baseline",
            f"{_fail(names)} on the base commit too, but {cause}. Earlier runs are not enough to "
            "judge by instead.",
            names,
            f"Check what the cause is. {_or_accept(names)}",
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


def _warnings(status: RunStatus, suite: Finding | None) -> Iterator[str]:
    run, criteria = status.run, status.criteria
    if run.base and run.base.loosened:
        yield gate_loosened(run.base.loosened)
    falls = () if status.most_fell else _falls_from_history(status, "outside")
    excused = [_falls(falls)] if falls else []
    if excused := excused + ([_fall_of_the_suite(status)] if suite == "outside" else []):
        later = " The next run that shows it will be red." if criteria.is_merged else ""
        yield (
            f"Not this change's doing: {'. '.join(excused)}. The base commit "
            f"{(run.against or '')[:8]} fell too, and it still sends the requests that were "
            f"recorded for it, so the model or its provider has changed.{later} {_SHARED_STATE}"
        )
    told_elsewhere = {*status.roles.stored, *status.in_state("regressed")}
    if names := tuple(n for n in criteria.inherited if n in status.own and n not in told_elsewhere):
        yield fell_on_default_branch(run, criteria, names, of=len(status.own))
    names = () if status.most_fell else status.in_state("fails_on_both")
    if names and not status.base_passed_nothing():
        added = (run.base or BaseCommit()).added
        new = tuple(n for n in names if n in added or (criteria.cases and n not in criteria.cases))
        if new:
            yield f"New, and failing on both versions: {listed(new)}. Check the expected answer."
        if known := tuple(name for name in names if name not in new):
            yield (
                f"{_fail(known)} on the base commit too, and there is too little history to say "
                f"whether that is usual. {_SHARED_STATE}"
            )
    if status.set_aside and not status.most_fell:
        yield not_sampled(tuple(name for name in status.each if name in status.set_aside))
    if names := status.in_state("fell_by_history"):
        yield (
            "Cases that fail on the base commit too were judged by earlier runs instead, since "
            f"{_because(status, names[0])}."
        )


# What the run was judged against


def _report(
    status: RunStatus, untested: BaselineReport, stored: BaselineReport, suite: Finding | None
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
        suite_regressed=stored.suite_regressed or suite not in (None, "outside", "unexplained"),
        suite_fell_on_both=suite in ON_BOTH,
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


def _names(falls: Sequence[Regression]) -> Names:
    return tuple(fall.case for fall in falls)


def _falls(falls: Sequence[Regression]) -> str:
    each = [
        f"{fall.case} fell from {percent(fall.baseline_rate)} to {percent(fall.rate)} "
        f"({fall.passes:,} of {fall.trials:,})"
        for fall in falls
    ]
    return listed(each, MOST_DESCRIBED)


def _rates(sides: Mapping[str, tuple[Counts, Counts]]) -> dict[str, tuple[float, float]]:
    graded = ((name, usual.rate, now.rate) for name, (usual, now) in sides.items())
    return {
        name: (usual, now) for name, usual, now in graded if usual is not None and now is not None
    }


def _fall_of_the_suite(status: RunStatus) -> str:
    before, now = side_means(_rates(status.against_expected()).values())
    return f"The suite as a whole fell from {percent(before)} to {percent(now)}"


def _fail(names: Names) -> str:
    return f"{listed(names, MOST_DESCRIBED)} {'fail' if names[1:] else 'fails'}"


def _because(status: RunStatus, name: str) -> str:
    doubt = status.roles.doubts.get(name, Doubt("raises"))
    return _DOUBTS[doubt.kind].format(doubt.detail or "something")


def _or_accept(names: Names) -> str:
    return f"If the new rate is right, {accept_step(names, with_reason=False)}."
