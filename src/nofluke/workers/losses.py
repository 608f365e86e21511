"""Moved."""

from nofluke.workers.supervisor import limits_of  # noqa: F401
