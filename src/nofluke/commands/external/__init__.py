"""Trials of other tools: `exec` and `import`."""
