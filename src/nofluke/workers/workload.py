"""What a worker is to run: a suite's cases, on one version of the code."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.document import Document
from nofluke.grading.table import needs_of
from nofluke.model.errors import UsageError
from nofluke.model.summary import Fingerprint
from nofluke.suite.config import Config
from nofluke.suite.fingerprint import changed_parts, code_files, fingerprint
from nofluke.suite.loader import Suite, load_suite
from nofluke.targets.base_imports import BaseImports
from nofluke.trial.stored import Answers


class Surroundings(NamedTuple):
    """The working folder, variables and import hook under which the base commit's code runs.

    `python` is the program that a worker must be started with, to have that commit's libraries.
    """

    folder: Path
    environment: dict[str, str]
    hook: Path
    python: str = sys.executable

    def enter(self) -> None:
        """Give them to this process. That cannot be undone."""
        os.environ.clear()
        os.environ.update(self.environment)
        os.chdir(self.folder)
        imports = BaseImports(str(self.hook))
        imports.forget_todays_modules()
        imports.take_over()


class Version(NamedTuple):
    """The code under test: its configuration, and the folders that its modules are found in."""

    config: Config
    document: Document
    search: list[Path]
    surroundings: Surroundings | None = None


@dataclass(frozen=True)
class Workload:
    """A suite, and the version of the code that answers its cases.

    The cases, checks, judge and simulated user are always the suite's own. The fixture holds the
    target's tools, so it is the version's. `code` lists the files of today's version. A cluster is
    sent those, and checks them against `fingerprint`.
    """

    suite: Suite
    search: list[Path]
    run_id: str
    base_version: Version | None = None
    oracle: bool = False
    record: bool = False
    code: Sequence[Path] = ()
    fingerprint: Fingerprint | None = None
    # Given to the checks in place of the target's, which is then never loaded.
    answers: Answers | None = None

    @property
    def calls_target(self) -> bool:
        return not self.oracle and self.answers is None

    @property
    def version(self) -> Version:
        return self.base_version or Version(self.suite.config, self.suite.document, self.search)

    @cached_property
    def runs_python(self) -> bool:
        """Whether any of the user's code would be imported."""
        target, judge = self.version.config.target, self.suite.config.judge
        user = self.suite.config.user
        return bool(
            (target and target.python and self.calls_target)
            or (judge and judge.python)
            or (user and user.python and self.calls_target)
            or (self.version.config.fixture and self.answers is None)
            or self.suite.config.checks
            or any(needs_of(case.expect).functions for case in self.suite.cases.values())
        )


class WorkloadFiles(NamedTuple):
    """How to load a workload again on another machine, from a copy of its files."""

    suite_file: Path
    search: list[Path]
    overrides: Mapping[str, Any]
    repeats: int
    run_id: str
    cases: list[str]
    fingerprint: Fingerprint

    def load(self) -> Workload:
        """Raises UsageError if the files do not match the run's fingerprint."""
        os.chdir(self.search[-1])
        suite = load_suite(self.suite_file, self.overrides).with_repeats(self.repeats)
        found = fingerprint(suite, code_files(suite, self.search))
        if changed := changed_parts(self.fingerprint, found):
            raise UsageError(
                f"the {changed} that reached the worker differs from this run's",
                fix="Do not edit the suite during a run, and list the target's files under `code`.",
            )
        return Workload(suite.only(self.cases), self.search, self.run_id)
