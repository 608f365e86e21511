"""Moved."""

from nofluke.commands.setup_step import run_setup  # noqa: F401
