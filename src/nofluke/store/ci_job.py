"""Moved."""

from nofluke.hosts.host import CiJob  # noqa: F401
from nofluke.hosts.registry import ci_job  # noqa: F401
