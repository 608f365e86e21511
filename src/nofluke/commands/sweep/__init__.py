"""Choose among variants of a suite's settings."""
