"""Moved."""

from nofluke.report.reasons import what_went_wrong  # noqa: F401
