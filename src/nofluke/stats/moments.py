"""Moved."""

from nofluke.stats.means import (
    combined,  # noqa: F401
    rounded,  # noqa: F401
    significant,  # noqa: F401
)
