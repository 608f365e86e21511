"""Moved to `nofluke.suite.quarantine`."""

from nofluke.suite.quarantine import (
    QuarantineEntry,  # noqa: F401
    last_day,  # noqa: F401
    today,  # noqa: F401
    too_long,  # noqa: F401
)
