"""Turn what the regression tests found into causes and cautions."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from nofluke.gate import causes
from nofluke.gate.causes import Cause, Caution
from nofluke.gate.messages.baseline import SHARD_NOT_TESTED
from nofluke.gate.regression.baseline_report import baseline_cautions, baseline_report
from nofluke.gate.regression.findings import Examination, examine
from nofluke.gate.regression.recheck import recheck_of
from nofluke.gate.samples import every_trial
from nofluke.model.criteria import Criteria, Hold
from nofluke.model.findings import BaselineReport, Regression
from nofluke.model.summary import Summary
from nofluke.stats.rates import mean


class RegressionResult(NamedTuple):
    """The last three are the cases that a base commit judged, that fell on it too, and that fail
    since they were redefined."""

    baseline: BaselineReport
    causes: tuple[Cause, ...] = ()
    cautions: tuple[Caution, ...] = ()
    regressions: tuple[Regression, ...] = ()
    unsettled: tuple[str, ...] = ()
    witnessed: frozenset[str] = frozenset()
    outside: tuple[str, ...] = ()
    redefined: tuple[str, ...] = ()


def find_regressions(run: Summary, criteria: Criteria) -> RegressionResult:
    if run.shard is not None:
        return RegressionResult(BaselineReport(SHARD_NOT_TESTED, criteria.source))
    # A stored run that is judged by another baseline has no live target to confirm with.
    tested = run.baseline.tested_trials if run.baseline else None
    exam = examine(run.cases, criteria, closed=tested == run.trials and not run.unsettled)
    named = exam.named("regressed", "held")
    regressions = sorted(
        (_regression(exam, name) for name in named), key=lambda r: r.rate - r.baseline_rate
    )
    # Named cases that account for the whole fall are not also a fall of the suite.
    suite_regressed = exam.suite_is_worse() and exam.suite_is_worse(without=named)
    report = baseline_report(run, exam, suite_regressed=suite_regressed)
    found = [
        *_case_causes(run, exam, regressions),
        *([_suite_cause(exam)] if suite_regressed else []),
        *_masked(exam),
        *([] if suite_regressed else _left_open(exam)),
    ]
    cautions = [*_not_sampled(exam, suite_regressed), *baseline_cautions(run, exam, report)]
    unsettled = exam.named("open", "masked")
    return RegressionResult(report, (*found,), (*cautions,), (*regressions,), unsettled)


def _regression(exam: Examination, name: str) -> Regression:
    case, hold = exam.cases[name], exam.criteria.holds.get(name)
    baseline, now = exam.baselines[name], every_trial(case)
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


def _case_causes(run: Summary, exam: Examination, regressions: list[Regression]) -> Iterator[Cause]:
    holds, recheck = exam.criteria.holds, recheck_of(run, exam.criteria)
    if fresh := [found for found in regressions if exam.findings[found.case].state == "regressed"]:
        names = tuple(found.case for found in fresh)
        yield causes.CasesFell(names, tuple(fresh), _way_out(exam), recheck)
    for where in get_args(causes.Where):
        if names := tuple(name for name in exam.named("held") if _where(holds[name]) == where):
            yield causes.NotRecovered(names, where, _way_out(exam), recheck)


def _where(hold: Hold) -> causes.Where:
    return "attempt" if hold.by_attempt else "default" if hold.asked else "branch"


def _way_out(exam: Examination) -> causes.WayOut:
    """`accept` changes only the project's own baseline."""
    return "baseline" if exam.criteria.source == "run" else "accept"


def _suite_cause(exam: Examination) -> Cause:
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
    earlier = not exam.suite_fell()
    return causes.SuiteFell(tuple(worse), before, now, len(rates), earlier, _way_out(exam))


def _masked(exam: Examination) -> Iterator[Cause]:
    if masked := exam.named("masked"):
        yield causes.ErrorsMaskCases(masked)
    errored = tuple(name for name, case in exam.cases.items() if case.errors)
    if errored and exam.errors_hide_a_fall() and not exam.suite_is_worse():
        yield causes.ErrorsMaskSuite(errored)


def _left_open(exam: Examination) -> Iterator[Cause]:
    if wanted := tuple(name for name in exam.named("open") if name not in exam.set_aside):
        yield causes.LeftUndecided(wanted)


def _not_sampled(exam: Examination, suite_regressed: bool) -> Iterator[Caution]:
    if aside := tuple(n for n in exam.named("open") if suite_regressed or n in exam.set_aside):
        yield causes.SetAside(aside)
    if names := sorted(exam.named("unconfirmed"), key=lambda name: -exam.findings[name].weight):
        yield causes.WorthAnotherRun(tuple(names))
