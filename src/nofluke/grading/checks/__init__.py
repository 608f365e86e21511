"""The built-in checks. Each is defined in one file, and listed in `grading/table.py`."""
