"""Find retry policies that hide regressions."""
