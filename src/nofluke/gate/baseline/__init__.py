"""What is expected of each case, from its accepted counts and its history."""
