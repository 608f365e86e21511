"""Moved."""

from nofluke.analysis.compare import compare_metrics  # noqa: F401
