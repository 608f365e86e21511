"""An earlier commit's own target and settings, on today's cases and checks."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nofluke.commands.suite_run.planning import Plan
from nofluke.formats.references import module_file
from nofluke.lifecycle.base_commit.checkout import Checkout, base_checkout
from nofluke.model.errors import UsageError
from nofluke.model.trial import TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.store.git import git_names
from nofluke.suite.config import Config, TargetConfig
from nofluke.suite.loading import read_config
from nofluke.workers.assembly import Executor, Listeners
from nofluke.workers.supervisor import supervised_executor
from nofluke.workers.workload import Surroundings, Version, Workload


@contextmanager
def old_executor(
    plan: Plan, commit: str, ledger: Ledger, on_write: Callable[[TrialRequest], None]
) -> Iterator[Executor]:
    """Raises UsageError where that commit cannot be run."""
    with base_checkout(commit, plan.job.suite.config.gate.base_setup) as base:
        job = replace(plan.job, old_version=old_version(plan.job, base))
        with supervised_executor(job, ledger, Listeners(on_write)) as executor:
            yield executor


def own_suite_file(job: Workload, base: Checkout) -> Path | None:
    """None where the suite is newer than the code that it tests."""
    if not job.suite.folder.resolve().is_relative_to(base.today):
        fix = "Run nofluke from inside the repository that holds the suite."
        raise UsageError("the suite is outside this repository", fix=fix)
    file = base.twin(job.suite.folder.resolve()) / job.suite.path.name
    is_lent = file.relative_to(base.root).as_posix() in base.supplies.lent
    return file if file.is_file() and not is_lent else None


def old_version(job: Workload, base: Checkout) -> Version:
    """A commit with no suite of its own gets today's configuration."""
    suite, file = job.suite, own_suite_file(job, base)
    search = [base.twin(folder.resolve()) for folder in job.search]
    if file:
        config, document = read_config(file, suite.overrides)
    else:
        search[0].mkdir(parents=True, exist_ok=True)
        copy = Path(shutil.copy(suite.path, search[0]))
        config, document = suite.config, replace(suite.document, path=copy)
    if config.target is None:
        fix = "Name a commit whose suite has one."
        raise UsageError(f"commit {base.commit[:7]} has no [target]", fix=fix)
    _require_module(config.target, search, base)
    surroundings = Surroundings(base.folder, base.environment, base.hook)
    return Version(_with_own_paths(config, config.target, base), document, search, surroundings)


def _with_own_paths(config: Config, target: TargetConfig, base: Checkout) -> Config:
    if not (command := target.command):
        return config
    words = shlex.split(command) if isinstance(command, str) else command
    own = target.model_copy(update={"command": tuple(map(base.own, words))})
    return config.model_copy(update={"target": own})


def _require_module(target: TargetConfig, search: list[Path], base: Checkout) -> None:
    """An installed copy would be today's code, and a version compared with itself is green."""
    module = (target.python or "").rpartition(":")[0]
    if not module or module_file(module, search):
        return
    stem = module.replace(".", "/")
    elsewhere = ("ls-files", "-z", "--", f"*/{stem}.py", f"*/{stem}/__init__.py")
    if not git_names(base.root, *elsewhere):
        raise UsageError(
            f'commit {base.commit[:7]} has no module "{module}"',
            fix="Name a commit that has it, or have base_setup under [gate] build it.",
        )
