"""Moved."""

from nofluke.report.view import view_of  # noqa: F401
