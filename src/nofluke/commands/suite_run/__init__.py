"""Trials of our own suites: `run`, resume and `merge`."""
