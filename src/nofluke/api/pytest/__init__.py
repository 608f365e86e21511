"""Trials that pytest takes."""
