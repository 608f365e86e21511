"""Moved to `nofluke.formats.document`."""

from nofluke.formats.document import (
    Block,  # noqa: F401
    Renamed,  # noqa: F401
    Spelled,  # noqa: F401
)
