"""`nofluke label`: write a sample of a run's judged outputs, for a person to label blind."""

from pathlib import Path

from msgspec import Struct

from nofluke.analysis.calibration import in_proportion
from nofluke.formats.digest import digest
from nofluke.formats.text import shown
from nofluke.formats.writes import write_atomically
from nofluke.grading.checks.judge import verdict_in
from nofluke.grading.rubrics import Rubric, rubrics_in
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.trial import CaseEvidence, Trial
from nofluke.report.label_sheet import sheet_csv, sheet_page, sheet_row
from nofluke.sources.stored import planned_trials
from nofluke.store.index import find_run
from nofluke.store.lookup import CaseRecords

_SHUFFLED_TOGETHER = 10


class Sheet(Struct, frozen=True):
    """A sheet that was written, with `count` of the run's `judged` trials."""

    file: str
    run_id: str
    count: int
    judged: int


def write_sheet(run_name: str | None, count: int, out: Path) -> Sheet:
    if (suffix := out.suffix.lower()) not in (".csv", ".html"):
        fix = "End the name in .csv for a sheet, or in .html for a page."
        raise UsageError("is neither a CSV nor an HTML file", place=f"--out {out}", fix=fix)
    if suffix == ".csv" and out.exists():
        raise UsageError("exists, and may hold labels", place=shown(out), fix="Name a new file.")
    run, folder = stored = find_run(run_name)
    judged = [trial for trial in planned_trials(stored) if verdict_in(trial.checks)]
    if not judged:
        fix = "Name a run of a suite that has a `judge` check."
        raise UsageError("no trial has a judge's verdict", place=f"run {run.run_id}", fix=fix)
    records, rows = CaseRecords(folder), []
    for trial in _sample(run, judged, count):
        asked = records.evidence(trial.case)
        if trial.output is None or asked.input is None:
            raise UsageError(
                "it kept no inputs, being from an older nofluke or having set evidence = false",
                place=f"run {run.run_id}",
                fix="Run the suite again, with evidence on.",
            )
        rows.append(sheet_row(run, trial, asked.input, asked.reference, stored_rubrics(asked)))
    csv_name = out.with_suffix(".csv").name
    write_atomically(
        out, sheet_csv(rows) if suffix == ".csv" else sheet_page(rows, run.suite, csv_name)
    )
    return Sheet(shown(out), run.run_id, len(rows), len(judged))


def stored_rubrics(asked: CaseEvidence) -> list[Rubric]:
    """Expectations that were too long to store whole are text, which then stands for the rubric."""
    return (
        rubrics_in(asked.expect) if isinstance(asked.expect, dict) else [{"rubric": asked.expect}]
    )


def _sample(run: Summary, judged: list[Trial], count: int) -> list[Trial]:
    """The same run always gives the same sample, so that nobody can draw again for a better one."""

    def shuffled(trials: list[Trial], salt: str) -> list[Trial]:
        return sorted(trials, key=lambda trial: digest([salt, run.run_id, trial.request]))

    passed, failed = list[Trial](), list[Trial]()
    for trial in shuffled(judged, "draw"):
        (passed if (found := verdict_in(trial.checks)) and found.passed else failed).append(trial)
    chosen = in_proportion(passed, failed, count)
    # Their order would give the verdicts away. Shuffling in tens hides them, and still lets a
    # larger sheet begin with the rows of a smaller one.
    starts = range(0, len(chosen), _SHUFFLED_TOGETHER)
    return [t for at in starts for t in shuffled(chosen[at : at + _SHUFFLED_TOGETHER], "order")]
