"""Moved."""

from nofluke.audit.lint.project import lint  # noqa: F401
