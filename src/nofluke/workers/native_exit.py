"""Moved."""

from nofluke.workers.exits import native_exit_through_python  # noqa: F401
