"""Forwards."""

from nofluke.targets.context import mark_folders_with, new_mark, remove_folders_marked  # noqa: F401
