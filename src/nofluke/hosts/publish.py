"""Moved."""

from nofluke.hosts.registry import publish, publish_warnings  # noqa: F401
