"""Moved."""

from nofluke.audit.lint.project import lint_text  # noqa: F401
