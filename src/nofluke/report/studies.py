"""Gather one case's evidence, from its own run and from the run that is set beside it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from nofluke.analysis.case_study import CaseStudy, OtherRun, counted_trials, without_base
from nofluke.gate.baseline.eligible import came_before
from nofluke.gate.samples import same_definition
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.store.evidence import keeps_evidence
from nofluke.store.one_case import CaseRecords

EARLIER_RUNS_SEARCHED = 10


class OpenRun(NamedTuple):
    summary: Summary
    records: CaseRecords


def study_of(
    case: str, run: OpenRun, compared: OpenRun | None, earlier: Iterable[OpenRun]
) -> CaseStudy:
    """A case that only failed borrows a right answer from `earlier`, which is newest first."""
    study = CaseStudy(
        run.summary, run.records.evidence(case), counted_trials(run.records.trials(case))
    )
    if compared and case in compared.summary.cases:
        other = OtherRun(compared.summary, counted_trials(compared.records.trials(case)))
        return replace(study, other=other)
    outcomes = {trial.outcome for trial in study.trials}
    is_in_need = "fail" in outcomes and "pass" not in outcomes and keeps_evidence(run.summary)
    for past, records in earlier if is_in_need else ():
        then, now = past.cases.get(case), run.summary.cases[case]
        is_alike = then and then.passes and same_definition(then.hash, now.hash)
        if is_alike and came_before(past, run.summary):
            with suppress(UsageError):
                trials = without_base(counted_trials(records.trials(case)))
                if any(trial.outcome == "pass" and trial.output for trial in trials):
                    return replace(study, other=OtherRun(past, trials, is_asked_for=False))
    return study
