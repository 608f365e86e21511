"""Write files safely, and report a write that fails as the user's trouble and not as a bug."""

import errno
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nofluke.formats.text import shown
from nofluke.model.errors import UsageError

# These are matched as text, because shutil, sqlite, git and a worker process pass on no errno.
_NO_SPACE = re.compile(
    "|".join(re.escape(os.strerror(code)) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    + "|No usable temporary directory|database or disk is full|Out of diskspace"
)


class NoSpaceError(Exception):
    """A write failed for lack of space. `path` is what was being written, if that is known.

    This is neither an OSError nor a UsageError, because much code carries on after those: without
    a base commit, say. A full disk must not change a verdict, so only `needing_space` catches it.
    """

    def __init__(self, cause: str, path: Path | None = None) -> None:
        super().__init__(cause)
        self.path = path


def refuse_if_no_space(error: object, path: Path | None = None) -> None:
    """Raise NoSpaceError if an exception, or a program's error output, tells of a lack of space."""
    if found := _NO_SPACE.search(str(error)):
        raise NoSpaceError(found[0], path) from None


@contextmanager
def needing_space() -> Iterator[None]:
    """Turn any exception that comes from a lack of space into a usage error.

    The command line, the pytest plugin and `nofluke.run` each run inside this.
    """
    try:
        yield
    except NoSpaceError as error:
        raise _no_space(str(error), error.path) from None
    except Exception as error:
        if not isinstance(error, UsageError) and (found := _NO_SPACE.search(str(error))):
            raise _no_space(found[0], None) from None
        raise


def _no_space(cause: str, path: Path | None) -> UsageError:
    """If the file is not known, name the temporary or the working folder, whichever is fuller."""
    import tempfile

    # `gettempdir()` would try to write a file, so use only what it has already found.
    temporary = Path(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")
    path = path or min(temporary, Path(), key=_free_bytes)
    if cause == os.strerror(errno.EFBIG):
        fix = "Raise the limit on the size of a file (`ulimit -f`), or use another disk."
    elif path == temporary or str(path).startswith(str(temporary / "nofluke-")):
        fix = "Free some space there, or set TMPDIR to a folder that has room."
    else:
        fix = "Free some space on that disk."
    place = shown(path) if path.name else os.path.realpath(path)
    return UsageError(f"cannot be written ({cause})", place=place, fix=fix)


def _free_bytes(folder: Path) -> int:
    import shutil

    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return 0


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a usage error, or into NoSpaceError."""
    try:
        yield
    except OSError as error:
        refuse_if_no_space(error, path)
        raise UsageError(
            f"cannot be written ({error.strerror})",
            place=shown(path),
            fix="Check the path, its permissions and the free space on the disk.",
        ) from None


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Replace a file so that a reader, or a crash, sees either the old content or the new."""
    pieces = [data] if isinstance(data, bytes) else data
    with writing(path):
        if path.exists() and not path.is_file() and not path.is_dir():
            path.write_bytes(b"".join(pieces))  # /dev/stdout and pipes must not be replaced
            return
        with draft_of(path) as draft, draft.open("xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A name for a new file, which replaces `path` if the block ends without an error.

    The file keeps its permissions, and a symbolic link is written through.
    """
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        with suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def alone_with(path: Path) -> Iterator[None]:
    """Hold a lock while rewriting a project's file, so that two commands lose no change.

    The lock file is in the temporary folder, because git would see one in the project.
    """
    import tempfile

    from filelock import FileLock

    from nofluke.formats.digest import short_digest

    name = short_digest([str(path.resolve()), str(Path.home())])
    lock = Path(tempfile.gettempdir(), f"nofluke-{name}.lock")
    with writing(lock):
        held = FileLock(lock).acquire()
    with held:
        yield


def try_lock(descriptor: int) -> bool | None:
    """Lock an open file until it is closed or the process ends, so that a kill leaves no lock.

    Returns False if another process holds the lock, and None where there are no locks, as on
    Windows and some network file systems.
    """
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True
