"""Moved to `nofluke.store.shared`."""

from nofluke.store.shared import (
    Transfer,  # noqa: F401
    decode_received,  # noqa: F401
    is_news,  # noqa: F401
    store_received,  # noqa: F401
)
