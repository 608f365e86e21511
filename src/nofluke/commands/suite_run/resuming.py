"""Moved."""

from nofluke.commands.run import (
    reopen_run,  # noqa: F401
    resume_run,  # noqa: F401
)
