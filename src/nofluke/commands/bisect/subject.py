"""The case that a bisect is about, of a suite or of pytest, and its source at any commit."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from nofluke.commands.run import check_options
from nofluke.formats import clock
from nofluke.formats.text import shown
from nofluke.lifecycle.checkout import Checkout
from nofluke.lifecycle.dependencies import TargetPlaces, places_of
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.project import PYTEST_SUITE, load_project
from nofluke.lifecycle.source import Source
from nofluke.lifecycle.untracked_files import Supplies
from nofluke.model.errors import UsageError, suggest
from nofluke.model.summary import CaseResult
from nofluke.retry.ledger import MemoryLedger
from nofluke.sources.pytest_process import PytestProcess, PytestSetup, PytestSource
from nofluke.sources.suite import SuiteSource
from nofluke.sources.suite_at_commit import SuiteAtCommit
from nofluke.sources.suite_plan import plan_suite
from nofluke.stats.culprit import DEFAULT_TRIALS
from nofluke.store.git import project_root
from nofluke.store.index import entries, summaries
from nofluke.store.runs import new_run_id
from nofluke.suite.loader import Suite, find_suites, load_suite
from nofluke.workers.worker import Listeners

_RUNS_READ = 20


class Subject(NamedTuple):
    """`source_at` gives the case's source in a checkout, not yet started."""

    suite: str
    case: str
    hash: str | None
    folder: Path
    overrides: Mapping[str, Any]
    base_setup: str | None
    places: TargetPlaces
    id_in_source: str
    source_at: Callable[[Checkout], Source]


def find_subject(path: Path, case: str, options: RunOptions) -> Subject:
    return (_pytest_subject if ".py::" in case else _suite_subject)(path, case, options)


def _suite_subject(path: Path, case: str, options: RunOptions) -> Subject:
    suite = _suite_with(path, case, options.overrides)
    options = replace(options, cases=(case,), measure=True)
    check_options(suite, options)
    plan = plan_suite(suite, options)
    _refuse_side_effects(case, plan.run.cases[case])
    ledger = MemoryLedger(suite.config.retry, DEFAULT_TRIALS)

    def source_at(checkout: Checkout) -> Source:
        listeners = Listeners(on_write=lambda request: None)
        return SuiteSource(plan, ledger, listeners, at=SuiteAtCommit(plan, checkout))

    hash, setup = suite.cases[case].hash, suite.config.gate.base_setup
    asked, places = plan.run.asked.set, places_of(plan.run)
    return Subject(suite.name, case, hash, suite.folder, asked, setup, places, case, source_at)


def _refuse_side_effects(name: str, case: CaseResult) -> None:
    if case.side_effects and not case.confirm:
        raise UsageError(
            f'"{name}" has side effects, and a bisect takes dozens of trials',
            fix="Set confirm to true on the case if it can bear that.",
        )


def _suite_with(path: Path, case: str, overrides: Mapping[str, Any]) -> Suite:
    suites = [load_suite(file, overrides) for file in find_suites(path).suites]
    having = [suite for suite in suites if case in suite.cases]
    if not having:
        known = [name for suite in suites for name in suite.cases]
        raise UsageError(f'there is no case "{case}"', fix=suggest(case, known))
    if having[1:]:
        fix = f"Name one: nofluke bisect CASE {shown(having[0].folder)}"
        raise UsageError(f'{len(having)} suites have a case "{case}"', fix=fix)
    return having[0]


def _pytest_subject(path: Path, node_id: str, options: RunOptions) -> Subject:
    if options.overrides:
        raise UsageError("--set is for suites, not for pytest tests", fix="Leave it out.")
    test = _TodaysTest(path, node_id)
    setup = (test.base_setup, TargetPlaces("python", (test.file,)))
    return Subject(
        *_stored_as(test), test.case.hash, test.folder, {}, *setup, node_id, test.source_at
    )


class _TodaysTest:
    """A pytest test. It is collected from today's files first, so a wrong id costs no trial."""

    def __init__(self, path: Path, node_id: str) -> None:
        root, name = project_root().resolve(), node_id.partition("::")[0]
        self.node_id, self.rootdir = node_id, _rootdir(path, name, root)
        self.file = self.rootdir / name
        project = load_project()
        self.folder, self.base_setup = project.folder, project.settings.gate.base_setup
        self._setup = PytestSetup([name], new_run_id(clock.now()), project.settings.retry)
        self._ledger = MemoryLedger(project.settings.retry, DEFAULT_TRIALS)
        self.case = self._todays_case(root)
        _refuse_side_effects(node_id, self.case)

    def source_at(self, checkout: Checkout) -> Source:
        return PytestSource(
            partial(self._start_at, checkout), {self.node_id: (self.node_id, self.case)}
        )

    def _start_at(self, checkout: Checkout) -> PytestProcess:
        """Today's file replaces the commit's only if the test differs there, since the file may
        also hold the code under test."""
        if checkout.counterpart(self.file).exists():
            process = self._collect(checkout)
            if (test := process.collection.tests.get(self.node_id)) and test.hash == self.case.hash:
                return process
            process.close()
        _copy_into(checkout, self.file)
        return self._collect(checkout)

    def _todays_case(self, root: Path) -> CaseResult:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        today = Checkout("", root, root, Path.cwd(), root, (), Supplies(), environment)
        with (
            TemporaryDirectory() as cache,
            closing(self._collect(today, "-o", f"cache_dir={cache}")) as process,
        ):
            if self.node_id not in (known := process.collection.tests):
                fix = suggest(self.node_id, known) if known else "Run pytest on it."
                raise UsageError(f'pytest collects no test "{self.node_id}"', fix=fix)
            return process.case(self.node_id)

    def _collect(self, checkout: Checkout, *options: str) -> PytestProcess:
        arguments = [*options, os.path.relpath(self.file.parent)]
        return PytestProcess(checkout, arguments, self.rootdir, self._setup, self._ledger)


def _copy_into(base: Checkout, file: Path) -> None:
    """The checkout may hold the file or its folder as a link to today's: never write through it."""
    own = base.counterpart(file)
    if own.parent.resolve().is_relative_to(base.root.resolve()):
        own.parent.mkdir(parents=True, exist_ok=True)
        own.unlink(missing_ok=True)
        shutil.copy(file, own)


def _rootdir(path: Path, name: str, root: Path) -> Path:
    """The folder that the node id is relative to."""
    start = path.resolve()
    leads_down = not Path(name).is_absolute() and ".." not in Path(name).parts
    for folder in (start, *start.parents):
        if leads_down and folder.is_relative_to(root) and (folder / name).is_file():
            return folder
    fix = "Give the node id as pytest prints it, from the folder of its configuration."
    raise UsageError(f'there is no test file "{name}" in this repository', fix=fix)


def _stored_as(test: _TodaysTest) -> tuple[str, str]:
    """The suite and the case id that history has the test under. That id may be relative to any
    folder above the file."""
    rest = test.node_id.partition("::")[2]
    names = [f"{test.file.relative_to(top).as_posix()}::{rest}" for top in test.file.parents]
    for run in summaries([entry for entry in entries() if entry.origin == "pytest"][:_RUNS_READ]):
        for name in (test.node_id, *names):
            if name in run.cases:
                return run.suite, name
    return load_project().name or PYTEST_SUITE, test.node_id
