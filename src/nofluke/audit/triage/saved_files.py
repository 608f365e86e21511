"""Read the files for an offline audit.

They are saved replies of the REST API or of `gh`, or a table of counts for each job in CSV, TSV or
JSON.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from nofluke.audit.triage.history import (
    ActionsHistory,
    ActionsJob,
    ActionsRun,
    attempt_of,
    read_job,
    read_run,
    required,
    run_of_job,
)
from nofluke.audit.triage.scope import ALL_BRANCHES, AuditScope
from nofluke.audit.triage.tally import UNKNOWN_WORKFLOW, FailedRun, JobTally
from nofluke.formats.json_files import parse_json, skip_separators
from nofluke.formats.tables import Table, column_name
from nofluke.formats.text import place, read_text, shown
from nofluke.formats.values import parse_number
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.model.words import counted, listed

_RUN_LISTS = ("workflow_runs", "runs")
_SAVE = (
    "Save `gh run view ID --json attempt,databaseId,headSha,jobs,workflowName`, replies of the "
    "Actions REST API, or a table with name, successes, failures and rerun_recoveries."
)

_CountRow = tuple[str, Mapping[str, Any]]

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


def read_saved(
    paths: Sequence[Path], scope: AuditScope
) -> tuple[AuditScope, ActionsHistory | list[JobTally]]:
    """Read the files. Also returns the scope, with the repository that they name."""
    saved = _SavedReplies()
    for path in _files(paths):
        text = read_text(path)
        if path.suffix.lower() in (".json", ".jsonl") or text.lstrip()[:1] in ("{", "["):
            for where, value in _json_values(text, path):
                try:
                    saved.add(value, where)
                except ValueError as error:
                    raise UsageError(str(error), place=where, fix=_SAVE) from None
        else:
            saved.counts += _table_rows(path)
    if saved.counts and saved.runs:
        raise UsageError(
            "the files hold both runs and counts, so a job could be counted twice",
            fix="Audit them apart.",
        )
    scope = replace(scope, branch=scope.branch or ALL_BRANCHES)
    if saved.counts:
        return scope, _read_counts(saved.counts)
    return _select(saved.whole_runs(), scope)


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        found = sorted([*path.rglob("*.json"), *path.rglob("*.jsonl")]) if path.is_dir() else [path]
        if not found:
            raise UsageError("holds no .json file", place=shown(path), fix=_SAVE)
        yield from found


def _json_values(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each JSON value with its place. `gh api --paginate` writes several in a row."""
    start = skip_separators(text, 0)
    line = text.count("\n", 0, start) + 1
    while True:
        try:
            _, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            end = len(text)
        yield place(path, line), parse_json(text[start:end], path, line)
        following = skip_separators(text, end)
        if following == len(text):
            return
        start, line = following, line + text.count("\n", start, following)


@dataclass
class _SavedReplies:
    """What the files hold so far. `listings` has every saved list of each run's jobs."""

    runs: dict[int, ActionsRun] = field(default_factory=dict)
    listings: dict[int, list[list[ActionsJob]]] = field(default_factory=lambda: defaultdict(list))
    counts: list[_CountRow] = field(default_factory=list)

    def add(self, value: Any, where: str, repository: str | None = None) -> None:
        if isinstance(value, list):
            for item in value:
                self.add(item, where, repository)
        elif not isinstance(value, dict):
            raise ValueError("holds neither runs, jobs nor counts")
        elif "failures" in value:
            self.counts.append((where, value))
        elif value.get("gaps"):
            raise ValueError("is the report of an incomplete audit, whose counts may be short")
        elif key := next((key for key in _RUN_LISTS if isinstance(value.get(key), list)), None):
            named = value.get("repo") if isinstance(value.get("repo"), str) else None
            self.add(value[key], where, named)
        elif "jobs" in value:
            self._add_listing(value, where, repository)
        elif "run_id" in value or "steps" in value:
            self._add_listing({"jobs": [value]}, where, repository)
        elif "conclusion" in value or "status" in value:
            self._add_run(read_run(value), repository)
        else:
            raise ValueError("holds neither runs, jobs nor counts")

    def _add_listing(self, value: dict[str, Any], where: str, repository: str | None) -> None:
        rows = required(value, list, "jobs")
        if any(isinstance(row, dict) and "failures" in row for row in rows):
            self.add(rows, where)
            return
        # A list that does not name its attempt gets 0, until `_numbered` works it out.
        attempt = attempt_of(value) or 0
        by_run: dict[int, list[ActionsJob]] = {}
        if "id" in value or "databaseId" in value:
            run = self._add_run(read_run(value), repository)
            by_run[run.id] = [read_job(row, attempt) for row in rows]
        else:
            for row in rows:
                run = run_of_job(row)
                self._add_run(_merged(read_run(value | {"id": run.id}), run), repository)
                by_run.setdefault(run.id, []).append(read_job(row, attempt))
        for run_id, jobs in by_run.items():
            self.listings[run_id].append(jobs)

    def _add_run(self, run: ActionsRun, repository: str | None) -> ActionsRun:
        run = replace(run, repository=run.repository or repository)
        self.runs[run.id] = _merged(self.runs.get(run.id, run), run)
        return run

    def whole_runs(self) -> list[ActionsRun]:
        return [
            replace(run, jobs=_numbered(self.listings[run.id])) if run.id in self.listings else run
            for run in self.runs.values()
        ]


