"""Moved."""

from nofluke.retry.faults import says_no_key  # noqa: F401
