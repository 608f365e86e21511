"""Forwards."""

from nofluke.pytest_plugin.cases import planned_test  # noqa: F401
