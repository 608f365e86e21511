"""Where a run's trials come from: a suite of our own, pytest, or another tool's command."""
