"""Run an earlier commit as its old self, and say where it is not."""
