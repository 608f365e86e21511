"""Moved."""

from nofluke.gate.against.screen import likely_trials  # noqa: F401
