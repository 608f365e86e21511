"""A branch of files on a remote, read and changed with no work tree and no index.

git runs in the user's clone, where a CI system keeps its credentials. Nothing is ever forced: a
push that another job has overtaken is refused, and is then made again on top of theirs.
"""

import shlex
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from nofluke.formats.limits import MIB
from nofluke.formats.secrets import mask_text
from nofluke.formats.writes import writing
from nofluke.model.errors import UsageError
from nofluke.model.words import shortened
from nofluke.store.git import (
    LOCK_FILE,
    ask_git,
    fetch_options,
    git_folder,
    is_refused_for_its_owner,
    run_git,
)

_FETCHED, _OUTGOING = "refs/nofluke/fetched", "refs/nofluke/outgoing"
_SECONDS_FOR_GIT = 600
_BYTES_AT_ONCE = 32 * MIB


class GitRefused(Exception):
    """A git command failed. The message is git's own, on one line and without credentials."""


class Blob(NamedTuple):
    id: str
    size: int


class Branch:
    """`commit` and `files` are as last fetched. `commit` is None if the branch does not exist."""

    def __init__(self, root: Path, remote: str, name: str) -> None:
        self.root, self.remote, self.name = root, remote, name
        self.commit: str | None = None
        self.files: dict[str, Blob] = {}
        self._ref = f"refs/heads/{name}"
        folder = git_folder(root)
        if folder is None and is_refused_for_its_owner(root):
            trust = f"git config --global --add safe.directory {shlex.quote(str(root))}"
            cause = "git refuses this clone, since another user owns it"
            raise UsageError(cause, place=root, fix=f"If you trust it, run `{trust}`.")
        if folder is None:
            fix = "Run this in a clone of your repository, with git installed."
            raise UsageError("git finds no repository here", place=root, fix=fix)
        if ask_git(root, "check-ref-format", self._ref) is None:
            fix = 'Use a name such as "nofluke-history".'
            raise UsageError(f'"{name}" cannot name a branch', place="[history] branch", fix=fix)
        if remote not in (ask_git(root, "remote") or "").split("\n"):
            fix = "Add it with `git remote add`, or name another with --remote."
            raise UsageError(f'this clone has no remote "{mask_text(remote)}"', fix=fix)
        self._git_folder, self._lock_file = folder, folder / LOCK_FILE

    def __str__(self) -> str:
        return f"{self.remote}/{self.name}"

    def locked(self) -> AbstractContextManager[object]:
        """A lock on the clone, since processes that share a clone also share our two refs."""
        with writing(self._lock_file):
            return FileLock(self._lock_file).acquire()

    def fetch(self) -> None:
        self.commit, self.files = None, {}
        listed = self._git("ls-remote", "--", self.remote, self._ref).decode(errors="replace")
        if self._ref not in listed.split():
            return
        options = [*fetch_options(self._git_folder, depth=1), "--no-filter"]
        self._git("fetch", *options, "--", self.remote, f"+{self._ref}:{_FETCHED}")
        self.commit = self._git("rev-parse", _FETCHED).decode().strip()
        tree = self._git("ls-tree", "-r", "-l", "-z", "--full-tree", self.commit)
        for line in tree.split(b"\0")[:-1]:
            about, _, path = line.decode(errors="replace").partition("\t")
            mode, _, blob, size = about.split()
            if mode.startswith("100") and size.isdecimal():
                self.files[path] = Blob(blob, int(size))

    def read(self, blobs: Iterable[Blob]) -> Iterator[bytes]:
        """Each blob's content, in order."""
        for batch in _batches(blobs):
            asked = "".join(f"{blob.id}\n" for blob in batch).encode()
            answer, end = self._git("cat-file", "--batch", given=asked), -1
            for blob in batch:
                start = answer.index(b"\n", end + 1) + 1
                end = start + blob.size
                yield answer[start:end]

    def push(self, written: Mapping[str, bytes], removed: Collection[str], why: str) -> None:
        """Push one commit on top of the one that was last fetched."""
        nobody = f"nofluke <nofluke@localhost> {int(time.time())} +0000"
        committer = ask_git(self.root, "var", "GIT_COMMITTER_IDENT") or nobody
        script = [f"reset {_OUTGOING}\ncommit {_OUTGOING}\ncommitter {committer}\n".encode()]
        script += [_sized(why.encode()), f"from {self.commit}\n".encode() if self.commit else b""]
        script += [f"D {path}\n".encode() for path in removed]
        for path, data in written.items():
            script += [f"M 100644 inline {path}\n".encode(), _sized(data)]
        self._git("fast-import", "--quiet", "--force", given=b"".join(script))
        # Pre-push hooks are written for code, and some stash the work tree.
        options = ["--no-verify", "--no-follow-tags", "--recurse-submodules=no"]
        self._git("push", "--quiet", *options, "--", self.remote, f"{_OUTGOING}:{self._ref}")

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        done = run_git(self.root, *arguments, given=given, timeout=_SECONDS_FOR_GIT)
        if done.returncode != 0:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise GitRefused(shortened(mask_text(said), 400))
        return done.stdout


def _sized(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)


def _batches(blobs: Iterable[Blob]) -> Iterator[list[Blob]]:
    batch: list[Blob] = []
    size = 0
    for blob in blobs:
        batch.append(blob)
        size += blob.size
        if size >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
