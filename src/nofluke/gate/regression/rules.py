"""The reasons and warnings of a run that is judged against stored counts.

A run with a base commit words its regressions with the public functions here too.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nofluke.gate.counts import every_trial, same_definition
from nofluke.gate.reasons import (
    MOST_DESCRIBED,
    Names,
    Symptom,
    in_brief,
    recheck_command,
    step_if_intended,
)
from nofluke.gate.regression.examination import Examination, examine
from nofluke.gate.regression.power import power_of, what_was_tested
from nofluke.model.criteria import Criteria, Hold
from nofluke.model.summary import BaselineReport, CaseResult, Counts, Reason, Regression, Summary
from nofluke.model.words import counted, listed, percent
from nofluke.stats.rates import side_means

_FEW_ENOUGH_TO_LIST = 5
_MOST_LISTED = 20

_MAY_HIDE_FAILURES = "The trials that would fail may be the ones that error. Fix the errors' cause."
_IN_AN_ATTEMPT, _ON_THIS_BRANCH, _ON_THE_DEFAULT_BRANCH = _PLACES = (
    "in an earlier attempt",
    "earlier on this branch",
    "on the default branch",
)


class RegressionResult(NamedTuple):
    """What the tests for regressions found. Only a base commit sets the last four fields."""

    baseline: BaselineReport
    reasons: tuple[Reason, ...] = ()
    warnings: tuple[str, ...] = ()
    regressions: tuple[Regression, ...] = ()
    unsettled: Names = ()
    compared: frozenset[str] = frozenset()  # the cases that were compared with the base
    outside: Names = ()  # those that fell on the base too, and are excused
    fails_on_both: Names = ()
    redefined: Names = ()  # those that fail since they were redefined


class SuiteFell(Reason, frozen=True):
    """The reason for a fall of the whole suite. Its cases did worse, but none is blamed alone."""


def find_regressions(run: Summary, criteria: Criteria, *, closed: bool = False) -> RegressionResult:
    """Judge the run by its stored counts. `closed` says that it can take no more trials."""
    if run.shard is not None:
        message = "A shard is not tested for regressions: `nofluke merge` tests the whole run."
        return RegressionResult(BaselineReport(message, criteria.source))
    exam = examine(run.cases, criteria, closed=closed or is_closed(run))
    red, holds = exam.in_state("regressed", "held"), criteria.holds
    regressions = worst_first(
        regression_of(n, exam.baselines[n], exam.cases[n], holds[n].since if n in holds else None)
        for n in red
    )
    # If the red cases account for the whole fall, it is not also reported as a fall of the suite.
    suite_regressed = exam.suite_is_worse() and exam.suite_is_worse(without=red)
    report = _report(run, exam, suite_regressed)
    return RegressionResult(
        report,
        tuple(_reasons(run, exam, regressions, suite_regressed)),
        (*_unconfirmed(exam, suite_regressed), *_baseline_warnings(run, exam, report)),
        regressions,
        exam.in_state("checking", "masked"),
    )


def is_closed(run: Summary) -> bool:
    """Whether this is a stored run, judged before with nothing left open.

    Another baseline may want further trials of it, but there is no live target to take them.
    """
    tested = run.baseline.tested_trials if run.baseline else None
    return tested == run.trials and not run.unsettled


def regression_of(
    name: str, before: Counts, case: CaseResult, since: str | None = None
) -> Regression:
    now = every_trial(case)
    counts = (before.passes, before.graded, now.passes, now.graded)
    return Regression(name, before.rate or 0.0, now.rate or 0.0, *counts, since)


def worst_first(falls: Iterable[Regression]) -> tuple[Regression, ...]:
    return tuple(sorted(falls, key=lambda fall: fall.rate - fall.baseline_rate))


# Reasons


def _reasons(
    run: Summary, exam: Examination, regressions: Sequence[Regression], suite_regressed: bool
) -> Iterator[Reason]:
    criteria = exam.criteria
    can_accept = criteria.source != "run"
    if fresh := [fall for fall in regressions if exam.each[fall.case].state == "regressed"]:
        recheck = recheck_command(run, criteria, tuple(fall.case for fall in fresh))
        yield cases_fell(fresh, recheck, can_accept=can_accept)
    for place in _PLACES:
        if names := tuple(n for n in exam.in_state("held") if _place(criteria.holds[n]) == place):
            yield Reason(
                "regression",
                f"{listed(names, MOST_DESCRIBED)} regressed {place}, and the trials since do not "
                "show a recovery.",
                names,
                _advice(names, recheck_command(run, criteria, names), can_accept),
            )
    if suite_regressed:
        rates = {
            name: (exam.baselines[name].rate or 0.0, rate)
            for name, case in exam.cases.items()
            if (rate := case.counts.rate) is not None
        }
        yield suite_fell(rates, earlier=not exam.suite_fell(), can_accept=can_accept)
    if masked := exam.in_state("masked"):
        yield errors_mask_cases(masked)
    errored = tuple(name for name, case in exam.cases.items() if case.errors)
    if errored and exam.errors_hide_a_fall() and not exam.suite_is_worse():
        yield _errors_could_hide("a fall of the suite", errored)
    undecided = exam.waiting("checking")
    if undecided and not suite_regressed:
        yield Symptom(
            "incomplete",
            f"{listed(undecided, MOST_DESCRIBED)} did worse than before, and the run stopped "
            "before it could tell that from chance.",
            undecided,
            "Fix any errors, or raise confirm_budget under [gate], --max-trials or --max-cost.",
            of=("stop", "gaps", "breakdown"),
        )


def _place(hold: Hold) -> str:
    if hold.by_attempt:
        return _IN_AN_ATTEMPT
    return _ON_THE_DEFAULT_BRANCH if hold.asked else _ON_THIS_BRANCH


def cases_fell(
    falls: Sequence[Regression], recheck: str | None, *, can_accept: bool = True
) -> Reason:
    each = [
        f"{fall.case} fell from {percent(fall.baseline_rate)} "
        f"({fall.baseline_passes:,} of {fall.baseline_trials:,}) to {percent(fall.rate)} "
        f"({fall.passes:,} of {fall.trials:,})"
        for fall in falls
    ]
    message = f"{listed(each, MOST_DESCRIBED)}."
    if commits := sorted({fall.since[:8] for fall in falls if fall.since}):
        message += f" First seen at commit {listed(commits)}."
    names = tuple(fall.case for fall in falls)
    return Reason("regression", message, names, _advice(names, recheck, can_accept))


def suite_fell(
    rates: Mapping[str, tuple[float, float]], *, earlier: bool, can_accept: bool = True
) -> SuiteFell:
    """`rates` has each case's pass rate before and now. `earlier` says that it was an earlier run
    that showed the fall."""
    before, now = side_means(rates.values())
    moves = {name: after - usual for name, (usual, after) in rates.items() if after < usual}
    return SuiteFell(
        "regression",
        "The suite fell in an earlier run, and the trials since do not show a recovery: "
        f"{percent(now)} now, against a baseline of {percent(before)}."
        if earlier
        else f"The suite fell from {percent(before)} to {percent(now)} on the "
        f"{counted(len(rates), 'case')} with a baseline, which is more than chance explains.",
        tuple(sorted(moves, key=lambda name: moves[name])),
        _advice((), None, can_accept),
    )


def _advice(names: Names, recheck: str | None, can_accept: bool) -> str:
    """What to do about a fall of these cases, or of the suite if there are none."""
    step = step_if_intended(names, can_accept)
    check = f", and check the fix with {recheck}" if recheck else ""
    return f"Fix {'them' if names[1:] else 'it'}{check}. If the drop is intended, {step}."


def errors_mask_cases(names: Names) -> Reason:
    return _errors_could_hide(f"a regression in {counted(len(names), 'case')}", names)


def _errors_could_hide(what: str, names: Names) -> Reason:
    return Symptom(
        "incomplete",
        f"Errors could hide {what}: if they are failures, that is more than chance explains.",
        names,
        _MAY_HIDE_FAILURES,
        of=("stop", "gaps", "breakdown"),
    )


# Warnings


def _unconfirmed(exam: Examination, suite_regressed: bool) -> Iterator[str]:
    """The cases that did worse, and got too few extra trials to say whether that is chance."""
    if aside := tuple(
        n for n in exam.in_state("checking") if suite_regressed or n in exam.set_aside
    ):
        yield not_sampled(aside)
    if names := sorted(exam.in_state("unconfirmed"), key=lambda name: -exam.each[name].weight):
        yield (
            f"{counted(len(names), 'case')} did worse than the baseline, which may be "
            f"chance: {listed(names)}. No extra trials could be taken to check. Worth running "
            "again with more repeats."
        )


def not_sampled(names: Names) -> str:
    return (
        f"{counted(len(names), 'other case')} did worse too, which may be chance. The "
        f"run was red already, so no more trials were spent on: {listed(names)}."
    )


def _baseline_warnings(run: Summary, exam: Examination, report: BaselineReport) -> Iterator[str]:
    """The cases that have lost their usual baseline, or have left the suite."""
    known = exam.criteria.cases
    if names := tuple(name for name in exam.criteria.inherited if name in exam.cases):
        yield fell_on_default_branch(run, exam.criteria, names, of=len(exam.cases))
    # Other runners leave a skipped test out, so only a suite's own file shows a deletion.
    is_certain = run.origin == "run"
    if deleted := report.deleted:
        how = "deleted" if is_certain else "deleted or skipped"
        lost = " Check that every report arrived." if run.origin in ("import", "exec") else ""
        yield (
            f"{counted(len(deleted), 'case')} {how} since the baseline: "
            f"{_each(deleted, 'deleted')}.{lost}"
        )
    if bad := tuple(n for n in deleted if known[n].quarantined or known[n].counts.failures):
        how = "Deleting" if is_certain else "Deleting or skipping"
        yield (
            f"{how} a case that was failing or quarantined raises the pass rate and fixes "
            f"nothing: {_each(bad, 'deleted')}."
        )
    if report.redefined:
        yield (
            f"The definition of {counted(len(report.redefined), 'case')} changed since the "
            f"baseline, whose counts no longer apply: {_each(report.redefined, 'redefined')}."
        )
    released = [
        n for n in run.active if n not in exam.cases and n in known and known[n].quarantined
    ]
    if released:
        yield (
            f"{counted(len(released), 'case')} left quarantine, and cannot show a regression yet, "
            f"since trials in quarantine are no baseline: {listed(released)}."
        )


def fell_on_default_branch(run: Summary, criteria: Criteria, names: Names, *, of: int) -> str:
    """The warning for cases, out `of` so many, that this run inherits in a fallen state."""
    is_whole_suite = len(names) == of > _FEW_ENOUGH_TO_LIST
    recheck = None if is_whole_suite else recheck_command(run, criteria, names)
    ask = f" {recheck} says whether it is fixed here." if recheck else ""
    what = "The suite" if is_whole_suite else listed(names)
    return (
        f"{what} already fell on the default branch. This run is not blamed for that, and is "
        f"judged against that branch's runs since the drop.{ask}"
    )


def _each(names: Names, key: str) -> str:
    rest = f" (see baseline.{key} in summary.json)" if len(names) > _MOST_LISTED else ""
    return listed(names, _MOST_LISTED) + rest


# What the run was judged against


def _report(run: Summary, exam: Examination, suite_regressed: bool) -> BaselineReport:
    criteria = exam.criteria
    power = power_of(exam)
    sentences = list(what_was_tested(run, exam, power))
    return BaselineReport(
        " ".join(sentences),
        brief=in_brief(sentences),
        source=criteria.source,
        runs=criteria.runs,
        acceptances=criteria.acceptances,
        tested_trials=run.trials,
        suite_regressed=suite_regressed,
        detectable_rate=power.rate,
        detectable_drop=power.drop,
        blind=power.blind,
        unconfirmed=exam.in_state("unconfirmed"),
        deleted=() if run.partial else tuple(n for n in criteria.cases if n not in run.cases),
        redefined=tuple(
            name
            for name, case in criteria.cases.items()
            if name in run.cases
            and not same_definition(case.hash, run.cases[name].hash)
            and name not in criteria.expected
        ),
    )
