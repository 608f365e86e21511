"""Finding regressions against stored counts, for runs and cases that have no base commit."""
