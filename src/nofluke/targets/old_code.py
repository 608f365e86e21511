"""Moved."""

# transitional
from nofluke.targets.base_imports import LAYOUT_FILE, SEEN_FILE, __file__  # noqa: F401
