"""Moved."""

from nofluke.gate.errors import by_class  # noqa: F401
