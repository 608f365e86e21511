"""Moved to `nofluke.formats.text`."""

from nofluke.formats.text import lfs_digest as is_pointer_file  # noqa: F401
from nofluke.formats.text import pointer_error  # noqa: F401
