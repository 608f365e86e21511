"""Moved."""

from nofluke.importers.files import Before  # noqa: F401
