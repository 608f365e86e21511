"""Moved to `nofluke.store.runs`."""

from nofluke.store.runs import require_whole_journal  # noqa: F401
