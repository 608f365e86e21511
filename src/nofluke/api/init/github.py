"""Write the GitHub workflows that run a project's evals."""

import shlex
import sys
from pathlib import Path

from nofluke.api.init.starter import write_starter
from nofluke.ci.install_source import Source, installed_source, named_source
from nofluke.ci.workflows import workflow_text
from nofluke.formats.atomic import write_atomically
from nofluke.formats.text import shown
from nofluke.formats.toml_files import read_toml
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.store.git import in_project, project_root
from nofluke.store.provenance import default_branch
from nofluke.suite.config import CONFIG_FILE
from nofluke.suite.discovery import find_suites

_WORKFLOWS = ("nofluke.yml", "nofluke-weekly.yml")
_NEXT = (
    "Next: add your provider's key to the repository's secrets, check `setup` and `env` in "
    "nofluke.yml, and commit."
)
_UNKNOWN_SOURCE = """\
The workflows cannot install nofluke yet: this copy does not say which git URL it came from.
Set the repository variable NOFLUKE_SOURCE to that URL, or delete the two workflows and run
`nofluke init --github --source URL`."""


def write_workflows(folder: Path, source: str | None) -> tuple[list[Path], str]:
    """The files written, and what to do next. A project with no evals gets the starter suite."""
    root = project_root()
    paths = [root / ".github" / "workflows" / name for name in _WORKFLOWS]
    fix = "Nothing was written. Delete it to get a new one."
    raise_problems([Problem("already exists", shown(path), fix) for path in paths if path.exists()])
    if not folder.resolve().is_relative_to(root.resolve()):
        fix = "Run this in the repository that has the evals."
        raise UsageError("is outside this repository", place=folder, fix=fix)
    origin = named_source(source, root) if source else installed_source(root)
    has_suite = _has_suite(folder)
    uses_pytest = not has_suite and _uses_pytest(folder)
    written: list[Path] = []
    if not (has_suite or uses_pytest):
        folder = folder / "evals" if folder.resolve() == root.resolve() else folder
        written, _ = write_starter(folder)
    path = in_project(folder.resolve(), root.resolve())
    values = {
        "source": origin,
        "path": path,
        "branch": default_branch(root) or "main",
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "setup": _setup(root, uses_pytest),
        "command": _pytest_command(path) if uses_pytest else None,
    }
    for file in paths:
        write_atomically(file, workflow_text(file.name, values).encode())
    return [*written, *paths], f"{_NEXT}\n{_UNKNOWN_SOURCE}" if origin == Source() else _NEXT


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


def _pyproject(folder: Path) -> dict[str, dict[str, object]]:
    file = folder / "pyproject.toml"
    return dict(read_toml(file).value) if file.is_file() else {}


def _uses_pytest(folder: Path) -> bool:
    """Policies with no suite of ours are for the plugin, or for `exec`."""
    return (folder / CONFIG_FILE).is_file() or "nofluke" in _pyproject(folder).get("tool", {})


def _pytest_command(path: str) -> str:
    return ("" if path == "." else f"cd {shlex.quote(path)} && ") + "pytest --nofluke"


def _setup(root: Path, uses_pytest: bool) -> str | None:
    wanted = ["pytest"] if uses_pytest else []
    if (root / "requirements.txt").is_file():
        wanted += ["-r", "requirements.txt"]
    elif "project" in _pyproject(root):
        wanted += ["-e", "."]
    return f"python -m pip install {' '.join(wanted)}" if wanted else None
