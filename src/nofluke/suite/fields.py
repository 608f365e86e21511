"""Moved."""

from nofluke.formats.fields import Day, Name, with_numbers  # noqa: F401
