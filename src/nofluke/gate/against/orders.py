"""Moved."""

from nofluke.gate.sampler import Order  # noqa: F401
