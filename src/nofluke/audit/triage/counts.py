"""Read a table of per-job counts: CSV, TSV, or a JSON list with the same names."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nofluke.audit.triage.tally import UNKNOWN_WORKFLOW, FailedRun, JobTally
from nofluke.formats.tables import column_name, read_table
from nofluke.formats.text import place
from nofluke.formats.values import parse_number
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest

CountRow = tuple[str, Mapping[str, Any]]

_ALIASES = {
    "job": "name",
    "job_name": "name",
    "passes": "successes",
    "runs": "attempts",
    "total": "attempts",
    "total_runs": "attempts",
    "recoveries": "rerun_recoveries",
}
_OPTIONAL = ("cancelled", "skipped", "neutral", "latest_failed_runs")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,. '\u00a0\u202f])\d{3}(?:\1\d{3})*")


def table_rows(path: Path) -> list[CountRow]:
    table = read_table(path, ["failures"])
    rows: list[CountRow] = [(place(path, row.line), row.cells) for row in table.rows]
    raise_problems(table.problems)
    if not rows:
        raise UsageError("the table has no rows", place=place(path), fix="Add one for each job.")
    return rows


def read_counts(rows: Iterable[CountRow]) -> list[JobTally]:
    tallies: dict[tuple[str, str], JobTally] = {}
    problems: dict[str, Problem] = {}
    for where, row in rows:
        cells = {_ALIASES.get(column_name(key), column_name(key)): row[key] for key in row}
        try:
            tally = _tally(cells)
            if tallies.setdefault((tally.workflow, tally.name), tally) is not tally:
                raise ValueError(f'"{tally.name}" stands twice\nKeep one row for each job.')
        except ValueError as error:
            cause, _, fix = str(error).rpartition("\n")
            problems.setdefault(cause, Problem(cause, where, fix))
    raise_problems(list(problems.values()))
    return list(tallies.values())


def _tally(cells: Mapping[str, Any]) -> JobTally:
    name = str(cells.get("name") or "").strip()
    if not name:
        raise ValueError('the job has no name\nGive it in a column "name" or "job".')
    failures = _required(cells, "failures")
    successes = _successes(cells, failures)
    # With no word on recoveries, a flaky job could be called broken.
    recoveries = _required(cells, "rerun_recoveries")
    if recoveries > min(failures, successes):
        raise ValueError(
            f'"{name}" has more recoveries than failures or successes\n'
            "A recovery is a success that followed a failure. Correct the counts."
        )
    run_id = _count(cells, "run_id")
    cancelled, skipped, neutral, latest = (_count(cells, column) for column in _OPTIONAL)
    if (latest or 0) > failures:
        raise ValueError(f'"{name}" has more latest_failed_runs than failures\nCorrect the counts.')
    return JobTally(
        workflow=str(cells.get("workflow") or "").strip() or UNKNOWN_WORKFLOW,
        name=name,
        successes=successes,
        failures=failures,
        rerun_recoveries=recoveries,
        recovered_failures=_count(cells, "recovered_failures") or recoveries,
        cancelled=cancelled,
        skipped=skipped,
        neutral=neutral,
        latest_failed_runs=latest,
        failed_runs=(FailedRun(run_id),) if run_id else (),
    )


def _successes(cells: Mapping[str, Any], failures: int) -> int:
    if "successes" in cells or "attempts" not in cells:
        return _required(cells, "successes")
    attempts = _required(cells, "attempts")
    if attempts < failures:
        raise ValueError(f"{failures} failures in {attempts} attempts\nCorrect the counts.")
    return attempts - failures


def _required(cells: Mapping[str, Any], column: str) -> int:
    if column not in cells:
        near = [key for key in cells if suggest(key, [column]).startswith("Did")]
        fix = f'Rename "{near[0]}".' if near else "Add it, with 0 where there were none."
        raise ValueError(f'the column "{column}" is missing\n{fix}')
    count = _count(cells, column)
    if count is None:
        raise ValueError(f'"{column}" is empty\nWrite 0 where there were none.')
    return count


def _count(cells: Mapping[str, Any], column: str) -> int | None:
    text = "" if cells.get(column) is None else str(cells[column]).strip()
    if not text:
        return None
    fix = "Write a whole number, 0 or more, in plain digits."
    if grouped := _THOUSANDS.fullmatch(text):
        if text[-4:] in (".000", ",000") and text.count(grouped[1]) == 1:
            raise ValueError(f'{column}: "{text}" could be {text[:-4]} or {text[:-4]}000\n{fix}')
        text = text.replace(grouped[1], "")
    try:
        number = parse_number(text)
    except ValueError:
        number = -1
    # A spreadsheet that shows a run id as 1.76E+10 has lost its digits.
    is_rounded = column == "run_id" and "e" in text.lower()
    if number < 0 or number % 1 or text.endswith("%") or is_rounded:
        raise ValueError(f'{column}: "{text}" is not a whole number\n{fix}')
    return int(number)
