"""Moved."""

from nofluke.commands.bisect.search import bisect_case  # noqa: F401
