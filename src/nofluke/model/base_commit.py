"""Moved."""

from nofluke.model.summary import (
    AUTO,  # noqa: F401
    NO_BASE,  # noqa: F401
    BaseCommit,  # noqa: F401
    Choice,  # noqa: F401
    Doubt,  # noqa: F401
    DoubtKind,  # noqa: F401
)
