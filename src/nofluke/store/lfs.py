"""Put the contents of Git LFS files in the place of their pointers."""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path

from nofluke.formats.text import lfs_digest
from nofluke.store.git import ask_git, git_names

_DIGEST = re.compile(rb"oid sha256:([0-9a-f]+)")


def fill_pointers(folder: Path, today: Path) -> list[str]:
    """Returns those that could not be had. What is a pointer today too is left as one."""
    wanted = {
        name: digest
        for name in git_names(folder, "ls-files", "-z", ":(attr:filter=lfs)")
        if (digest := _pointed_to(folder / name)) and not _pointed_to(today / name)
    }
    if not wanted:
        return []
    objects = today / (ask_git(today, "rev-parse", "--git-common-dir") or ".git") / "lfs/objects"
    for name, digest in list(wanted.items()):
        for source in (objects / digest[:2] / digest[2:4] / digest, today / name):
            if _digest_of(source) == digest:
                shutil.copyfile(source, folder / name)
                del wanted[name]
                break
    if wanted:
        ask_git(folder, "lfs", "pull", "--include", ",".join(wanted))
    return [name for name in wanted if _pointed_to(folder / name)]


def _pointed_to(path: Path) -> str | None:
    with suppress(OSError):
        if lfs_digest(path) and (found := _DIGEST.search(path.read_bytes())):
            return found[1].decode()
    return None


def _digest_of(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None
