"""The tests against stored counts, and a run's findings from them and its base together."""
