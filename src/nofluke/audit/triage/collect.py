"""Fetch every attempt of every run in a window. What cannot be fetched is reported as a gap."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from nofluke.audit.triage.history import (
    ActionsHistory,
    ActionsJob,
    ActionsRun,
    read_job,
    read_run,
    required,
)
from nofluke.audit.triage.scope import AuditScope
from nofluke.formats.digest import short_digest
from nofluke.formats.writes import writing
from nofluke.hosts.rest import Clock, Endpoint, NotFetched, RateLimited, RestClient, connect
from nofluke.model.errors import UsageError
from nofluke.model.words import counted
from nofluke.store.journal import intact_lines

_RESULT_CAP = 1000
_WORKERS = 6
_FAILURES_IN_A_ROW = 12
_RETENTION_DAYS = 90
_SECOND = timedelta(seconds=1)
_ACCESS = "Set GH_TOKEN to a token that can read the repository's Actions, or run `gh auth login`."


@dataclass(frozen=True)
class ProgressCallbacks:
    """`progress` is given the runs done and the total."""

    progress: Callable[[int, int], None] = lambda done, total: None
    say: Callable[[str], None] = lambda message: None


async def collect(
    scope: AuditScope,
    endpoint: Endpoint,
    cache_folder: Path,
    clock: Clock,
    callbacks: ProgressCallbacks,
) -> tuple[AuditScope, ActionsHistory]:
    """Fetch the history. Also returns the scope, with the default branch's name filled in."""
    assert scope.repository is not None
    until = datetime.fromtimestamp(int(clock.now()), UTC)
    cache = _JobCache(cache_folder, str(endpoint.url), scope.repository)
    async with connect(endpoint, clock, callbacks.say) as client:
        collector = _Collector(client, f"repos/{scope.repository}", cache, callbacks)
        try:
            if scope.branch is None:
                about = await client.get(collector.root)
                scope = replace(scope, branch=required(about, str, "default_branch"))
            collector.branch = scope.named_branch
            await collector.list_runs(until - timedelta(days=scope.window_days), until)
        except (NotFetched, ValueError) as error:
            if not collector.runs and not isinstance(error, RateLimited):
                raise _cannot_start(error, scope, endpoint) from None
            collector.gaps.append(f"The list of runs is incomplete: {error}.")
        await collector.add_jobs()
    notes = []
    if scope.window_days > _RETENTION_DAYS:
        notes.append(f"GitHub may have deleted runs that are over {_RETENTION_DAYS} days old.")
    return scope, ActionsHistory(list(collector.runs.values()), collector.gaps, notes)


