"""Write text into a CSV cell so that a spreadsheet shows it as that text, and read it back."""

import re

from nofluke.formats.escape import visible_lines
from nofluke.formats.storable import abridged

# Excel cuts a cell at 32,767 characters, and counts an emoji as two.
_LONGEST_CELL = 16_000
# What a spreadsheet would run as a formula, or rewrite as a number or a date, such as 007 or 1/2.
_NOT_KEPT_AS_TEXT = re.compile(
    r"\s*['=+\-@\uff1d\uff0b\uff0d\uff20]|\t|(?![1-9]\d{0,9}\Z|0\Z)(?=.{0,40}\Z)(?=.*\d)"
    r"(?:[\d\s.,:/%$\u20ac\u00a3()e+-]|[ap]m|(?:jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec)"
    r"[a-z]*+)++\Z",
    re.IGNORECASE,
)


def as_cell(text: str) -> str:
    text = abridged(visible_lines(text), _LONGEST_CELL)
    return f"'{text}" if _NOT_KEPT_AS_TEXT.match(text) else text


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_KEPT_AS_TEXT.match(cell[1:]) else cell


def is_saved_form(cell: str, text: str) -> bool:
    """Whether `cell` is `text` after a trip through a spreadsheet, which may change its spaces, its
    quotes, the case of `true` and any letter that its encoding lacks."""

    def bare(written: str) -> str:
        return re.sub(r"[\s'\"?]", "", written).lower()

    saved, ours = bare(cell), bare(as_cell(text))
    return saved in (ours, ours.encode("ascii", "ignore").decode())
