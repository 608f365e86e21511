"""Moved."""

from nofluke.commands.run import (
    check_options,  # noqa: F401
    run_suite,  # noqa: F401
    run_suites,  # noqa: F401
)
