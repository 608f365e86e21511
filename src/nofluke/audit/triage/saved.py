"""Read saved replies of the REST API or of `gh`, or a table of counts, for an offline audit."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from nofluke.audit.triage import replies
from nofluke.audit.triage.counts import CountRow, read_counts, table_rows
from nofluke.audit.triage.history import History, Job, Run
from nofluke.audit.triage.request import ALL_BRANCHES
from nofluke.audit.triage.scope import Scope
from nofluke.audit.triage.tally import JobTally
from nofluke.formats.json_files import parse_json, skip_separators
from nofluke.formats.text import place, read_text, shown
from nofluke.model.errors import UsageError
from nofluke.model.words import counted, listed

_RUN_LISTS = ("workflow_runs", "runs")
_SAVE = (
    "Save `gh run view ID --json attempt,databaseId,headSha,jobs,workflowName`, replies of the "
    "Actions REST API, or a table with name, successes, failures and rerun_recoveries."
)


def read_saved(paths: Sequence[Path], scope: Scope) -> tuple[Scope, History | list[JobTally]]:
    """The scope comes back with the repository that the files name."""
    saved = _Saved()
    for path in _files(paths):
        text = read_text(path)
        if path.suffix.lower() in (".json", ".jsonl") or text.lstrip()[:1] in ("{", "["):
            for where, value in _json_values(text, path):
                try:
                    saved.add(value, where)
                except ValueError as error:
                    raise UsageError(str(error), place=where, fix=_SAVE) from None
        else:
            saved.counts += table_rows(path)
    if saved.counts and saved.runs:
        raise UsageError(
            "the files hold both runs and counts, so a job could be counted twice",
            fix="Audit them apart.",
        )
    scope = replace(scope, branch=scope.branch or ALL_BRANCHES)
    if saved.counts:
        return scope, read_counts(saved.counts)
    return _select(saved.whole_runs(), scope)


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        found = sorted([*path.rglob("*.json"), *path.rglob("*.jsonl")]) if path.is_dir() else [path]
        if not found:
            raise UsageError("holds no .json file", place=shown(path), fix=_SAVE)
        yield from found


def _json_values(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """`gh api --paginate` writes one value after another."""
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
class _Saved:
    """`listings` holds, for each run, every saved list of its jobs."""

    runs: dict[int, Run] = field(default_factory=dict)
    listings: dict[int, list[list[Job]]] = field(default_factory=lambda: defaultdict(list))
    counts: list[CountRow] = field(default_factory=list)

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
            self.add(replies.rows_of(value, key), where, named)
        elif "jobs" in value:
            self._add_listing(value, where, repository)
        elif "run_id" in value or "steps" in value:
            self._add_listing({"jobs": [value]}, where, repository)
        elif "conclusion" in value or "status" in value:
            self._add_run(replies.read_run(value), repository)
        else:
            raise ValueError("holds neither runs, jobs nor counts")

    def _add_listing(self, value: dict[str, Any], where: str, repository: str | None) -> None:
        rows = replies.rows_of(value, "jobs")
        if any(isinstance(row, dict) and "failures" in row for row in rows):
            self.add(rows, where)
            return
        # Attempt 0 stands for a list that does not say, until `_numbered` gives it one.
        attempt = replies.attempt_of(value) or 0
        by_run: dict[int, list[Job]] = {}
        if "id" in value or "databaseId" in value:
            run = self._add_run(replies.read_run(value), repository)
            by_run[run.id] = [replies.read_job(row, attempt) for row in rows]
        else:
            for row in rows:
                run = replies.run_of_job(row)
                self._add_run(_merged(replies.read_run(value | {"id": run.id}), run), repository)
                by_run.setdefault(run.id, []).append(replies.read_job(row, attempt))
        for run_id, jobs in by_run.items():
            self.listings[run_id].append(jobs)

    def _add_run(self, run: Run, repository: str | None) -> Run:
        run = replace(run, repository=run.repository or repository)
        self.runs[run.id] = _merged(self.runs.get(run.id, run), run)
        return run

    def whole_runs(self) -> list[Run]:
        return [
            replace(run, jobs=_numbered(self.listings[run.id])) if run.id in self.listings else run
            for run in self.runs.values()
        ]


def _merged(one: Run, other: Run) -> Run:
    """What two records of a run say together. The later attempt has the last word."""
    early, late = sorted((one, other), key=lambda run: (run.attempt, run.conclusion is not None))
    known = {key: value for key, value in asdict(late).items() if value is not None}
    times = [run.created for run in (one, other) if run.created]
    known |= {"created": min(times, default=None), "from_fork": one.from_fork or other.from_fork}
    return replace(early, **known)


def _numbered(listings: list[list[Job]]) -> tuple[Job, ...]:
    """Lists with no attempt number are put in order of time. A name seen again starts the next."""
    jobs: dict[tuple[object, ...], Job] = {}
    attempt, names = 1, set[str]()
    for listing in sorted(listings, key=_end_of):
        unseen = [job for job in listing if _identity(job) not in jobs]
        if any(job.attempt == 0 and job.name in names for job in unseen):
            attempt += 1
        names.update(job.name for job in unseen)
        jobs |= {_identity(job): replace(job, attempt=job.attempt or attempt) for job in unseen}
    return tuple(jobs.values())


def _identity(job: Job) -> tuple[object, ...]:
    return job.id, job.name, job.attempt, job.started, job.conclusion


def _end_of(listing: list[Job]) -> float:
    return max((job.completed.timestamp() for job in listing if job.completed), default=0)


def _select(runs: list[Run], scope: Scope) -> tuple[Scope, History]:
    """The window ends at the newest saved run, so the same files always give the same audit."""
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
    return scope, History(kept, list(_gaps(kept)), notes)


def _repository(runs: list[Run], asked: str | None) -> str | None:
    named = {run.repository.lower(): run.repository for run in runs if run.repository}
    if (asked and named and asked.lower() not in named) or (not asked and len(named) > 1):
        raise UsageError(
            f"the saved runs are of {listed(sorted(named.values()))}",
            fix="Name one of them: nofluke triage OWNER/REPO --from ...",
        )
    return asked or next(iter(named.values()), None)


def _gaps(runs: list[Run]) -> Iterator[str]:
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
