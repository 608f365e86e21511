"""Moved."""

from nofluke.lifecycle.quarantine import (
    earlier_passes,  # noqa: F401
    history_problems,  # noqa: F401
    refuse_hidden_regressions,  # noqa: F401
    runs_behind,  # noqa: F401
)
