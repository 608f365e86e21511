"""Moved."""

from nofluke.gate.counts import (
    VALUES_MARK,  # noqa: F401
    View,  # noqa: F401
    base_trials,  # noqa: F401
    errors_as_failures,  # noqa: F401
    every_trial,  # noqa: F401
    graded,  # noqa: F401
    mostly_fails,  # noqa: F401
    same_definition,  # noqa: F401
    summed,  # noqa: F401
    without_values,  # noqa: F401
)
