"""Moved to `nofluke.store.searches`."""

from nofluke.store.searches import (
    LATEST,  # noqa: F401
    StoredSweep,  # noqa: F401
    find_sweep,  # noqa: F401
    write_sweep,  # noqa: F401
)
