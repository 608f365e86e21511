"""Moved."""

from nofluke.gate.against.roles import base_named  # noqa: F401
