"""Moved to `nofluke.store.git`."""

from nofluke.store.git import (
    Ancestry,  # noqa: F401
    ancestry,  # noqa: F401
    deepened,  # noqa: F401
    fetch,  # noqa: F401
    parents_of,  # noqa: F401
)
