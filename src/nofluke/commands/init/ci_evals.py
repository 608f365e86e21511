"""What a CI job will run, whichever system it is on."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nofluke.commands.init.python_project import Installation, evals_folder, installation, pyproject
from nofluke.commands.init.starter import NOTHING, Existing, write_starter
from nofluke.formats.text import shown
from nofluke.formats.toml_files import read_toml
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.store.git import in_project, project_root
from nofluke.suite.config import CONFIG_FILE
from nofluke.suite.discovery import find_suites

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


class Evals(NamedTuple):
    """`path` is from the repository's root. With no `command`, it is for `nofluke run`."""

    path: str
    command: str | None
    installation: Installation
    written: list[Path]


def refuse_to_overwrite(paths: Sequence[Path]) -> None:
    fix = "Nothing was written. Delete it to get a new one."
    raise_problems([Problem("already exists", shown(path), fix) for path in paths if path.exists()])


def evals_for_ci(folder: Path, existing: Existing) -> Evals:
    """A project with no evals gets a suite."""
    root, folder = project_root(), existing.pytest or folder
    if not folder.resolve().is_relative_to(root):
        fix = "Run this in the repository that has the evals."
        raise UsageError("is outside this repository", place=folder, fix=fix)
    has_suite = existing == NOTHING and _has_suite(folder)
    has_policies = not has_suite and (existing == NOTHING or existing.pytest) and _is_set_up(folder)
    uses_pytest, written = bool(has_policies or existing.pytest), list[Path]()
    if not (has_suite or has_policies):
        if folder.resolve() == root and not uses_pytest:
            folder /= evals_folder(root)
        written, _ = write_starter(folder, existing)
    path = in_project(folder.resolve(), root)
    command = _pytest_command(path, is_named=bool(existing.pytest)) if uses_pytest else None
    return Evals(path, command, installation(root, path, uses_pytest=uses_pytest), written)


def _has_suite(folder: Path) -> bool:
    if not any(folder.rglob(CONFIG_FILE)):
        return False
    try:
        suites = find_suites(folder).suites
    except UsageError as error:
        if not error.problems[0].cause.startswith("holds no"):
            raise
        return False
    return any({"cases", "target"} & read_toml(suite).value.keys() for suite in suites)


def _is_set_up(folder: Path) -> bool:
    """Policies with no suite of ours are for the plugin, or for `exec`."""
    return (folder / CONFIG_FILE).is_file() or "nofluke" in pyproject(folder).get("tool", {})


def _pytest_command(path: str, *, is_named: bool) -> str:
    if path == ".":
        return "pytest --nofluke"
    if is_named:
        return f"python -m pytest --nofluke {shlex.quote(path)}"
    return f"(cd {shlex.quote(path)} && pytest --nofluke)"
