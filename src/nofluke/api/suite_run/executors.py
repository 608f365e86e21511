"""Where a plan's trials are taken: here, on Dask, and for the old version in a child process."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from nofluke.api.suite_run.planning import Plan
from nofluke.formats.references import module_file
from nofluke.model.errors import UsageError
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.runner.assembly import Executor, local_executor, on_threads
from nofluke.runner.child import Ask, Child, ChildSpec, answering
from nofluke.store.git import project_root
from nofluke.store.worktree import worktree
from nofluke.suite.loading import read_config


@contextmanager
def executor_for(
    plan: Plan, address: str | None, ledger: Ledger, on_write: Callable[[TrialRequest], None]
) -> Iterator[Executor]:
    ask = answering(ledger, on_write)
    with ExitStack() as stack:
        if address in (None, "local"):
            new = stack.enter_context(local_executor(plan.job, ledger, on_write))
        else:
            from nofluke.runner.cluster import cluster_executor

            spec = _spec(plan)._replace(fingerprint=plan.run.fingerprint)
            new = stack.enter_context(cluster_executor(address, plan.job, spec, plan.code, ask))
        if plan.run.against is None:
            yield new
            return
        old = on_threads(stack.enter_context(_old_version(plan, plan.run.against, ask)), new.guard)
        yield new._replace(
            take=lambda request: (old if "reference" in request.phase else new.take)(request)
        )


def _spec(plan: Plan) -> ChildSpec:
    suite = plan.job.suite
    return ChildSpec(
        suite.path,
        plan.job.search,
        suite.overrides,
        suite.config.repeats,
        plan.run.run_id,
        list(suite.cases),
    )


@contextmanager
def _old_version(plan: Plan, commit: str, ask: Ask) -> Iterator[Callable[[TrialRequest], Trial]]:
    root, suite = project_root(), plan.job.suite
    if not suite.folder.is_relative_to(root):
        fix = "Run nofluke from inside the repository that holds the suite."
        raise UsageError("--against: the suite is outside this repository", fix=fix)
    with worktree(root, commit) as tree:
        old_root = tree.root
        suite_file = old_root / suite.path.relative_to(root)
        if not suite_file.is_file():
            suite_file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(suite.path, suite_file)  # the suite is newer than the code that it tests
        search = [old_root / folder.relative_to(root) for folder in plan.job.search]
        _require_old_code(suite_file, search, plan, commit)
        spec = _spec(plan)._replace(old_suite_file=suite_file, old_search=search)
        with closing(Child(spec, ask)) as child:

            def take(request: TrialRequest) -> Trial:
                trial, counts = child.take(request)
                ask(counts)
                return trial

            yield take


def _require_old_code(suite_file: Path, search: list[Path], plan: Plan, commit: str) -> None:
    """An installed copy would be today's code, and a version compared with itself is green."""
    target = read_config(suite_file, plan.job.suite.overrides)[0].target
    module = target.python.rpartition(":")[0] if target and target.python else None
    if module and module_file(module, search) is None:
        raise UsageError(
            f'--against: commit {commit[:7]} has no module "{module}"',
            fix="It is looked for beside the suite, in the working folder, at the repository's "
            "root, and in a src folder of each.",
        )
