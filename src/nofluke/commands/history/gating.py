"""Moved."""

from nofluke.commands.gate import gate_run  # noqa: F401
