"""Moved."""

from nofluke.gate.sampler import (
    Sampler,  # noqa: F401
    next_trials,  # noqa: F401
)