def _merged(one: ActionsRun, other: ActionsRun) -> ActionsRun:
    """Merge two records of one run. If they disagree, the later attempt wins."""
    early, late = sorted((one, other), key=lambda run: (run.attempt, run.conclusion is not None))
    known = {key: value for key, value in asdict(late).items() if value is not None}
    times = [run.created for run in (one, other) if run.created]
    known |= {"created": min(times, default=None), "from_fork": one.from_fork or other.from_fork}
    return replace(early, **known)


def _numbered(listings: list[list[ActionsJob]]) -> tuple[ActionsJob, ...]:
    """Join a run's lists of jobs, and number the attempts of lists that name none.

    Those are taken in order of time, and a job's name that comes again starts the next attempt.
    """
    jobs: dict[tuple[object, ...], ActionsJob] = {}
    attempt, names = 1, set[str]()
    for listing in sorted(listings, key=_end_of):
        unseen = [job for job in listing if _identity(job) not in jobs]
        if any(job.attempt == 0 and job.name in names for job in unseen):
            attempt += 1
        names.update(job.name for job in unseen)
        jobs |= {_identity(job): replace(job, attempt=job.attempt or attempt) for job in unseen}
    return tuple(jobs.values())


def _identity(job: ActionsJob) -> tuple[object, ...]:
    return job.id, job.name, job.attempt, job.started, job.conclusion


def _end_of(listing: list[ActionsJob]) -> float:
    return max((job.completed.timestamp() for job in listing if job.completed), default=0)


def _select(runs: list[ActionsRun], scope: AuditScope) -> tuple[AuditScope, ActionsHistory]:
    """Keep the runs in scope. The window ends at the newest run, so the audit is repeatable."""
    scope = replace(scope, repository=_repository(runs, scope.repository))
    name = (scope.repository or "").lower()
    kept = [run for run in runs if (run.repository or name).lower() == name]
    kept = [run for run in kept if run.is_on(scope.named_branch)]
    notes = []
    if newest := max((run.created for run in kept if run.created), default=None):
        since = newest - timedelta(days=scope.window_days)
        kept = [run for run in kept if (run.created or newest) >= since]
        notes.append(f"The window ends at the newest saved run, on {newest:%Y-%m-%d}.")
    if len(kept) < len(runs):
        outside = counted(len(runs) - len(kept), "saved run")
        notes.append(f"Left out as outside the repository, branch or window: {outside}.")
    return scope, ActionsHistory(kept, list(_gaps(kept)), notes)


def _repository(runs: list[ActionsRun], asked: str | None) -> str | None:
    named = {run.repository.lower(): run.repository for run in runs if run.repository}
    if (asked and named and asked.lower() not in named) or (not asked and len(named) > 1):
        raise UsageError(
            f"the saved runs are of {listed(sorted(named.values()))}",
            fix="Name one of them: nofluke triage OWNER/REPO --from ...",
        )
    return asked or next(iter(named.values()), None)


def _gaps(runs: list[ActionsRun]) -> Iterator[str]:
    if jobless := sum(run.jobs is None for run in runs):
        yield f"No jobs were saved for {jobless:,} of {counted(len(runs), 'run')}."
    partial = [
        str(run.id)
        for run in runs
        if run.jobs and set(range(1, run.attempt + 1)) - {job.attempt for job in run.jobs}
    ]
    if partial:
        yield (
            f"Not every attempt was saved for {counted(len(partial), 'run')} ({listed(partial)}), "
            "so failures and recoveries may be missing."
        )


def _table_rows(path: Path) -> list[_CountRow]:
    table = Table(path, ["failures"])
    rows: list[_CountRow] = [(place(path, row.line), row.cells) for row in table.rows()]
    raise_problems(table.problems)
    if not rows:
        raise UsageError("the table has no rows", place=place(path), fix="Add one for each job.")
    return rows


def _read_counts(rows: Iterable[_CountRow]) -> list[JobTally]:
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
    """Read one row of counts. Raises ValueError with the cause and the fix on two lines."""
    name = str(cells.get("name") or "").strip()
    if not name:
        raise ValueError('the job has no name\nGive it in a column "name" or "job".')
    failures = _required(cells, "failures")
    successes = _successes(cells, failures)
    # Recoveries are required, since without them a flaky job could be called broken.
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
