"""Apply every rule to a project's files.

pytest joins options from its configuration, the environment and the command line, so a filter
given in one place excuses `--reruns` in another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from nofluke.audit.lint.files import Kind, find_files
from nofluke.audit.lint.findings import Fault, LintFinding, is_silenced
from nofluke.audit.lint.markers import marker_faults
from nofluke.audit.lint.pytest_config import CONFIG_FILES, read_pytest_config, tox_faults
from nofluke.audit.lint.reruns import is_narrowed
from nofluke.audit.lint.scripts import script_faults
from nofluke.audit.lint.steps import Node
from nofluke.audit.lint.vitest import vitest_faults
from nofluke.audit.lint.workflows import pytest_commands, workflow_faults
from nofluke.formats.json_files import read_json
from nofluke.formats.text import detect_encoding, read_bytes, read_text, shown
from nofluke.formats.yaml_files import read_yaml
from nofluke.model.errors import Problem, UsageError, raise_problems

# A file of these kinds without the word is not parsed, so that its syntax cannot stop the lint.
_TELLTALES = {Kind.PYTHON: "mark.flaky", Kind.VITEST: "retry", Kind.PACKAGE: '"scripts"'}


class LintReport(Struct, frozen=True):
    files: int
    findings: list[LintFinding]
    silenced: list[LintFinding]


def lint_paths(paths: Sequence[Path]) -> LintReport:
    files = find_files(paths)
    if not files:
        raise UsageError(
            "holds no workflow, and no pytest or Vitest file",
            place=", ".join(map(str, paths)),
            fix="Run it in the project's top folder, or name the files.",
        )
    project, report = _Project(), LintReport(len(files), [], [])
    problems: list[Problem] = []
    for path, kind in sorted(files.items()):
        try:
            for finding in project.findings(path, kind):
                is_quiet = is_silenced(finding, project.lines(path))
                (report.silenced if is_quiet else report.findings).append(finding)
        except UsageError as error:
            problems += error.problems
    raise_problems(list(dict.fromkeys(problems)))
    return report


@dataclass
class _Project:
    _lines: dict[Path, list[str]] = field(default_factory=dict)
    _roots: dict[Path, "_Root"] = field(default_factory=dict)

    def lines(self, path: Path) -> list[str]:
        if path not in self._lines:
            self._lines[path] = read_text(path).split("\n")
        return self._lines[path]

    def findings(self, path: Path, kind: Kind) -> list[LintFinding]:
        if kind in _TELLTALES and not _mentions(path, _TELLTALES[kind]):
            return []
        return sorted({fault.at(shown(path), line) for line, fault in self._faults(path, kind)})

    def workflow(self, path: Path) -> Node:
        return Node(read_yaml(path), self.lines(path))

    def pytest_options(self, path: Path) -> list[str]:
        """Those of the nearest configuration file, up to the project's top folder."""
        top = self._root_of(path).folder
        for folder in path.parents:
            for file in filter(Path.is_file, (folder / name for name in CONFIG_FILES)):
                if config := read_pytest_config(file, self.lines(file)):
                    return config.options
            if folder == top:
                break
        return []

    def _faults(self, path: Path, kind: Kind) -> Iterator[tuple[int, Fault]]:
        lines = self.lines(path)
        if kind is Kind.WORKFLOW:
            yield from workflow_faults(self.workflow(path), self.pytest_options(path))
        elif kind is Kind.VITEST:
            yield from vitest_faults("\n".join(lines))
        elif kind is Kind.PACKAGE:
            scripts = Node(read_json(path), lines).child("scripts")
            for name in scripts.document.value if isinstance(scripts.document.value, dict) else ():
                yield from script_faults(scripts.script(name))
        elif kind is Kind.PYTHON:
            is_filtered = is_narrowed(self.pytest_options(path)) or self._root_of(path).ci_narrows
            yield from marker_faults("\n".join(lines), path, is_filtered=is_filtered)
        else:
            yield from self._configuration_faults(path, lines)

    def _configuration_faults(self, path: Path, lines: list[str]) -> Iterator[tuple[int, Fault]]:
        if path.name == "tox.ini":
            yield from tox_faults(lines, self.pytest_options(path))
        config = read_pytest_config(path, lines)
        if config and (faults := list(config.faults())) and not self._root_of(path).ci_narrows:
            yield from faults

    def _root_of(self, path: Path) -> "_Root":
        tops = (
            folder
            for folder in path.parents
            if folder == Path.cwd() or (folder / ".git").exists() or (folder / ".github").is_dir()
        )
        top = next(tops, path.parent)
        return self._roots.setdefault(top, _Root(top, self))


@dataclass
class _Root:
    """The top folder of a repository."""

    folder: Path
    project: _Project

    @cached_property
    def ci_narrows(self) -> bool:
        """Whether the workflows run pytest, and always with `--nofluke` or a filter."""
        workflows = sorted((self.folder / ".github" / "workflows").glob("*.y*ml"))
        commands = [
            one for path in workflows for one in pytest_commands(self.project.workflow(path))
        ]
        return bool(commands) and all(map(is_narrowed, commands))


def _mentions(path: Path, word: str) -> bool:
    data = read_bytes(path)
    return word.encode(detect_encoding(data).name) in data
