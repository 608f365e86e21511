"""Moved."""

from nofluke.commands.quarantine import EntryRequest as Request  # noqa: F401
from nofluke.commands.quarantine import (
    add_entry,  # noqa: F401
    release_entry,  # noqa: F401
)
