"""Moved to `nofluke.store.index`."""

from nofluke.store.index import (
    find_folder,  # noqa: F401
    find_run,  # noqa: F401
)
