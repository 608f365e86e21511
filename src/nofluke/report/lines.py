"""Lay out sentences and tables for the terminal. All text is escaped here."""

import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nofluke.formats.escape import plain
from nofluke.model.words import percent

LABEL_WIDTH = 12
_COMMAND = re.compile(r"`(nofluke|pytest) [^`]*`")


class Line(NamedTuple):
    """Escaped text, of which a terminal shows `lead` in bold and `colour`."""

    lead: str = ""
    text: str = ""
    colour: str | None = None


def labelled(label: str, text: str, colour: str | None = None, margin: str = "") -> Iterator[Line]:
    """`text` wrapped beside its label."""
    lead = f"{margin}{label} ".ljust(LABEL_WIDTH)
    # Keep a command on one line, so that it can be copied. NUL is safe as a stand-in for its
    # spaces, since escaped text has none.
    text = _COMMAND.sub(lambda match: match[0].replace(" ", "\0"), plain(text))
    for piece in _wrapped(text, terminal_width() - len(lead)):
        yield Line(lead, piece.replace("\0", " "), colour)
        lead = " " * len(lead)


def sentences(*texts: str) -> Iterator[str]:
    """Each text wrapped to the terminal's width, with its later lines indented."""
    for text in texts:
        yield from _wrapped(plain(text), terminal_width(), "  ")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [list(map(plain, row)) for row in without_empty_columns(header, rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells if rows else ():
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def without_empty_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """The header and then the rows, in the columns that some row fills."""
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return [[row[column] for column in used] for row in (header, *rows)]


def rate_cell(rate: float | None) -> str:
    return "" if rate is None else percent(rate)


def score_cell(score: float | None) -> str:
    return "" if score is None else f"{score:.2f}"


def count_cell(count: int) -> str:
    return f"{count:,}" if count else ""


def terminal_width() -> int:
    return max(60, min(shutil.get_terminal_size((100, 24)).columns, 160))


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
