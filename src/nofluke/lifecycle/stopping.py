"""Moved."""

from nofluke.lifecycle.stops import (
    INTERRUPTED,  # noqa: F401
    Stop,  # noqa: F401
    cap_reached,  # noqa: F401
)
