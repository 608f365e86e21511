"""Moved to `nofluke.suite.quarantine`."""

from nofluke.suite.quarantine import (
    QUARANTINE_FILE,  # noqa: F401
    FileEntry,  # noqa: F401
    read_quarantine_file,  # noqa: F401
)
