"""Moved."""

from nofluke.stats.sequential import (
    MOST_ROUNDS,  # noqa: F401
    bound,  # noqa: F401
    is_futile,  # noqa: F401
    screening_score,  # noqa: F401
    weight,  # noqa: F401
)
from nofluke.stats.sequential import RoundScore as Score  # noqa: F401
