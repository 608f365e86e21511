"""Open a worker, which takes the trials of one workload.

`open_worker` is the only way to start a suite's target. It picks one of three places, and all three
end in `local.local_worker`, which loads the suite's code:

    this process      local.py
    a child process   supervisor.py, child.py and child_main.py
    a Dask cluster    cluster.py, which keeps such a child process on each of Dask's workers

The retry budget and the journal always stay with the run's owner. A worker in another process
reaches them by the messages in protocol.py.
"""

import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol

from nofluke.model.recording import Play
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.store.git import project_root
from nofluke.store.worktree import remove_abandoned_worktrees
from nofluke.workers.guard import Guard
from nofluke.workers.workload import Workload

# The most that macOS grants.
_OPEN_FILES = 10_240


class Listeners(NamedTuple):
    """What a worker tells the run's owner while trials are under way.

    `on_write` is called before a trial writes something, and `remark` gets notes for the report.
    `on_answer` gets a trial as it stands when only its slow checks remain.
    """

    on_write: Callable[[TrialRequest], object]
    remark: Callable[[str], None] = lambda _: None
    on_answer: Callable[[Trial], None] | None = None


class TakeTrial(Protocol):
    def __call__(self, request: TrialRequest, play: Play | None = None, /) -> Awaitable[Trial]:
        """Take a trial. With a `play` it is recorded, and perhaps replayed; Dask takes none."""


class Worker(NamedTuple):
    """An open worker. Await `take` on the guard's loop, inside `session`, as `Pool` does.

    A worker for the base commit needs no session, and may use another worker's loop instead.
    """

    take: TakeTrial
    guard: Guard
    session: Callable[[], AbstractContextManager[Any]] = nullcontext
    load: Callable[[], None] = lambda: None
    # Ends the trials under way, and tears their fixtures down. The end of a session does so too.
    wind_down: Callable[[], Awaitable[None]] | None = None


def open_worker(
    workload: Workload,
    ledger: Ledger,
    listeners: Listeners,
    *,
    executor: str | None = None,
    supervised: bool = True,
) -> AbstractContextManager[Worker]:
    """Start the workload's code. Entering raises UsageError if that code cannot be loaded.

    `executor` is the value of `--executor`. Without `supervised`, the user's Python code runs in
    this process. Neither applies to the base commit, which changes its process for good and so
    always gets a child. That child imports nothing until `Worker.load` is called.
    """
    remove_abandoned_worktrees(project_root())
    _allow_open_files()
    if executor not in (None, "local") and not workload.base_version:
        from nofluke.workers.cluster import cluster_worker

        return cluster_worker(executor, workload, ledger, listeners)
    if workload.base_version or (supervised and workload.runs_python):
        from nofluke.workers.supervisor import child_worker

        return child_worker(workload, ledger, listeners)
    from nofluke.workers.local import unsupervised_worker

    return unsupervised_worker(workload, ledger, listeners)


def _allow_open_files() -> None:
    """Each trial under way holds a socket or a few pipes, and macOS allows 256 until asked."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
