"""Moved."""

from nofluke.targets.imports import ClientUnusable, Imports, with_context  # noqa: F401
