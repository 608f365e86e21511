"""Moved to `nofluke.suite.editor.files`."""

from nofluke.suite.editor.files import (
    edit_quarantine_file,  # noqa: F401
    edit_row,  # noqa: F401
    id_of,  # noqa: F401
)
