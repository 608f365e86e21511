"""What a repository's Actions history holds, whether it was fetched or read from files."""

from datetime import datetime

from msgspec import Struct

FAILED = frozenset({"failure", "timed_out"})


class Step(Struct, frozen=True, array_like=True):
    name: str
    conclusion: str | None


class Job(Struct, frozen=True, omit_defaults=True):
    """One job as one attempt lists it. Only a job that failed keeps its steps."""

    id: int | None
    name: str
    attempt: int
    conclusion: str | None
    started: datetime | None = None
    completed: datetime | None = None
    steps: tuple[Step, ...] = ()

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


class Run(Struct, frozen=True):
    """`attempt` is the latest. `jobs` holds those of every attempt, and is None until known."""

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
    jobs: tuple[Job, ...] | None = None

    @property
    def failed_to_start(self) -> bool:
        is_jobless = self.jobs == ()
        return self.conclusion == "startup_failure" or (is_jobless and self.conclusion in FAILED)

    def is_on(self, branch: str | None) -> bool:
        """A pull request from a fork's `main` is not on our `main`."""
        return branch is None or (self.branch in (branch, None) and not self.from_fork)


class History(Struct, frozen=True):
    """`gaps` says what could not be had. `notes` says what was left out on purpose."""

    runs: list[Run]
    gaps: list[str]
    notes: list[str] = []
