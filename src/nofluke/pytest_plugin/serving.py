"""Moved."""

from nofluke.pytest_plugin.base_hooks import quieten  # noqa: F401
