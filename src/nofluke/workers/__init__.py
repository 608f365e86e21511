"""Make trials."""
