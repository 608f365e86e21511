"""Moved."""

from nofluke.commands.import_ import import_results  # noqa: F401
