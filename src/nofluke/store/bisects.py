"""Moved to `nofluke.store.searches`."""

from nofluke.store.searches import (
    bisect_file,  # noqa: F401
    read_probes,  # noqa: F401
    write_probes,  # noqa: F401
)
