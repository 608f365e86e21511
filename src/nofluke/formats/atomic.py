"""Moved to `nofluke.formats.writes`."""

from nofluke.formats.writes import (
    write_atomically,  # noqa: F401
    writing,  # noqa: F401
)
