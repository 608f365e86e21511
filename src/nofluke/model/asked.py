"""Moved."""

from nofluke.model.summary import Asked  # noqa: F401
