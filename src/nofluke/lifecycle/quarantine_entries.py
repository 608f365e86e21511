"""Moved."""

from nofluke.lifecycle.quarantine import (
    quarantine_from_file,  # noqa: F401
    with_entry,  # noqa: F401
)
