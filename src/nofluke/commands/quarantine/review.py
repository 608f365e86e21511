"""Moved."""

from nofluke.commands.quarantine import review_quarantine  # noqa: F401
