"""Moved."""

from nofluke.audit.lint.findings import spares_wrong_answers  # noqa: F401
