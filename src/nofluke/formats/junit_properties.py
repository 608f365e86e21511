"""Moved to `nofluke.formats.xml_files`."""

from nofluke.formats.xml_files import (
    mark_must_pass,  # noqa: F401
    must_pass,  # noqa: F401
)
