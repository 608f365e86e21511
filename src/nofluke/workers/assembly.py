"""Moved."""

from nofluke.workers.worker import Listeners  # noqa: F401
from nofluke.workers.worker import Worker as Executor  # noqa: F401
