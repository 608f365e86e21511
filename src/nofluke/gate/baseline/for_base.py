"""Moved."""

from nofluke.gate.baseline.settings import judge_of  # noqa: F401
