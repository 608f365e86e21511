"""Let commands that rewrite one of the project's files take turns."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nofluke.formats.atomic import writing
from nofluke.formats.digest import short_digest


@contextmanager
def alone_with(path: Path) -> Iterator[None]:
    """Two at once would each write the file without the other's change.

    The lock is kept out of the project, where git would see it.
    """
    from filelock import FileLock

    name = short_digest([str(path.resolve()), str(Path.home())])
    lock = Path(tempfile.gettempdir(), f"nofluke-{name}.lock")
    with writing(lock):
        held = FileLock(lock).acquire()
    with held:
        yield
