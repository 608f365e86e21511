"""Moved."""

from nofluke.model.trial import Probe  # noqa: F401
