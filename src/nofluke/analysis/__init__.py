"""Readings of stored runs that gate nothing."""
