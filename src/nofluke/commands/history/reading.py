"""Moved."""

from nofluke.commands.history import read_history  # noqa: F401
