"""A pytest test as the subject of a bisect."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nofluke.commands.bisect.subject import Subject, Take, refuse_side_effects
from nofluke.commands.pytest.old_tests import OldTests, Opening, PytestEnded
from nofluke.formats import clock
from nofluke.lifecycle.base_commit.checkout import Checkout, base_checkout
from nofluke.lifecycle.base_commit.untracked import Supplies
from nofluke.lifecycle.known import PYTEST_SUITE
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.project import load_project
from nofluke.model.errors import UsageError, suggest
from nofluke.model.summary import CaseResult
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import MemoryLedger
from nofluke.stats.culprit import DEFAULT_TRIALS
from nofluke.store.git import project_root
from nofluke.store.index import entries, summaries
from nofluke.store.runs import new_run_id

_RUNS_READ = 20


def is_node_id(case: str) -> bool:
    return ".py::" in case


def pytest_subject(path: Path, node_id: str, options: RunOptions) -> Subject:
    if options.overrides:
        raise UsageError("--set is for suites, not for pytest tests", fix="Leave it out.")
    test = _Test(path, node_id)
    return Subject(*_stored_as(test), test.case.hash, test.folder, {}, test.at)


class _Test:
    """Collected from today's files first, so that a wrong id is refused before any call."""

    def __init__(self, path: Path, node_id: str) -> None:
        root, name = project_root().resolve(), node_id.partition("::")[0]
        self.node_id, self.rootdir = node_id, _rootdir(path, name, root)
        self.file = self.rootdir / name
        project = load_project()
        self.folder, self._policies = project.folder, project.policies
        self._opening = Opening([name], new_run_id(clock.now()), self._policies.retry)
        self._ledger = MemoryLedger(self._policies.retry, DEFAULT_TRIALS)
        self.case = self._todays_case(root)
        refuse_side_effects(node_id, self.case)

    def _todays_case(self, root: Path) -> CaseResult:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        today = Checkout("", root, root, Path.cwd(), root, (), Supplies(), environment)
        with (
            TemporaryDirectory() as cache,
            closing(self._collect(today, "-o", f"cache_dir={cache}")) as tests,
            _as_usage_error(),
        ):
            if self.node_id not in tests.hashes:
                fix = suggest(self.node_id, tests.hashes) if tests.hashes else "Run pytest on it."
                raise UsageError(f'pytest collects no test "{self.node_id}"', fix=fix)
            return tests.case(self.node_id)

    def _collect(self, base: Checkout, *options: str) -> OldTests:
        arguments = [*options, os.path.relpath(self.file.parent)]
        with _as_usage_error():
            return OldTests(base, arguments, self.rootdir, self._opening, self._ledger)

    @contextmanager
    def at(self, commit: str) -> Iterator[Take]:
        """Today's file replaces the commit's only where the test differs, since the file may also
        hold what is being tested."""
        with ExitStack() as stack:
            base = stack.enter_context(base_checkout(commit, self._policies.gate.base_setup))
            own = base.twin(self.file)
            tests = stack.enter_context(closing(self._collect(base))) if own.exists() else None
            if tests is None or tests.hashes.get(self.node_id) != self.case.hash:
                _copy_into(base, self.file)
                tests = stack.enter_context(closing(self._collect(base)))
            if self.node_id not in tests.hashes:
                raise UsageError("pytest cannot collect the test there")

            def take(number: int) -> Trial:
                request = TrialRequest(self.node_id, number, "reference")
                with _as_usage_error():
                    if trial := tests.take(self.node_id, self.case, request):
                        return trial
                raise UsageError("the test is skipped there, or its trials are copies of one")

            yield take


def _copy_into(base: Checkout, file: Path) -> None:
    """The base may have the file or its folder as a link to today's, which must stay as it is."""
    own = base.twin(file)
    if own.parent.resolve().is_relative_to(base.root.resolve()):
        own.parent.mkdir(parents=True, exist_ok=True)
        own.unlink(missing_ok=True)
        shutil.copy(file, own)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except PytestEnded as ended:
        last = str(ended).rpartition("\n")[2]
        raise UsageError(f"pytest ended: {last}", fix=str(ended)) from None


def _rootdir(path: Path, name: str, root: Path) -> Path:
    """The folder that the id starts from."""
    start = path.resolve()
    leads_down = not Path(name).is_absolute() and ".." not in Path(name).parts
    for folder in (start, *start.parents):
        if leads_down and folder.is_relative_to(root) and (folder / name).is_file():
            return folder
    fix = "Give the node id as pytest prints it, from the folder of its configuration."
    raise UsageError(f'there is no test file "{name}" in this repository', fix=fix)


def _stored_as(test: _Test) -> tuple[str, str]:
    """The suite and the id that history has it under. An id may start from any folder above."""
    rest = test.node_id.partition("::")[2]
    names = [f"{test.file.relative_to(top).as_posix()}::{rest}" for top in test.file.parents]
    for run in summaries([entry for entry in entries() if entry.origin == "pytest"][:_RUNS_READ]):
        for name in (test.node_id, *names):
            if name in run.cases:
                return run.suite, name
    return load_project().name or PYTEST_SUITE, test.node_id
