"""Look for flakiness and hidden retries in a project's CI."""
