"""Forwards."""

from nofluke.targets.target import raising  # noqa: F401
