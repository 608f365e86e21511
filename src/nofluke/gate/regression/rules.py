"""Turn what the regression tests found into causes and cautions."""

from collections.abc import Iterator
from typing import NamedTuple

from nofluke.gate import causes
from nofluke.gate.causes import Cause, Caution
from nofluke.gate.messages.baseline import SHARD_NOT_TESTED
from nofluke.gate.regression.baseline_report import baseline_cautions, baseline_report
from nofluke.gate.regression.findings import Examination, examine
from nofluke.gate.samples import errors_as_failures, every_trial
from nofluke.model.criteria import Criteria
from nofluke.model.findings import BaselineReport, Regression
from nofluke.model.summary import Summary
from nofluke.stats.rates import mean


class RegressionResult(NamedTuple):
    baseline: BaselineReport
    causes: tuple[Cause, ...] = ()
    cautions: tuple[Caution, ...] = ()
    regressions: tuple[Regression, ...] = ()
    unsettled: tuple[str, ...] = ()


def find_regressions(run: Summary, criteria: Criteria) -> RegressionResult:
    if run.shard is not None:
        return RegressionResult(BaselineReport(SHARD_NOT_TESTED, criteria.source))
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
    found = [
        *_case_causes(exam, regressions),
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


def _case_causes(exam: Examination, regressions: list[Regression]) -> Iterator[Cause]:
    holds = exam.criteria.holds
    if fresh := [found for found in regressions if exam.findings[found.case].state == "regressed"]:
        names = tuple(found.case for found in fresh)
        yield causes.CasesFell(names, tuple(fresh), _way_out(exam, names))
    for by_attempt in (True, False):
        if names := tuple(n for n in exam.named("held") if holds[n].by_attempt == by_attempt):
            yield causes.NotRecovered(names, by_attempt, _way_out(exam, names))


def _way_out(exam: Examination, names: tuple[str, ...] = ()) -> causes.WayOut:
    """With no `names` it is about the suite. `accept` changes only the project's own baseline."""
    if exam.criteria.source == "run":
        return "baseline"
    return "against" if exam.paired and not exam.criteria.holds.keys() & names else "accept"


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
    if errored and exam.suite_fell(errors_as_failures) and not exam.suite_is_worse():
        yield causes.ErrorsMaskSuite(errored)


def _left_open(exam: Examination) -> Iterator[Cause]:
    if wanted := tuple(name for name in exam.named("open") if name not in exam.set_aside):
        yield causes.LeftUndecided(wanted)


def _not_sampled(exam: Examination, suite_regressed: bool) -> Iterator[Caution]:
    if aside := tuple(n for n in exam.named("open") if suite_regressed or n in exam.set_aside):
        yield causes.SetAside(aside)
    if names := sorted(exam.named("unconfirmed"), key=lambda name: -exam.findings[name].weight):
        yield causes.WorthAnotherRun(tuple(names))
