"""Forwards."""

from nofluke.pytest_plugin.options import rerun_notes  # noqa: F401
