"""Audit a repository's GitHub Actions history for flaky jobs."""
