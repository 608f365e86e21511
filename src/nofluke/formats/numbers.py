"""Moved to `nofluke.formats.values`."""

from nofluke.formats.values import Numbers  # noqa: F401
