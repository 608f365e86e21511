"""Moved."""

from nofluke.stats.sequential import log_odds_of_drop  # noqa: F401
