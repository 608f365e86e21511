"""Find the commit behind a pass rate that fell."""
