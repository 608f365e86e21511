"""Moved."""

from nofluke.stats.exact import ChangePoint as Change  # noqa: F401
from nofluke.stats.exact import change_point  # noqa: F401
