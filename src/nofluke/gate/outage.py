"""Moved."""

from nofluke.gate.errors import (
    hit_outage,  # noqa: F401
    too_many_errors,  # noqa: F401
)
