"""Forwards."""

from nofluke.targets.target import Overrun, RunsOn, Target, TimeLeft  # noqa: F401
