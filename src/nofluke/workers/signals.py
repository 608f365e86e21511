"""Moved."""

from nofluke.workers.exits import terminate_as_interrupt  # noqa: F401
