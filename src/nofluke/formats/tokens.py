"""Moved."""

from nofluke.formats.prices import Tokens, tokens_in  # noqa: F401
