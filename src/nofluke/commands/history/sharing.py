"""Moved."""

from nofluke.commands.history_sync import (
    add_history,  # noqa: F401
    pull_history,  # noqa: F401
    push_history,  # noqa: F401
)
