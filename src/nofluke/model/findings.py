"""Moved."""

from nofluke.model.summary import (
    BaselineReport,  # noqa: F401
    BaselineSource,  # noqa: F401
    EarlierAttempt,  # noqa: F401
    Regression,  # noqa: F401
)
