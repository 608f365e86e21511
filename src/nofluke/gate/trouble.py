"""Moved."""

from nofluke.gate.tally import (
    error_class,  # noqa: F401
    exception_in,  # noqa: F401
)
