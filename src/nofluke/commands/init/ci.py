"""Write a host's CI files: find or make the project's evals, and work out how to install it."""

import shlex
from pathlib import Path
from typing import Any

from nofluke.commands.init.python_version import python_for
from nofluke.commands.init.starter import NOTHING, ExistingParts, write_starter
from nofluke.formats.text import shown
from nofluke.formats.toml_files import read_toml
from nofluke.formats.writes import write_atomically
from nofluke.hosts.provenance import default_branch
from nofluke.hosts.registry import host_named
from nofluke.hosts.workflows import InstallSource, WorkflowPlan, installed_source, named_source
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.store.git import in_project, project_root
from nofluke.suite.config import CONFIG_FILE
from nofluke.suite.loader import suites_if_any

_PIP = "python -m pip install"
# Some of the top-level folders that setuptools never takes for a package.
_NO_PACKAGES = ("tests", "test", "benchmarks", "examples", "scripts", "tools", "ci", "docs")


def write_ci_files(
    host_name: str, folder: Path, source: str | None, existing: ExistingParts = NOTHING
) -> tuple[list[Path], str]:
    """Write the files that run the evals in `folder`. Returns them, and what to do next."""
    host, root = host_named(host_name), project_root()
    fix = "Nothing was written. Delete it to get a new one."
    taken = [file for file in host.workflow_files(root) if file.exists()]
    raise_problems([Problem("already exists", shown(file), fix) for file in taken])
    origin = named_source(source, root) if source else installed_source(root)
    plan, written = plan_workflow(folder, existing, origin)
    texts, next_steps = host.workflows(plan)
    for file, text in texts.items():
        write_atomically(file, text.encode())
    return [*written, *texts], "\n".join(filter(None, [next_steps, plan.warning]))


def plan_workflow(
    folder: Path, existing: ExistingParts, source: InstallSource
) -> tuple[WorkflowPlan, list[Path]]:
    """Plan the job for the evals in `folder`. With none there, write a starter and list it."""
    root, folder = project_root(), existing.pytest or folder
    if not folder.resolve().is_relative_to(root):
        fix = "Run this in the repository that has the evals."
        raise UsageError("is outside this repository", place=folder, fix=fix)
    python, warning = python_for(root, _pyproject(root))
    has_suite = existing == NOTHING and any(folder.rglob(CONFIG_FILE)) and suites_if_any(folder)
    has_policies = not has_suite and (existing == NOTHING or existing.pytest) and _is_set_up(folder)
    uses_pytest, written = bool(has_policies or existing.pytest), list[Path]()
    if not (has_suite or has_policies):
        if folder.resolve() == root and not uses_pytest:
            # A second top-level folder would stop setuptools from building a flat project.
            folder /= "tests/evals" if _finds_its_own_packages(root) else "evals"
        written, _ = write_starter(folder, existing)
    path = in_project(folder.resolve(), root)
    command = _pytest_command(path, is_named=bool(existing.pytest)) if uses_pytest else None
    setup, environment = _installation(root, path, uses_pytest=uses_pytest)
    branch = default_branch(root) or "main"
    plan = WorkflowPlan(root, branch, python, source, setup, environment, path, command, warning)
    return plan, written


def _is_set_up(folder: Path) -> bool:
    """Whether nofluke is configured here. With no suite, that is for pytest or `exec`."""
    return (folder / CONFIG_FILE).is_file() or "nofluke" in _pyproject(folder).get("tool", {})


def _pytest_command(path: str, *, is_named: bool) -> str:
    if path == ".":
        return "pytest --nofluke"
    if is_named:
        return f"python -m pytest --nofluke {shlex.quote(path)}"
    return f"(cd {shlex.quote(path)} && pytest --nofluke)"


def _pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    return dict(read_toml(file).value) if file.is_file() else {}


def _installation(root: Path, evals: str, *, uses_pytest: bool) -> tuple[str | None, str | None]:
    """The plan's `setup` and `environment`. `evals` is the evals' folder, from `root`."""
    project = _pyproject(root)
    if (root / "uv.lock").is_file():
        return f"{_PIP} uv && uv sync --locked", "$PWD/.venv"
    if (root / "poetry.lock").is_file() or "poetry" in project.get("tool", {}):
        return f"{_PIP} poetry && poetry install", "$(poetry env info --path)"
    wanted = ["pytest"] if uses_pytest else []
    if (root / "requirements.txt").is_file():
        wanted += ["-r", "requirements.txt"]
    elif _finds_its_own_packages(root) and not _is_no_package(evals.partition("/")[0]):
        # setuptools refuses to build this layout. Its dependencies are enough, since a run imports
        # the project from the repository's root.
        only_dependencies = " ".join(["uv pip install --system", *wanted, "-r pyproject.toml"])
        return f"{_PIP} uv && {only_dependencies}", None
    elif "project" in project or (root / "setup.py").is_file():
        wanted += ["-e", "."]
    return f"{_PIP} {' '.join(wanted)}" if wanted else None, None


def _is_no_package(name: str) -> bool:
    return name in _NO_PACKAGES or name.startswith((".", "_"))


def _finds_its_own_packages(root: Path) -> bool:
    """Whether setuptools must guess the packages of a project with no src/ folder."""
    project = _pyproject(root)
    backend = project.get("build-system", {}).get("build-backend", "setuptools")
    listed = {"packages", "py-modules"} & project.get("tool", {}).get("setuptools", {}).keys()
    is_flat = "project" in project and not (root / "src").is_dir()
    return is_flat and backend.startswith("setuptools") and not listed
