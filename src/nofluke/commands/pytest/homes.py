"""Moved."""

from nofluke.sources.pytest_plan import PytestStart as Start  # noqa: F401
from nofluke.sources.pytest_plan import home_of  # noqa: F401
