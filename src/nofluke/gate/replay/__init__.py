"""Decide, from recorded trials, which cases a change can touch. See docs/replay.md."""
