"""Moved."""

from nofluke.grading.table import SLOW_CHECKS, grade, outcome_of  # noqa: F401
