"""Moved."""

from nofluke.gate.baseline.criteria import (
    project_criteria,  # noqa: F401
    run_criteria,  # noqa: F401
)
