"""Forwards."""

from typing import Any


def Graders(*parts: Any) -> Any:  # transitional
    return parts
