"""Run git, and ask it about the project: where its root is, and which commits lie behind one."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from nofluke.formats.writes import refuse_if_no_space

# git sets these when it runs a hook. If we passed them on, a command that is meant for another
# checkout would act on the user's own index.
_OF_ONE_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")
_PROJECT_FILES = ("nofluke.toml", "pyproject.toml", "evals/nofluke.toml")
HOME_NAME = ".nofluke"
LOCK_FILE = "nofluke.lock"

_MOST_COMMITS = 2000
_DEPTH_TO_FETCH = 100
_SECONDS_TO_FETCH = 120


def run_git(
    folder: Path,
    *arguments: str,
    given: bytes = b"",
    variables: Mapping[str, str] | None = None,
    timeout: float | None = None,
    detached: bool = False,
) -> subprocess.CompletedProcess[bytes]:
    """Run git in `folder`, with `given` as its input. All our calls of git go through here.

    A git that is missing or overruns `timeout` is returned as one that failed. With `detached`, it
    has no terminal, so ssh cannot stop to ask for a passphrase.
    """
    inherited = without_repository_variables(os.environ) if repository_of(folder) else os.environ
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", **(variables or {})},
            input=given,
            capture_output=True,
            timeout=timeout,
            start_new_session=detached,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        late = f"git {arguments[0]} took over {timeout} s"
        cause = str(error) if isinstance(error, OSError) else late
        return subprocess.CompletedProcess(arguments, 1, b"", cause.encode(errors="replace"))
    if done.returncode:  # a line about the remote is left out, since that disk is not ours
        refuse_if_no_space([line for line in done.stderr.splitlines() if b"remote" not in line])
    return done


def ask_git(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None
) -> str | None:
    """git's answer as text, or None if it fails or is not installed."""
    done = run_git(folder, *arguments, variables=variables)
    return None if done.returncode else done.stdout.decode(errors="replace").strip()


def git_names(folder: Path, *arguments: str) -> list[str]:
    """The entries that a command prints with `-z`, or none if it fails."""
    done = run_git(folder, *arguments)
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name and not done.returncode]


def without_repository_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in _OF_ONE_CHECKOUT}


def is_refused_for_its_owner(folder: Path) -> bool:
    """Whether git distrusts the clone because another user owns it, as is common in a container."""
    return b"safe.directory" in run_git(folder, "rev-parse", "--git-dir").stderr


def git_folder(root: Path) -> Path | None:
    """The folder with the objects and refs, which all worktrees of a clone share."""
    name = ask_git(root, "rev-parse", "--git-common-dir")
    return root / name if name else None


def repository_of(folder: Path) -> Path | None:
    return _nearest_with(".git", folder)


def _nearest_with(name: str, folder: Path) -> Path | None:
    found = (path for path in _way_up(folder.absolute()) if os.access(f"{path}/{name}", os.F_OK))
    return next(found, None)


@lru_cache(maxsize=16)
def _way_up(folder: Path) -> tuple[Path, ...]:
    """Every path into the stored runs is worked out from this, and resolving is slow."""
    folder = folder.resolve()
    return folder, *folder.parents


def project_root() -> Path:
    """The git work tree that holds the working folder.

    Outside git, it is the nearest project above that has stored runs, or else the working folder.
    """
    here = Path.cwd()
    if root := repository_of(here):
        return root
    stored = _nearest_with(f"{HOME_NAME}/", here)
    # A stray .nofluke, say in the user's home folder, must not claim every project below it.
    return stored if stored and any((stored / name).is_file() for name in _PROJECT_FILES) else here


def in_project(path: Path, root: Path) -> str:
    """A path as a summary stores it: relative to the project's root, with forward slashes."""
    return Path(os.path.relpath(path, root)).as_posix()


def is_shallow(root: Path) -> bool:
    return ask_git(root, "rev-parse", "--is-shallow-repository") == "true"


class Ancestry(NamedTuple):
    """A commit and its ancestors.

    `places` numbers the commits and their trees from the tip back, children before parents.
    `since` is when the oldest of them was made, or None if git cannot see far enough back.
    `edges` are the commits whose parents a shallow clone lacks.
    """

    places: dict[str, int]
    since: float | None = None
    edges: tuple[str, ...] = ()

    def place(self, commit: str | None, tree: str | None) -> int | None:
        """How far back a commit is. One that was reworded or rebased is found by its tree."""
        return self.places.get(commit or "", self.places.get(tree or ""))


def ancestry(root: Path, tip: str) -> Ancestry:
    options = ["--date-order", "--no-show-signature", f"-{_MOST_COMMITS}", "--format=%H %T %ct %P"]
    log = ask_git(root, "log", *options, "--end-of-options", tip, "--")
    if not log:
        return Ancestry({tip: 0})
    rows = [line.split() for line in log.splitlines()]
    places: dict[str, int] = {}
    for place, (commit, tree, *_) in enumerate(rows):
        places[commit] = place
        places.setdefault(tree, place)
    ends = [row[0] for row in rows if len(row) == 3] if len(rows) < _DEPTH_TO_FETCH else []
    hidden = {commit: parents for commit in ends if (parents := parents_of(root, commit))}
    if not hidden:
        return Ancestry(places, min(float(row[2]) for row in rows))
    for parents in hidden.values():
        places = dict.fromkeys(parents, len(rows)) | places
    return Ancestry(places, None, tuple(hidden))


def parents_of(root: Path, commit: str) -> list[str]:
    """The parents that the commit itself names, which a shallow clone hides from `git log`."""
    header = (ask_git(root, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def deepened(root: Path, tip: str, known: Ancestry) -> Ancestry:
    """The ancestry after fetching what a shallow clone lacks, or `known` if that fails."""
    if known.edges and fetch(root, *known.edges, depth=_DEPTH_TO_FETCH):
        return ancestry(root, tip)
    return known


def fetch(root: Path, *wanted: str, depth: int) -> bool:
    """Fetch commits or refspecs from origin, or else the first remote. Returns whether it could."""
    from filelock import FileLock

    remotes, folder = (ask_git(root, "remote") or "").split(), git_folder(root)
    if not (remotes and folder):
        return False
    remote = "origin" if "origin" in remotes else remotes[0]
    command = ["fetch", *fetch_options(folder, depth), "--", remote, *wanted]
    with suppress(OSError), FileLock(folder / LOCK_FILE, timeout=_SECONDS_TO_FETCH):
        return run_git(root, *command, timeout=_SECONDS_TO_FETCH, detached=True).returncode == 0
    return False


def fetch_options(git_folder: Path, depth: int) -> list[str]:
    """Options for a fetch that leaves the user's refs alone, and keeps a whole clone whole."""
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head"]
    options += ["--no-auto-gc", "--refmap="]
    return [*options, f"--depth={depth}"] if (git_folder / "shallow").exists() else options
