"""Moved."""

from nofluke.sources.pytest_plan import (
    Collected,  # noqa: F401
    PytestOptions,  # noqa: F401
)
