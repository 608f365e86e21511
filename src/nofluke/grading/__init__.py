"""How an output is graded."""
