"""A repository's Actions history, and how to read it from the replies of the REST API and `gh`.

A reply of the wrong shape raises ValueError.
"""

import re
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import Struct

from nofluke.model.words import shortened

FAILED = frozenset({"failure", "timed_out"})

T = TypeVar("T")

_WHOLE_NUMBER = re.compile(r"([0-9]{1,20})(?:\.0)?")
_RUN_URL = re.compile(r"/([\w.-]+/[\w.-]+)/actions/runs/(\d{1,20})")


class JobStep(Struct, frozen=True, array_like=True):
    name: str
    conclusion: str | None


class ActionsJob(Struct, frozen=True, omit_defaults=True):
    """One job, as one attempt lists it. Steps are kept only for a job that failed."""

    id: int | None
    name: str
    attempt: int
    conclusion: str | None
    started: datetime | None = None
    completed: datetime | None = None
    steps: tuple[JobStep, ...] = ()

    @property
    def failed(self) -> bool:
        return self.conclusion in FAILED

    @property
    def passed(self) -> bool:
        return self.conclusion == "success"

    @property
    def minutes(self) -> float:
        if self.started is None or self.completed is None:
            return 0.0
        return max(0.0, (self.completed - self.started).total_seconds() / 60)


class ActionsRun(Struct, frozen=True):
    """A workflow run. `attempt` is its latest. `jobs` covers all attempts, or is None."""

    id: int
    workflow: str | None = None
    path: str | None = None
    repository: str | None = None
    branch: str | None = None
    from_fork: bool = False
    commit: str | None = None
    event: str | None = None
    attempt: int = 1
    conclusion: str | None = None
    unfinished: bool = False
    created: datetime | None = None
    updated: datetime | None = None
    jobs: tuple[ActionsJob, ...] | None = None

    @property
    def failed_to_start(self) -> bool:
        is_jobless = self.jobs == ()
        return self.conclusion == "startup_failure" or (is_jobless and self.conclusion in FAILED)

    def is_on(self, branch: str | None) -> bool:
        """Whether the run is on this repository's `branch`, and not on a fork's of that name."""
        return branch is None or (self.branch in (branch, None) and not self.from_fork)


class ActionsHistory(Struct, frozen=True):
    """The runs in scope. `gaps` say what could not be read, and `notes` what was left out."""

    runs: list[ActionsRun]
    gaps: list[str]
    notes: list[str] = []


def read_run(row: Any) -> ActionsRun:
    """Read a run, without its jobs."""
    run_id = _field(row, int, "id", "databaseId") or _from_url(row)[1]
    if run_id is None:
        raise ValueError("a run has no id")
    repository, head = _full_name(row, "repository"), _full_name(row, "head_repository")
    return ActionsRun(
        id=run_id,
        workflow=_field(row, str, "workflowName", "name"),
        path=_field(row, str, "path"),
        repository=repository or _from_url(row)[0],
        branch=_field(row, str, "head_branch", "headBranch"),
        from_fork=bool(repository and head and repository != head),
        commit=_field(row, str, "head_sha", "headSha"),
        event=_field(row, str, "event"),
        attempt=attempt_of(row) or 1,
        conclusion=_conclusion(row),
        unfinished=(_field(row, str, "status") or "completed").lower() != "completed",
        created=_time(row, "created_at", "createdAt", "run_started_at", "startedAt"),
        updated=_time(row, "updated_at", "updatedAt"),
    )


def run_of_job(row: Any) -> ActionsRun:
    """Read what a job's record says about its run."""
    repository, id_in_url = _from_url(row)
    run_id = _field(row, int, "run_id") or id_in_url
    if run_id is None:
        raise ValueError("a job has neither a run_id nor the URL of its run")
    return ActionsRun(
        id=run_id,
        workflow=_field(row, str, "workflow_name"),
        repository=repository,
        branch=_field(row, str, "head_branch"),
        commit=_field(row, str, "head_sha"),
        attempt=attempt_of(row) or 1,
        created=_time(row, "created_at", "started_at", "startedAt"),
    )


def read_job(row: Any, default_attempt: int = 1) -> ActionsJob:
    name = _field(row, str, "name")
    if name is None or "conclusion" not in row:
        raise ValueError("a job has no name or no conclusion")
    conclusion = _conclusion(row)
    steps = (_field(row, list, "steps") or []) if conclusion in FAILED else []
    return ActionsJob(
        id=_field(row, int, "id", "databaseId"),
        name=name,
        attempt=attempt_of(row) or default_attempt,
        conclusion=conclusion,
        started=_time(row, "started_at", "startedAt"),
        completed=_time(row, "completed_at", "completedAt"),
        steps=tuple(JobStep(_field(step, str, "name") or "", _conclusion(step)) for step in steps),
    )


def attempt_of(row: Any) -> int | None:
    attempt = _field(row, int, "run_attempt", "attempt")
    if attempt is not None and not 0 < attempt <= 1000:
        raise ValueError(f"{attempt} is not the number of an attempt")
    return attempt


def required(reply: Any, kind: type[T], key: str) -> T:
    value = _field(reply, kind, key)
    if value is None:
        raise ValueError(f'"{key}" is missing')
    return value


def _field(row: Any, kind: type[T], *names: str) -> T | None:
    """The first of these keys that has a value, checked to be of type `kind`."""
    if not isinstance(row, dict):
        raise ValueError(f"{shortened(repr(row), 40)} stands where an object belongs")
    for name in names:
        value = row.get(name)
        if value is None or value == "":
            continue
        if kind is int and (whole := _WHOLE_NUMBER.fullmatch(str(value))):
            value = int(whole[1])
        elif isinstance(value, str) and not value.isascii():
            # A name cut short can end in half a surrogate pair, which cannot be stored.
            value = value.encode(errors="replace").decode()
        if isinstance(value, bool) or not isinstance(value, kind):
            raise ValueError(f'"{name}" cannot be {shortened(repr(value), 40)}')
        return value
    return None


def _conclusion(row: Any) -> str | None:
    return (_field(row, str, "conclusion") or "").strip().lower() or None


def _full_name(row: Any, key: str) -> str | None:
    part = row.get(key)
    return _field(part, str, "full_name") if isinstance(part, dict) else None


def _from_url(row: Any) -> tuple[str | None, int | None]:
    match = _RUN_URL.search(_field(row, str, "html_url", "url") or "")
    return (match[1], int(match[2])) if match else (None, None)


def _time(row: Any, *names: str) -> datetime | None:
    text = _field(row, str, *names)
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f'"{shortened(text, 40)}" is not a time in ISO 8601') from None
    # `gh` gives the year 1 for what has not happened yet.
    if not 1970 < time.year < 9000:
        return None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
