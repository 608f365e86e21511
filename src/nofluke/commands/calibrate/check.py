"""From a file of labels to its calibration. A stored verdict spares a call to the judge."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nofluke.analysis.calibration import (
    Calibration,
    JudgedRow,
    calibration_of,
    ranked,
    winner_of,
    worth_labelling,
)
from nofluke.commands.calibrate.judges import (
    Judge,
    job_for,
    judges_to_try,
    require_a_judge,
    verdicts_of,
)
from nofluke.commands.calibrate.outputs import (
    Corrected,
    SheetOutputs,
    TableOutputs,
    corrected_table,
    judged_row,
)
from nofluke.commands.regrade import todays_suite
from nofluke.commands.sweep_grid import one_suite
from nofluke.formats.clock import now
from nofluke.formats.text import shown
from nofluke.importers.labels import TRIAL_COLUMN, Labels, read_labels
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.store.judge_checks import JudgeCheck, record_check, rubric_digests
from nofluke.suite.fingerprint import judge_digest
from nofluke.suite.loader import Suite, load_suite

_FLATTERED = (
    "A winner that is chosen on these labels is flattered by them: it partly fits their accidents. "
    "Check it on fresh labels before you quote its figures."
)
_IF_RANDOM = "The corrected rate holds only if the labelled rows were picked at random."
_ASKED_AGAIN = (
    "The judge or a rubric has changed since the run, so today's judge graded these outputs. If a "
    "rubric now asks for something else, label again."
)


def calibrate(path: Path, tries: Sequence[str], where: Path, options: RunOptions) -> Calibration:
    """`where` is the suite for a team's own table."""
    labels = read_labels(path)
    if TRIAL_COLUMN in labels.columns:
        sheet = SheetOutputs(labels)
        suite = todays_suite(sheet.run, options)
        if tries:
            require_a_judge(suite)
            return _side_by_side(labels, sheet, judges_to_try(tries, suite), options)
        return _of_a_sheet(labels, sheet, suite, options)
    if "judge" in labels.columns and not tries:
        return _of_a_table(
            [judged_row(r, r.judge, r.reason or _lack(r.judge)) for r in labels.rows]
        )
    if "output" not in labels.columns:
        fix = "Add the outputs in a column `output`, or leave out --try."
        raise UsageError("has no outputs for other judges to grade", place=shown(path), fix=fix)
    require_a_judge(suite := load_suite(one_suite(where), options.overrides))
    judges = judges_to_try(tries, suite) if tries else [Judge("the judge", suite)]
    table = TableOutputs(labels, suite, needs_rubric=any(each.rubric is None for each in judges))
    if tries:
        return _side_by_side(labels, table, judges, options)
    found = _of_a_table(verdicts_of(job_for(judges[0], labels.rows, table), options))
    return found if table.has_own_rubrics else _recorded(found, suite)


def _lack(verdict: bool | None) -> str | None:
    return "its cell under `judge` is empty" if verdict is None else None


def _of_a_sheet(
    labels: Labels, sheet: SheetOutputs, suite: Suite, options: RunOptions
) -> Calibration:
    if suite.config.judge is None or sheet.was_judged_as(suite):
        found = calibration_of(sheet.stored_verdicts())
    else:
        rows = [row for row in labels.rows if row.label is not None]
        job = job_for(Judge("the judge", suite), rows, sheet)
        found = replace(calibration_of(verdicts_of(job, options)), notes=(_ASKED_AGAIN,))
    return _recorded(_with(replace(found, run_id=sheet.run.run_id), sheet.corrected()), suite)


def _of_a_table(rows: list[JudgedRow]) -> Calibration:
    found = _with(calibration_of(rows), corrected_table(rows))
    return replace(found, notes=(_IF_RANDOM,)) if found.corrected else found


def _with(found: Calibration, rates: Corrected | None) -> Calibration:
    return replace(found, judged_rate=rates.by_judge, corrected=rates.by_labels) if rates else found


def _side_by_side(
    labels: Labels, outputs: SheetOutputs | TableOutputs, judges: list[Judge], options: RunOptions
) -> Calibration:
    jobs = [job_for(judge, labels.rows, outputs) for judge in judges]
    verdicts = {job.judge.name: verdicts_of(job, options) for job in jobs}
    variants = ranked(verdicts)
    return replace(
        calibration_of(verdicts[variants[0].name]),
        variants=variants,
        winner=winner_of(variants),
        to_label=worth_labelling(verdicts),
        notes=(_FLATTERED,),
    )


def _recorded(found: Calibration, suite: Suite) -> Calibration:
    """Keep the result beside the suite, for the reports of its later runs."""
    if found.agreement is None or suite.config.judge is None:
        return found
    check = JudgeCheck(
        now().date(),
        found.labelled,
        found.agreement,
        found.passed_wrongly,
        found.failed_wrongly,
        not found.more_labels,
        judge_digest(suite),
        rubric_digests(*suite.cases.values()),
    )
    file = shown(record_check(suite, check))
    note = f"Wrote {file}. Commit it, and reports will say that the judge was checked."
    return replace(found, notes=(*found.notes, note))
