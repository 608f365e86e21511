"""What is expected of each case."""
