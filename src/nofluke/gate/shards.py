"""Moved."""

from nofluke.gate.verdict import shard_exit_code  # noqa: F401
