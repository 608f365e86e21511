"""TOML, with the line of each key."""

import re
import tomllib
from pathlib import Path

from nofluke.formats import limits
from nofluke.formats.document import Document, KeyPath
from nofluke.formats.text import place, read_text
from nofluke.model.errors import UsageError

_KEY = r"""(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')"""
_DOTTED = rf"{_KEY}(?:\s*\.\s*{_KEY})*"
_HEADER = re.compile(rf"\s*(\[\[?)\s*({_DOTTED})\s*\]\]?\s*(#.*)?$")
_ASSIGNMENT = re.compile(rf"\s*({_DOTTED})\s*=")


def read_toml(path: Path) -> Document:
    text = read_text(path)
    try:
        value = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        cause, _, where = str(error).rpartition(" (at ")
        line = re.match(r"line (\d+)", where)
        raise UsageError(
            f"not valid TOML: {cause}",
            place=place(path, int(line[1]) if line else text.count("\n") or 1),
            fix="Put text in quotes, write true and false in lower case, and use a decimal point.",
        ) from None
    except RecursionError:
        raise UsageError(limits.TOO_DEEP, place=place(path), fix="Flatten the data.") from None

    def line_of(keys: KeyPath) -> int:
        lines = _key_lines(text)
        prefixes = (tuple(keys[:length]) for length in range(len(keys), 0, -1))
        return next((lines[prefix] for prefix in prefixes if prefix in lines), 1)

    return Document(value, path, line_of)


def _key_lines(text: str) -> dict[tuple[str | int, ...], int]:
    """The first line of every table and key. Keys inside an inline table are not listed."""
    lines: dict[tuple[str | int, ...], int] = {}
    array_lengths: dict[tuple[str | int, ...], int] = {}
    table: tuple[str | int, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := _HEADER.match(line):
            table = _split(header[2])
            if header[1] == "[[":
                array_lengths[table] = array_lengths.get(table, 0) + 1
                table = (*table, array_lengths[table] - 1)
            keys = table
        elif assignment := _ASSIGNMENT.match(line):
            keys = table + _split(assignment[1])
        else:
            continue
        for length in range(1, len(keys) + 1):
            lines.setdefault(keys[:length], number)
    return lines


def _split(dotted: str) -> tuple[str, ...]:
    return tuple(part.strip("\"'") for part in re.findall(_KEY, dotted))
