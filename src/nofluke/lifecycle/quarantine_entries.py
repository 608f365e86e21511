"""Moved."""

from nofluke.lifecycle.quarantine import with_entry  # noqa: F401
