"""Moved."""

from nofluke.sources.suite import evidence_of  # noqa: F401
