"""Moved."""

from nofluke.gate.against.screen import sensitivity  # noqa: F401