@contextmanager
def progress_bar() -> Iterator[ProgressCallbacks]:
    """Callbacks that draw a bar on stderr, if that is a terminal."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Fetching runs", total=None)
        yield ProgressCallbacks(
            progress=lambda done, total: bar.update(task, completed=done, total=total),
            say=lambda message: console.print(Text(message)),
        )


@dataclass
class _Collector:
    client: RestClient
    root: str
    cache: "_JobCache"
    callbacks: ProgressCallbacks
    branch: str | None = None
    runs: dict[int, ActionsRun] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)

    async def list_runs(self, since: datetime, until: datetime) -> None:
        """List the runs, halving the window until each part is under GitHub's cap on results."""
        if await self._list_window(since, until):
            return
        if since == until:
            self.gaps.append(f"GitHub lists only {_RESULT_CAP:,} of the runs of {_stamp(since)}.")
            return
        middle = since + (until - since) // _SECOND // 2 * _SECOND
        await self.list_runs(middle + _SECOND, until)
        await self.list_runs(since, middle)

    async def _list_window(self, since: datetime, until: datetime) -> bool:
        """List one window's runs, and return whether they all fit under the cap.

        A large `total_count` ends the listing early, but a small one is not taken as proof of a
        fit.
        """
        query = {"created": f"{_stamp(since)}..{_stamp(until)}"}
        query |= {"branch": self.branch} if self.branch else {}
        listed, announced = set(), 0
        async for page in self.client.pages(f"{self.root}/actions/runs", **query):
            for run in map(read_run, required(page, list, "workflow_runs")):
                listed.add(run.id)
                if run.is_on(self.branch) and since <= (run.created or since) <= until:
                    self.runs[run.id] = run
            total = page.get("total_count") or 0
            announced = max(announced, total if isinstance(total, int) else _RESULT_CAP)
            if announced >= _RESULT_CAP and since < until and listed:
                return False
        if len(listed) < announced < _RESULT_CAP:
            self.gaps.append(
                f"GitHub announced {counted(announced, 'run')} and listed {len(listed):,}."
            )
        return len(listed) < _RESULT_CAP

    async def add_jobs(self) -> None:
        for run in list(self.runs.values()):
            self.runs[run.id] = replace(run, jobs=self.cache.jobs_of(run))
        wanted = [run for run in self.runs.values() if run.jobs is None]
        queue, causes = iter(wanted), Counter[str]()
        done = failures_in_a_row = 0

        async def work() -> None:
            nonlocal done, failures_in_a_row
            while failures_in_a_row < _FAILURES_IN_A_ROW and (run := next(queue, None)):
                try:
                    await self._add_jobs_of(run)
                    failures_in_a_row = 0
                except (NotFetched, ValueError) as error:
                    causes[str(error)] += 1
                    is_gone = isinstance(error, NotFetched) and error.status in (404, 410)
                    failures_in_a_row += not is_gone
                done += 1
                self.callbacks.progress(done, len(wanted))

        await asyncio.gather(*(work() for _ in range(_WORKERS)))
        if missing := sum(run.jobs is None for run in self.runs.values()):
            why = "; ".join(cause for cause, _ in causes.most_common(3))
            self.gaps.append(
                f"The jobs of {missing:,} of {counted(len(self.runs), 'run')} could not be "
                f"fetched: {why}. Another audit goes on from here."
            )

    async def _add_jobs_of(self, run: ActionsRun) -> None:
        path = f"{self.root}/actions/runs/{run.id}"
        jobs = await self._jobs(f"{path}/jobs", 1, filter="all")
        # An attempt that is missing here may have had no jobs, as before an approval. Ask for it.
        for attempt in sorted(set(range(1, run.attempt)) - {job.attempt for job in jobs}):
            jobs += await self._jobs(f"{path}/attempts/{attempt}/jobs", attempt)
        self.cache.keep(run, jobs)
        self.runs[run.id] = replace(run, jobs=jobs)

    async def _jobs(self, path: str, attempt: int, **query: str) -> tuple[ActionsJob, ...]:
        jobs: list[ActionsJob] = []
        announced = None
        async for page in self.client.pages(path, **query):
            jobs += (read_job(row, attempt) for row in required(page, list, "jobs"))
            announced = page.get("total_count")
        if isinstance(announced, int) and len(jobs) < announced:
            raise NotFetched("GitHub listed fewer jobs than it announced")
        return tuple(jobs)


def _stamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def _cannot_start(error: Exception, scope: AuditScope, endpoint: Endpoint) -> UsageError:
    fixes: dict[int | None, str] = {
        401: f"The token is missing, wrong or expired. {_ACCESS}",
        403: f"{_ACCESS} In a workflow, grant `actions: read`.",
        404: f"Check the name. A private repository looks like this too without access. {_ACCESS}",
    }
    return UsageError(
        f"cannot be read from {endpoint.url} ({error})",
        place=scope.repository,
        fix=fixes.get(
            error.status if isinstance(error, NotFetched) else None,
            "Check GITHUB_API_URL and the network, or audit saved replies with --from.",
        ),
    )


class _CachedRun(msgspec.Struct):
    run: int
    attempt: int
    updated: datetime | None
    jobs: tuple[ActionsJob, ...]


class _JobCache:
    """The jobs of finished runs, kept so that a second audit fetches only what is new.

    A line is added as each run arrives, so an audit that is cut short loses nothing. A line that
    cannot be read is skipped, and its run is fetched again.
    """

    def __init__(self, folder: Path, api_url: str, repository: str) -> None:
        self._path = folder / f"jobs-{short_digest([api_url, repository.lower()])}.jsonl"
        self._entries: dict[int, _CachedRun] = {}
        with suppress(OSError, UsageError):
            self._entries = {entry.run: entry for entry in intact_lines(self._path, _CachedRun)}

    def jobs_of(self, run: ActionsRun) -> tuple[ActionsJob, ...] | None:
        entry = None if run.unfinished else self._entries.get(run.id)
        if entry and (entry.attempt, entry.updated) == (run.attempt, run.updated):
            return entry.jobs
        return None

    def keep(self, run: ActionsRun, jobs: tuple[ActionsJob, ...]) -> None:
        if run.unfinished or any(job.conclusion is None for job in jobs):
            return
        # The newline comes first, to end any line that an interrupted audit left half written.
        line = b"\n" + msgspec.json.encode(_CachedRun(run.id, run.attempt, run.updated, jobs))
        with writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(line)
