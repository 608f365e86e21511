"""Forwards."""

from nofluke.pytest_plugin.reports import ERRORED  # noqa: F401
from nofluke.pytest_plugin.reports import TrialReports as Shown  # noqa: F401
