"""Forwards."""

from nofluke.targets.target import OracleTarget  # noqa: F401
