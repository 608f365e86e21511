"""The model providers that a suite can name. Each is one file, listed in `table.py`."""
