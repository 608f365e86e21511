"""Say what a run was judged against, how much it could see, and what left the suite."""

from collections.abc import Iterator, Sequence

from nofluke.gate.regression.findings import Examination
from nofluke.gate.regression.power import Reach, reach
from nofluke.gate.samples import same_definition
from nofluke.model.criteria import Criteria
from nofluke.model.findings import BaselineReport
from nofluke.model.summary import Summary
from nofluke.model.words import counted, listed, percent

THIN_UNDER = 30
_MOST_LISTED = 20


def baseline_report(run: Summary, exam: Examination, *, suite_regressed: bool) -> BaselineReport:
    criteria = exam.criteria
    seen = reach(exam) if exam.cases and not criteria.policies.deterministic else None
    return BaselineReport(
        " ".join(_sentences(run, exam, seen)),
        source="against" if exam.paired else criteria.source,
        runs=0 if exam.paired else criteria.runs,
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


def _sentences(run: Summary, exam: Examination, seen: Reach | None) -> Iterator[str]:
    criteria = exam.criteria
    if not exam.cases:
        yield "There is no baseline, so no regression could have been detected."
        if exam.paired:
            yield "The old version passed no trial."
        elif run.origin == "run":
            yield "`nofluke accept` records one, and --against GIT_REF needs none."
        else:
            yield "`nofluke accept` records one."
        return
    stored = criteria.description or "earlier runs"
    yield f"Judged against {f'commit {run.against[:8]}' if run.against else stored}."
    if without := exam.active - len(exam.cases):
        yield f"There is no baseline for {counted(without, 'case')} of {exam.active:,}."
    if seen is None:
        yield "Any case that passed there and fails now is a regression."
        return
    yield from _reach_sentences(run, seen, exam)
    if not exam.paired and criteria.runs < 2:
        yield "A baseline of one run cannot show day-to-day drift."


def _reach_sentences(run: Summary, seen: Reach, exam: Examination) -> Iterator[str]:
    caught = []
    if seen.typical and seen.rate is not None:
        usual = percent(1 - seen.typical.failure_rate)
        caught.append(f"one typical case falling from {usual} to about {percent(seen.rate)}")
    if seen.drop is not None:
        caught.append(f"every case losing about {seen.drop * 100:.1f} points")
    if caught:
        yield f"Four times in five, this run would catch {', or '.join(caught)}."
    else:
        yield "There are too few trials to catch a drop reliably."
    if seen.typical and not seen.sampled:
        yield "No further trials could be taken, so only the planned ones were tested."
    if seen.typical and seen.typical.trials < THIN_UNDER and not exam.paired:
        or_else = ", or use --against GIT_REF" if run.origin == "run" else ""
        yield (
            f"The baseline is thin ({counted(seen.typical.trials, 'trial')} a case): deepen it to "
            f"{THIN_UNDER} or more{or_else}."
        )
    if seen.blind:
        yield f"{counted(len(seen.blind), 'case')} could not be named even at 0%."
    if failing := seen.mostly_failing:
        yield (
            f"{counted(len(failing), 'case')} mostly failed already, with little room to fall: "
            f"{listed(failing, 3)}."
        )


def baseline_warnings(run: Summary, exam: Examination, report: BaselineReport) -> Iterator[str]:
    criteria = exam.criteria
    if not exam.paired:
        yield from _inherited(exam)
    elif exam.active and not any(case.reference.passes for case in run.active.values()):
        yield "The old version passed no trial, so nothing could be worse. Check that it can run."
    yield from _deleted(run, report.deleted, criteria)
    if report.redefined:
        yield (
            f"The definition of {counted(len(report.redefined), 'case')} changed since the "
            f"baseline, whose counts no longer apply: {_each(report.redefined, 'redefined')}."
        )
    released = [
        name
        for name in run.active
        if name not in exam.cases and name in criteria.cases and criteria.cases[name].quarantined
    ]
    if released:
        yield (
            f"{counted(len(released), 'case')} left quarantine, and trials taken there are no "
            f"baseline: {listed(released)}."
        )


def _inherited(exam: Examination) -> Iterator[str]:
    names = [name for name in exam.criteria.inherited if name in exam.cases]
    if names:
        what = "The suite" if len(names) == len(exam.cases) > 5 else listed(names)
        yield (
            f"{what} already fell on the default branch. This run is not blamed for that, and is "
            "judged against that branch's runs since the drop."
        )


def _each(names: Sequence[str], key: str) -> str:
    rest = f" (see baseline.{key} in summary.json)" if len(names) > _MOST_LISTED else ""
    return listed(names, _MOST_LISTED) + rest


def _deleted(run: Summary, deleted: tuple[str, ...], criteria: Criteria) -> Iterator[str]:
    if deleted:
        # Only a suite's own file shows which it was: other runners leave a skipped test out.
        how = "deleted" if run.origin == "run" else "deleted or skipped"
        lost = " Check that every report arrived." if run.origin in ("import", "exec") else ""
        yield (
            f"{counted(len(deleted), 'case')} {how} since the baseline: "
            f"{_each(deleted, 'deleted')}.{lost}"
        )
    cases = criteria.cases
    if bad := [name for name in deleted if cases[name].quarantined or cases[name].counts.failures]:
        how = "Deleting" if run.origin == "run" else "Deleting or skipping"
        yield (
            f"{how} a case that was failing or quarantined raises the pass rate and fixes "
            f"nothing: {_each(bad, 'deleted')}."
        )
