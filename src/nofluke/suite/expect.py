"""Moved."""

from nofluke.suite.case_schema import Expect  # noqa: F401
