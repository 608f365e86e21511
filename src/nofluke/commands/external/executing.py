"""Moved."""

from nofluke.commands.exec import (
    ExecOptions,  # noqa: F401
    execute,  # noqa: F401
)
