"""What is to be run: a suite, on one version of the code."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nofluke.formats.document import Document
from nofluke.suite.config import Config
from nofluke.suite.loading import Suite
from nofluke.targets.old_code import OldCode


class Surroundings(NamedTuple):
    """What an old version's process takes on before it imports the target. It is never undone."""

    folder: Path
    environment: dict[str, str]
    hook: Path

    def enter(self) -> None:
        os.environ.clear()
        os.environ.update(self.environment)
        os.chdir(self.folder)
        old_code = OldCode(str(self.hook))
        old_code.forget_todays_modules()
        old_code.take_over()


class Version(NamedTuple):
    """The code under test: its configuration, and the folders that its modules are found in."""

    config: Config
    document: Document
    search: list[Path]
    surroundings: Surroundings | None = None


@dataclass(frozen=True)
class Workload:
    """`version` is the suite's own, or an older one to be run on the suite's cases."""

    suite: Suite
    search: list[Path]
    run_id: str
    old_version: Version | None = None
    oracle: bool = False
    record: bool = False

    @property
    def version(self) -> Version:
        return self.old_version or Version(self.suite.config, self.suite.document, self.search)

    @property
    def runs_python(self) -> bool:
        """Whether any of the user's code would be imported."""
        target, judge = self.version.config.target, self.suite.config.judge
        return bool(
            (target and target.python and not self.oracle)
            or (judge and judge.python)
            or any("python" in case.expect for case in self.suite.cases.values())
        )
