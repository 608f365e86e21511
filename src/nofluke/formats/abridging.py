"""Moved to `nofluke.formats.storable`."""

from nofluke.formats.storable import (
    abridged,  # noqa: F401
    abridged_data,  # noqa: F401
    abridged_steps,  # noqa: F401
    as_text,  # noqa: F401
    plain_data,  # noqa: F401
)
