"""Moved to `nofluke.formats.writes`."""

from nofluke.formats.writes import alone_with  # noqa: F401
