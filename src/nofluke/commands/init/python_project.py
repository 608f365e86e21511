"""How a CI job installs the project that holds the evals."""

from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.toml_files import read_toml

_PIP = "python -m pip install"
# Some of the top-level folders that setuptools never takes for a package.
_NO_PACKAGES = ("tests", "test", "benchmarks", "examples", "scripts", "tools", "ci", "docs")


class Installation(NamedTuple):
    """`environment` is shell for the folder of the virtual environment that `setup` makes."""

    setup: str | None
    environment: str | None = None


def pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    return dict(read_toml(file).value) if file.is_file() else {}


def evals_folder(root: Path) -> str:
    """A second top-level folder would stop setuptools from building a flat project."""
    return "tests/evals" if _finds_its_own_packages(root) else "evals"


def installation(root: Path, evals: str, *, uses_pytest: bool) -> Installation:
    """`evals` is their folder, from `root`."""
    project = pyproject(root)
    if (root / "uv.lock").is_file():
        return Installation(f"{_PIP} uv && uv sync --locked", "$PWD/.venv")
    if (root / "poetry.lock").is_file() or "poetry" in project.get("tool", {}):
        return Installation(f"{_PIP} poetry && poetry install", "$(poetry env info --path)")
    wanted = ["pytest"] if uses_pytest else []
    if (root / "requirements.txt").is_file():
        wanted += ["-r", "requirements.txt"]
    elif _finds_its_own_packages(root) and not _is_no_package(evals.partition("/")[0]):
        # It cannot be built, and need not be: a run imports from the repository's root.
        only_dependencies = " ".join(["uv pip install --system", *wanted, "-r pyproject.toml"])
        return Installation(f"{_PIP} uv && {only_dependencies}")
    elif "project" in project or (root / "setup.py").is_file():
        wanted += ["-e", "."]
    return Installation(f"{_PIP} {' '.join(wanted)}" if wanted else None)


def _is_no_package(name: str) -> bool:
    return name in _NO_PACKAGES or name.startswith((".", "_"))


def _finds_its_own_packages(root: Path) -> bool:
    project = pyproject(root)
    backend = project.get("build-system", {}).get("build-backend", "setuptools")
    listed = {"packages", "py-modules"} & project.get("tool", {}).get("setuptools", {}).keys()
    is_flat = "project" in project and not (root / "src").is_dir()
    return is_flat and backend.startswith("setuptools") and not listed
