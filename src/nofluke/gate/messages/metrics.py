"""Moved."""

from nofluke.gate.metrics.change import (
    amount,  # noqa: F401
    cases_text,  # noqa: F401
    move_text,  # noqa: F401
    signed,  # noqa: F401
    size_text,  # noqa: F401
)
