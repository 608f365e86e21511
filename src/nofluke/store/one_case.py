"""Moved to `nofluke.store.lookup`."""

from nofluke.store.lookup import (
    CaseRecords,  # noqa: F401
    case_ids,  # noqa: F401
    index_cases,  # noqa: F401
    newest_folders,  # noqa: F401
    open_for_case,  # noqa: F401
)
