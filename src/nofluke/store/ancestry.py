"""Which commits lie behind a commit."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nofluke.store.git import ask_git, is_shallow

_MOST_COMMITS = 2000
_DEPTH_TO_FETCH = 100
_SECONDS_TO_FETCH = 120


class Ancestry(NamedTuple):
    """`places` numbers the commits and their trees from the tip back, children before parents.

    `since` is when the oldest of them was made. It is None where git cannot see far enough.
    `edges` are the commits at which a shallow clone ends too soon.
    """

    places: dict[str, int]
    since: float | None = None
    edges: tuple[str, ...] = ()

    def place(self, commit: str | None, tree: str | None) -> int | None:
        """A commit that was reworded or rebased is still known by its tree."""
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
    """A shallow clone hides them from `git log`, but the commit itself still names them."""
    header = (ask_git(root, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def deepened(root: Path, tip: str, known: Ancestry) -> Ancestry:
    """Fetches what a shallow clone lacks behind `tip`, if its remote will give it."""
    if known.edges and fetch(root, *known.edges, depth=_DEPTH_TO_FETCH):
        return ancestry(root, tip)
    return known


def fetch(root: Path, *wanted: str, depth: int) -> bool:
    """Commits or refspecs. `depth` is for a shallow clone: it would make a whole one shallow."""
    from filelock import FileLock

    remotes = (ask_git(root, "remote") or "").split()
    git_folder = ask_git(root, "rev-parse", "--git-common-dir")
    if not (remotes and git_folder):
        return False
    remote = "origin" if "origin" in remotes else remotes[0]
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head"]
    options += ["--no-auto-gc", "--refmap=", *([f"--depth={depth}"] if is_shallow(root) else [])]
    with (
        suppress(OSError, subprocess.TimeoutExpired),
        FileLock(root / git_folder / "nofluke.lock", timeout=_SECONDS_TO_FETCH),
    ):
        done = subprocess.run(
            ["git", "fetch", *options, "--", remote, *wanted],
            cwd=root,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS_TO_FETCH,
            start_new_session=True,  # so that ssh has no terminal to ask on
            check=False,
        )
        return done.returncode == 0
    return False
