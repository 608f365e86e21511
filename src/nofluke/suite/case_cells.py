"""Moved to `nofluke.suite.case_tables`."""

from nofluke.suite.case_tables import (
    NAME_LISTS,  # noqa: F401
    PHRASE_LISTS,  # noqa: F401
    TOOL_LISTS,  # noqa: F401
)
