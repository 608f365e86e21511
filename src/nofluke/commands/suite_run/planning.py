"""Moved."""

from nofluke.sources.suite_plan import Plan  # noqa: F401
