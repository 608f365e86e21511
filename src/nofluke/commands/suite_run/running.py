"""Moved."""

from nofluke.commands.run import (
    run_suite,  # noqa: F401
    run_suites,  # noqa: F401
)
