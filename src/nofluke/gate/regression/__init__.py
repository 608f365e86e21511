"""Whether a case or the suite fell."""
