"""Cost, time, scores and the user's own numbers: how they moved, and their limits."""
