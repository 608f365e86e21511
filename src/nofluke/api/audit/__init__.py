"""`lint` and `triage`."""
