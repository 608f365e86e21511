"""Small pieces of English for messages."""

from collections.abc import Sequence


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """A share as a percentage. Only exactly 0 and 1 are shown as 0% and 100%."""
    if 0.999 < share < 1:
        return ">99.9%"
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}".replace(".0%", "%")


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def shared_length(*texts: str | list[str]) -> int:
    """How many characters or words the texts start with in common."""
    # What the first and the last in sorted order share, all those between them share too.
    first, last = min(texts), max(texts)
    return next((at for at, item in enumerate(first) if item != last[at]), len(first))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}... ({len(text) - most:,} more characters)"
