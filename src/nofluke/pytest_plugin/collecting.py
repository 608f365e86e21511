"""Forwards."""

from nofluke.pytest_plugin.cases import collected_in, node_ids  # noqa: F401
