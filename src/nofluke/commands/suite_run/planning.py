"""Moved."""

from nofluke.sources.suite_plan import (
    Plan,  # noqa: F401
    plan_suite,  # noqa: F401
)
