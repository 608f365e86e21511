"""Moved."""

from nofluke.commands.run import resume_run  # noqa: F401
