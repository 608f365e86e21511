"""Moved."""

from nofluke.gate.errors import (
    breakdown,  # noqa: F401
    scored,  # noqa: F401
    scores_errors,  # noqa: F401
    was_stopped,  # noqa: F401
)
