"""Where today's version takes its trials: here, in a child process, or on Dask."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from nofluke.commands.suite_run.planning import Plan
from nofluke.model.trial import TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.store.git import project_root
from nofluke.store.worktree import remove_abandoned_worktrees
from nofluke.workers.assembly import Executor, Listeners, local_executor, no_exit_with_zero
from nofluke.workers.bundle import ChildSpec
from nofluke.workers.native_exit import native_exit_through_python


@contextmanager
def executor_for(
    plan: Plan,
    address: str | None,
    ledger: Ledger,
    on_write: Callable[[TrialRequest], None],
    *,
    remark: Callable[[str], None] = lambda _: None,
    supervised: bool = True,
) -> Iterator[Executor]:
    """Unless `supervised`, the user's Python code runs in this process too."""
    remove_abandoned_worktrees(project_root())
    job, listeners = plan.job, Listeners(on_write, remark)
    with ExitStack() as stack:
        if address not in (None, "local"):
            from nofluke.workers.cluster import cluster_executor

            opening = cluster_executor(address, job, _spec(plan), plan.code, ledger, listeners)
        elif job.runs_python and supervised:
            from nofluke.workers.supervisor import supervised_executor

            opening = supervised_executor(job, ledger, listeners)
        else:
            stack.enter_context(no_exit_with_zero())
            if job.runs_python:
                stack.enter_context(native_exit_through_python())
            opening = local_executor(job, ledger, listeners)
        yield stack.enter_context(opening)


def _spec(plan: Plan) -> ChildSpec:
    suite = plan.job.suite
    return ChildSpec(
        suite.path,
        plan.job.search,
        suite.overrides,
        suite.config.repeats,
        plan.run.run_id,
        list(suite.cases),
        plan.run.fingerprint,
    )
