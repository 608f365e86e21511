"""From a file of labels to its calibration. A stored verdict spares a call to the judge."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nofluke.analysis.calibration import (
    Calibration,
    JudgedRow,
    agreement_in,
    calibration_of,
    side_by_side,
    with_corrected_rate,
)
from nofluke.commands.calibrate.judges import Panel, judges_to_try
from nofluke.commands.calibrate.outputs import SheetOutputs, TableOutputs, judged_row
from nofluke.commands.regrade import todays_suite
from nofluke.commands.sweep_grid import one_suite
from nofluke.formats.clock import now
from nofluke.formats.text import shown
from nofluke.importers.labels import TRIAL_COLUMN, LabelRow, Labels, read_labels
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.stats.agreement import Split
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
        return _of_a_sheet(labels, tries, options)
    if "judge" in labels.columns and not tries:
        return _of_a_table([judged_row(row, row.judge, _reason(row)) for row in labels.rows])
    if "output" not in labels.columns:
        fix = "Add the outputs in a column `output`, or leave out --try."
        raise UsageError("has no outputs for other judges to grade", place=shown(path), fix=fix)
    suite, panel = load_suite(one_suite(where), options.overrides), Panel(options)
    judges = judges_to_try(tries, suite)
    table = TableOutputs(labels, suite, needs_rubric=any(each.rubric is None for each in judges))
    verdicts = panel.verdicts(judges, labels.rows, table)
    if tries:
        return panel.with_cost(replace(side_by_side(verdicts), notes=(_FLATTERED,)))
    found = panel.with_cost(_of_a_table(*verdicts.values()))
    return found if table.has_own_rubrics else _recorded(found, suite)


def _reason(row: LabelRow) -> str | None:
    return row.reason or ("its cell under `judge` is empty" if row.judge is None else None)


def _of_a_sheet(labels: Labels, tries: Sequence[str], options: RunOptions) -> Calibration:
    sheet, panel = SheetOutputs(labels), Panel(options)
    suite = todays_suite(sheet.run, options)
    if tries:
        verdicts = panel.verdicts(judges_to_try(tries, suite), labels.rows, sheet)
        return panel.with_cost(replace(side_by_side(verdicts), notes=(_FLATTERED,)))
    if suite.config.judge is None or sheet.was_judged_as(suite):
        found = calibration_of(sheet.stored_verdicts())
    else:
        labelled = [row for row in labels.rows if row.label is not None]
        verdicts = panel.verdicts(judges_to_try((), suite), labelled, sheet)
        found = panel.with_cost(replace(calibration_of(*verdicts.values()), notes=(_ASKED_AGAIN,)))
    return _recorded(sheet.with_corrected_rate(replace(found, run_id=sheet.run.run_id)), suite)


def _of_a_table(rows: list[JudgedRow]) -> Calibration:
    """The rows' pass rate is corrected if some have a verdict and no label."""
    found, verdicts = calibration_of(rows), Counter(row.passed for row in rows)
    judged = Split(verdicts[True], verdicts[False])
    if not 0 < found.labelled < judged.total:
        return found
    found = replace(found, notes=(_IF_RANDOM,))
    return with_corrected_rate(found, judged, agreement_in(rows), Split())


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
