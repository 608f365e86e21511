"""Rules that keep quarantine honest."""
