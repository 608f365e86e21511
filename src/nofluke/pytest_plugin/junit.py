"""Forwards."""

from nofluke.pytest_plugin.reports import list_every_trial  # noqa: F401
