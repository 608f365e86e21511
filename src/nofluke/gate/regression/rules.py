"""Put what the regression tests found into reasons and warnings."""

from collections.abc import Iterator
from typing import NamedTuple

from nofluke.gate.messages.baseline import baseline_report, baseline_warnings
from nofluke.gate.regression.findings import Examination, examine
from nofluke.gate.samples import errors_as_failures, every_trial
from nofluke.model.criteria import Criteria
from nofluke.model.findings import BaselineReport, Regression
from nofluke.model.summary import Reason, Summary
from nofluke.model.words import counted, listed, percent
from nofluke.stats.rates import mean

_IN_A_MESSAGE = 3


class RegressionResult(NamedTuple):
    baseline: BaselineReport
    reasons: tuple[Reason, ...] = ()
    warnings: tuple[str, ...] = ()
    regressions: tuple[Regression, ...] = ()
    unsettled: tuple[str, ...] = ()


def find_regressions(run: Summary, criteria: Criteria) -> RegressionResult:
    if run.shard is not None:
        message = "A shard is not tested for regressions: `nofluke merge` tests the whole run."
        return RegressionResult(BaselineReport(message, criteria.source))
    # A stored run that is judged by another baseline has no live target to confirm with.
    tested = run.baseline.tested_trials if run.baseline else None
    exam = examine(run, run.cases, criteria, closed=tested == run.trials and not run.unsettled)
    named = exam.named("regressed", "held")
    regressions = sorted(
        (_regression(exam, name) for name in named), key=lambda r: r.rate - r.baseline_rate
    )
    # Named cases that account for the whole fall are not also a fall of the suite.
    suite_regressed = exam.suite_is_worse() and exam.suite_is_worse(without=named)
    report = baseline_report(run, exam, suite_regressed=suite_regressed)
    reasons = [
        *_case_reasons(exam, regressions),
        *([_suite_reason(exam)] if suite_regressed else []),
        *_masked(exam),
        *([] if suite_regressed else _left_open(exam)),
    ]
    warnings = [*_not_sampled(exam, suite_regressed), *baseline_warnings(run, exam, report)]
    unsettled = exam.named("open", "masked")
    return RegressionResult(report, (*reasons,), (*warnings,), (*regressions,), unsettled)


def _regression(exam: Examination, name: str) -> Regression:
    case, hold = exam.cases[name], exam.criteria.holds.get(name)
    baseline, now = exam.baselines[name], every_trial(case)
    if exam.paired and hold is None:
        baseline += case.reference_confirmation
    return Regression(
        name,
        baseline.rate or 0.0,
        now.rate or 0.0,
        baseline.passes,
        baseline.graded,
        now.passes,
        now.graded,
        hold.since if hold else None,
    )


def _fall(found: Regression) -> str:
    return (
        f"{found.case} fell from {percent(found.baseline_rate)} "
        f"({found.baseline_passes:,} of {found.baseline_trials:,}) to {percent(found.rate)} "
        f"({found.passes:,} of {found.trials:,})"
    )


def _case_reasons(exam: Examination, regressions: list[Regression]) -> Iterator[Reason]:
    holds = exam.criteria.holds
    if fresh := [found for found in regressions if exam.findings[found.case].state == "regressed"]:
        names = tuple(found.case for found in fresh)
        message = f"{listed([_fall(found) for found in fresh], _IN_A_MESSAGE)}."
        commits = sorted({found.since[:8] for found in fresh if found.since})
        message += f" First named at commit {listed(commits)}." if commits else ""
        yield Reason("regression", message, names, _advice(exam, names))
    for by_attempt, where in ((True, "in an earlier attempt"), (False, "earlier on this branch")):
        names = tuple(name for name in exam.named("held") if holds[name].by_attempt == by_attempt)
        if names:
            message = (
                f"{counted(len(names), 'case')} regressed {where}, and the trials since do not "
                "show a recovery."
            )
            yield Reason("regression", message, names, _advice(exam, names))


def _advice(exam: Examination, names: tuple[str, ...] = ()) -> str:
    """With no `names` it is about the suite. `accept` changes only the project's own baseline."""
    if exam.criteria.source == "run":
        way_out = "name a later run for --baseline"
    elif exam.paired and not exam.criteria.holds.keys() & names:
        way_out = "name a commit that has it for --against"
    else:
        which = "--case ID " if names else ""
        way_out = f"run `nofluke accept {which}--reason WHY` and commit the file"
    return f"Fix {'them' if names[1:] else 'it'}. If the drop is intended, {way_out}."


def _suite_reason(exam: Examination) -> Reason:
    rates = {
        name: (exam.baselines[name].rate or 0.0, rate)
        for name, case in exam.cases.items()
        if (rate := case.counts.rate) is not None
    }
    worse = sorted(
        (name for name, (old, new) in rates.items() if new < old),
        key=lambda name: rates[name][1] - rates[name][0],
    )
    before, now = (mean([pair[side] for pair in rates.values()] or [0.0]) for side in (0, 1))
    message = (
        f"The suite fell from {percent(before)} to {percent(now)} on the "
        f"{counted(len(rates), 'case')} with a baseline, which is beyond chance."
        if exam.suite_fell()
        else "The suite fell in an earlier run, and the trials since do not show a recovery: "
        f"{percent(now)} now, against a baseline of {percent(before)}."
    )
    return Reason("regression", message, tuple(worse), _advice(exam))


def _masked(exam: Examination) -> Iterator[Reason]:
    advice = "The trials that would fail may be the ones that error. Mend the errors' cause."
    if masked := exam.named("masked"):
        message = (
            f"Errors could hide a regression in {counted(len(masked), 'case')}: counted as "
            "failures, they are beyond chance."
        )
        yield Reason("incomplete", message, masked, advice)
    errored = tuple(name for name, case in exam.cases.items() if case.errors)
    if errored and exam.suite_fell(errors_as_failures) and not exam.suite_is_worse():
        message = "Errors could hide a fall of the suite: counted as failures, it is beyond chance."
        yield Reason("incomplete", message, errored, advice)


def _left_open(exam: Examination) -> Iterator[Reason]:
    left_open = exam.named("open")
    if wanted := tuple(name for name in left_open if name not in exam.set_aside):
        yield Reason(
            "incomplete",
            f"{counted(len(wanted), 'case')} did worse than the baseline, and sampling stopped "
            "before that was settled.",
            wanted,
            "Mend any errors, or raise confirm_budget under [gate], --max-trials or --max-cost.",
        )


def _not_sampled(exam: Examination, suite_regressed: bool) -> Iterator[str]:
    if aside := [name for name in exam.named("open") if suite_regressed or name in exam.set_aside]:
        yield (
            f"{counted(len(aside), 'other case')} did worse too, and stayed unsettled because the "
            f"run was red already: {listed(aside)}."
        )
    if names := sorted(exam.named("unconfirmed"), key=lambda name: -exam.findings[name].weight):
        yield (
            f"{counted(len(names), 'case')} did worse than the baseline but could not be sampled "
            f"further. Worth running again with more repeats: {listed(names)}."
        )
