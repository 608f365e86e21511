"""Moved."""

from nofluke.commands.merge import merge_runs  # noqa: F401
