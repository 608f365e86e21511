"""Moved."""

from nofluke.cli.commands.trials import run_command as command  # noqa: F401
