"""The settings and stored case ids of a project that pytest, `exec` or `import` gates."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from nofluke.formats.env_files import use_env_file
from nofluke.formats.mask import remember
from nofluke.formats.toml_files import read_toml
from nofluke.formats.validation import validate
from nofluke.lifecycle.quarantine import quarantine_from_file
from nofluke.model.summary import CaseResult, Origin
from nofluke.store.accepted import ACCEPTED_FILE, read_accepted
from nofluke.store.index import entries, summaries
from nofluke.suite.config import CONFIG_FILE, Config

_ONLY_FOR_RUN = {"cases", "pin", "target", "judge", "user", "fixture", "pure"}
PYTEST_SUITE = "pytest"
_MOST_RUNS_READ = 5


@dataclass(frozen=True)
class Project:
    folder: Path
    settings: Config

    @property
    def name(self) -> str | None:
        """None if the file is a suite with a target, whose history other tools must not share."""
        return None if self.settings.target else self.settings.name

    @property
    def config(self) -> dict[str, Any]:
        return {k: v for k, v in self.settings.resolved().items() if k not in _ONLY_FOR_RUN}

    def load_env_file(self) -> None:
        use_env_file(self.folder, self.settings.env_file)

    def with_quarantine(self, cases: dict[str, CaseResult]) -> dict[str, CaseResult]:
        return quarantine_from_file(cases, self.folder, self.settings.quarantine)


def load_project(folder: Path | None = None) -> Project:
    """From `nofluke.toml`, or else `[tool.nofluke]` in `pyproject.toml`, or else the defaults."""
    folder = folder or Path.cwd()
    remember(folders=[folder])
    if (folder / CONFIG_FILE).is_file():
        return Project(folder, validate(read_toml(folder / CONFIG_FILE), Config))
    if (folder / "pyproject.toml").is_file():
        document = read_toml(folder / "pyproject.toml")
        if "nofluke" in document.value.get("tool", {}):
            return Project(folder, validate(document.part("tool").part("nofluke"), Config))
    return Project(folder, Config())


def accepted_ids(folder: Path, suite: str) -> set[str]:
    return set(read_accepted(folder / ACCEPTED_FILE).get(suite, ()))


def recent_ids(suite: str, origin: Origin) -> set[str]:
    """The case ids of the suite's latest runs, and of the latest one that counts as history."""
    found = [entry for entry in entries(suite) if entry.origin == origin]
    sound = islice((entry for entry in found if entry.deepens_baseline), 1)
    runs = summaries(dict.fromkeys([*sound, *found[:_MOST_RUNS_READ]]))
    return {name for run in runs for name in run.cases}
