"""What a run was judged against, and which cases came or went since."""

from collections.abc import Iterator

from nofluke.gate import causes
from nofluke.gate.messages.baseline import what_was_tested
from nofluke.gate.regression.findings import Examination
from nofluke.gate.regression.power import reach
from nofluke.gate.regression.recheck import recheck_of
from nofluke.gate.samples import same_definition
from nofluke.model.findings import BaselineReport
from nofluke.model.summary import Summary

_FEW_ENOUGH_TO_LIST = 5


def baseline_report(run: Summary, exam: Examination, *, suite_regressed: bool) -> BaselineReport:
    criteria = exam.criteria
    seen = reach(exam) if exam.cases and not criteria.policies.deterministic else None
    message, brief = what_was_tested(run, exam, seen)
    return BaselineReport(
        message,
        brief=brief,
        source=criteria.source,
        runs=criteria.runs,
        acceptances=criteria.acceptances,
        tested_trials=run.trials,
        suite_regressed=suite_regressed,
        detectable_rate=seen.rate if seen else None,
        detectable_drop=seen.drop if seen else None,
        blind=seen.blind if seen else (),
        unconfirmed=exam.named("unconfirmed"),
        deleted=() if run.partial else tuple(n for n in criteria.cases if n not in run.cases),
        redefined=tuple(
            name
            for name, case in criteria.cases.items()
            if name in run.cases
            and not same_definition(case.hash, run.cases[name].hash)
            and name not in criteria.expected
        ),
    )


def baseline_cautions(
    run: Summary, exam: Examination, report: BaselineReport
) -> Iterator[causes.Caution]:
    known = exam.criteria.cases
    if names := tuple(name for name in exam.criteria.inherited if name in exam.cases):
        whole_suite = len(names) == len(exam.cases) > _FEW_ENOUGH_TO_LIST
        yield causes.FellOnDefaultBranch(names, whole_suite, recheck_of(run, exam.criteria))
    if report.deleted:
        yield causes.Deleted(report.deleted, run.origin)
    if bad := tuple(n for n in report.deleted if known[n].quarantined or known[n].counts.failures):
        yield causes.DeletedWhileFailing(bad, run.origin)
    if report.redefined:
        yield causes.Redefined(report.redefined)
    released = tuple(
        name
        for name in run.active
        if name not in exam.cases and name in known and known[name].quarantined
    )
    if released:
        yield causes.LeftQuarantine(released)
