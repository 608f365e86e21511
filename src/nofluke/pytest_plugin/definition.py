"""Forwards."""

from nofluke.pytest_plugin.cases import definition_hash  # noqa: F401
