"""Moved to `nofluke.suite.loader`."""

from nofluke.suite.loader import (
    Suite,  # noqa: F401
    load_suite,  # noqa: F401
    parse_overrides,  # noqa: F401
    read_config,  # noqa: F401
)
