"""Call git."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

# git sets these for a hook. They would turn a command that is meant for another checkout on the
# user's own index.
_OF_ONE_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")
_PROJECT_FILES = ("nofluke.toml", "pyproject.toml", "evals/nofluke.toml")
HOME_NAME = ".nofluke"


def ask_git(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None
) -> str | None:
    """git's answer, or None where it refuses or is not installed."""
    answer = _run(folder, arguments, variables or {})
    return None if answer is None else answer.decode(errors="replace").strip()


def is_refused_for_its_owner(folder: Path) -> bool:
    """As in a container, where the checkout belongs to the runner's user."""
    return b"safe.directory" in _finished(folder, ("rev-parse", "--git-dir"), {}).stderr


def git_names(folder: Path, *arguments: str) -> list[str]:
    """The entries that a command prints with `-z`."""
    return [os.fsdecode(name) for name in (_run(folder, arguments, {}) or b"").split(b"\0") if name]


def without_repository_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in _OF_ONE_CHECKOUT}


def _run(folder: Path, arguments: tuple[str, ...], variables: Mapping[str, str]) -> bytes | None:
    done = _finished(folder, arguments, variables)
    return done.stdout if done.returncode == 0 else None


def _finished(
    folder: Path, arguments: tuple[str, ...], variables: Mapping[str, str]
) -> subprocess.CompletedProcess[bytes]:
    has_own = any(os.path.lexists(path / ".git") for path in (folder, *folder.absolute().parents))
    inherited = without_repository_variables(os.environ) if has_own else os.environ
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except OSError:
        return subprocess.CompletedProcess(arguments, 1, b"", b"")


def repository_of(folder: Path) -> Path | None:
    folder = folder.resolve()
    return next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)


def project_root() -> Path:
    """The git work tree that holds the working folder. Outside any, it is the project above that
    has stored runs, or else the working folder."""
    here = Path.cwd()
    if root := repository_of(here):
        return root
    stored = next((path for path in (here, *here.parents) if (path / HOME_NAME).is_dir()), here)
    # A stray one, as in the user's home, must not gather every project below it.
    return stored if any((stored / name).is_file() for name in _PROJECT_FILES) else here


def in_project(path: Path, root: Path) -> str:
    """A path as a summary holds it: from the project's root, wherever that is checked out."""
    return Path(os.path.relpath(path, root)).as_posix()


def is_shallow(root: Path) -> bool:
    return ask_git(root, "rev-parse", "--is-shallow-repository") == "true"
