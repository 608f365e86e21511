"""Moved to `nofluke.suite.editor`."""
