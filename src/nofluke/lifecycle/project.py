"""The configuration for trials that another tool makes: pytest, `exec` and imports."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nofluke.formats.masking import remember
from nofluke.formats.toml_files import read_toml
from nofluke.formats.validation import validate
from nofluke.lifecycle.quarantine_entries import quarantine_from_file
from nofluke.model.policy import Policies
from nofluke.model.summary import CaseResult
from nofluke.suite.config import CONFIG_FILE, Config

_ONLY_FOR_RUN = {"cases", "pin", "target", "judge", "pure"}


@dataclass(frozen=True)
class Project:
    folder: Path
    settings: Config

    @property
    def name(self) -> str | None:
        """A suite of our own keeps its name, and so its history, to itself."""
        return None if self.settings.target else self.settings.name

    @property
    def config(self) -> dict[str, Any]:
        return {k: v for k, v in self.settings.resolved().items() if k not in _ONLY_FOR_RUN}

    @property
    def policies(self) -> Policies:
        return self.settings.policies

    @property
    def repeats(self) -> int:
        return self.settings.repeats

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
