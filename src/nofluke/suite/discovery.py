"""Moved to `nofluke.suite.loader`."""

from nofluke.suite.loader import (
    Found,  # noqa: F401
    find_suites,  # noqa: F401
)
