"""Moved."""

from nofluke.gate.regression.power import THIN_UNDER  # noqa: F401
