"""Moved."""

from nofluke.commands.accept import accept_run  # noqa: F401
