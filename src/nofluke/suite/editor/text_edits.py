"""Set or remove an entry in the text of a JSON, CSV or TOML file, and helpers that YAML shares.

The text still has its own line endings. `fields` is the new entry, or None to remove it.
"""

import json
import re
from collections.abc import Iterator
from datetime import date
from itertools import filterfalse
from pathlib import Path
from typing import Any

from nofluke.formats.document import KeyPath
from nofluke.formats.json_files import members, skip_separators
from nofluke.formats.tables import Row, Table, written_cells
from nofluke.suite.case_tables import column_keys

Fields = dict[str, str | date]

KEY = "quarantine"

_NULL_ENTRY = re.compile(rf'"{KEY}"\s*:\s*null')

# This reads as an empty cell, and tells `quarantine release` that the row was once shorter.
_PADDING = '" "'

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_ENDING = re.compile(r"\r\n|\r|\n")


def edit_json(text: str, keys: KeyPath, fields: Fields | None, start: int = 0) -> str:
    """Edit the row at `keys` of the JSON value that follows the offset `start`."""
    start = skip_separators(text, start)
    for key in keys:
        start = members(text, start)[key].value_start
    found = members(text, start)
    every, own = list(found.values()), found.get(KEY)
    if fields is None:
        if own is None:
            return text
        # If other rows have a null entry, as in an export, this row had one too.
        if _NULL_ENTRY.search(text) or len(every) == 1:
            return spliced(text, own.value_start, own.end, "null")
        if number := every.index(own):
            return spliced(text, every[number - 1].end, own.end)
        return spliced(text, own.start, every[1].start)
    last = every[-1]
    colon = text[last.start : last.value_start].rpartition('"')[2]
    separators = (",", ":") if colon == ":" else (", ", ": ")
    value = json.dumps(fields, default=str, ensure_ascii=False, separators=separators)
    if own:
        return spliced(text, own.value_start, own.end, value)
    before = text[start + 1 : last.start]
    gap = before[len(before.rstrip()) :] or separators[0][1:]
    return spliced(text, last.end, last.end, f',{gap}"{KEY}"{colon}{value}')


def edit_table(text: str, path: Path, line: int, fields: Fields | None) -> str:
    """Edit the row on this line of a CSV or TSV file.

    Missing columns are added to the header and to that row alone, so no other row changes. They
    are removed again once no row has a cell under them.
    """
    sheet = _Sheet(text, path)
    row = next(row for row in sheet.rows if row.line == line)
    header, cells = sheet.cells(sheet.header), sheet.cells(row)
    if fields is None:
        others = [sheet.cells(other) for other in sheet.rows if other is not row]
        sheet.clear(header, cells, others)
    else:
        sheet.fill(header, cells, fields)
    sheet.put(sheet.header, header)
    sheet.put(row, cells)
    return "".join(sheet.lines)


class _Sheet:
    """A table that is being edited. Its cells are as written, quotes and spaces included."""

    def __init__(self, text: str, path: Path) -> None:
        table = Table(path, required=["id"])
        self.delimiter = table.delimiter
        self.header = Row(table.header_line, table.header_line, {})
        self.rows = list(table.rows())
        self.lines = lines_of(text)
        self.columns = {
            keys[1]: number
            for number, name in enumerate(table.columns)
            if (keys := column_keys(name)) and keys[0] == KEY
        }

    def cells(self, row: Row) -> list[str]:
        return written_cells("".join(self.lines[row.line - 1 : row.last_line]), self.delimiter)

    def put(self, row: Row, cells: list[str]) -> None:
        last = self.lines[row.last_line - 1]
        text = self.delimiter.join(cells) + last[len(last.rstrip("\r\n")) :]
        self.lines[row.line - 1 : row.last_line] = [text] + [""] * (row.last_line - row.line)

    def fill(self, header: list[str], cells: list[str], fields: Fields) -> None:
        for name in fields:
            if name not in self.columns:
                self.columns[name] = len(header)
                header.append(f"{KEY}_{name}")
        cells += [_PADDING] * (max(self.columns.values()) + 1 - len(cells))
        for name, value in fields.items():
            cell = str(value)
            if self.delimiter in cell or '"' in cell:
                cell = '"' + cell.replace('"', '""') + '"'
            cells[self.columns[name]] = cell

    def clear(self, header: list[str], cells: list[str], others: list[list[str]]) -> None:
        """Make the entry's cells look like those of the `others` that have no entry."""
        usual = max(filterfalse(self._has_entry, others), key=len, default=[])
        ours = set(self.columns.values())
        while len(cells) > len(usual) and len(cells) - 1 in ours:
            cells.pop()
        for number in ours.intersection(range(len(cells))):
            cells[number] = usual[number] if number < len(usual) else ""
        while cells[-1] == _PADDING:
            cells.pop()
        widest = max(map(len, [cells, *others]))
        while len(header) > widest and len(header) - 1 in ours and header[-1].startswith(f"{KEY}_"):
            header.pop()

    def _has_entry(self, cells: list[str]) -> bool:
        return any(cells[n].strip(' "') for n in self.columns.values() if n < len(cells))


def edit_toml(text: str, name: str, fields: Fields | None) -> str:
    """Edit the top-level table `name`: `[quarantine]` in a case, `["ID"]` in `quarantine.toml`.

    Only the entry's own lines are replaced by tomlkit's output. Writing the whole file with it
    would mix line endings, and could reorder other tables.
    """
    import tomlkit

    for part in _toml_parts(text, name):
        # White space is left out of the search, since tomlkit does not give all of it back.
        pattern = r"\s*".join(map(re.escape, "".join(part.split())))
        if (found := re.search(rf"(?<![^\r\n])[ \t]*{pattern}[ \t]*(?![^\r\n])", text)) is None:
            raise LookupError(name)
        start, end = found.span()
        if not part.lstrip().startswith("["):  # an inline table, or one dotted key
            text = without_lines(text, start, end)
        elif fields is None:
            return _without_table(text, start, end)
        else:
            entry: Any = tomlkit.parse(_ENDING.sub("\n", found[0]) + "\n")
            for key, value in fields.items():
                if str(entry[name].get(key)) != str(value):
                    entry[name][key] = value
            edited = entry.as_string().rstrip("\n")
            return spliced(text, start, end, edited.replace("\n", ending_of(text[start:] + text)))
    return _with_table(text, tomlkit.dumps({name: fields})) if fields else text


def _toml_parts(text: str, name: str) -> Iterator[str]:
    """The text of each table or assignment that defines the top-level key `name`."""
    import tomlkit.items

    for key, item in tomlkit.parse(_ENDING.sub("\n", text)).body:
        if key is not None and key.key == name:
            # tomlkit counts the comments below a table as its own, but they belong to the next one.
            body = item.value.body if isinstance(item, tomlkit.items.Table) else []
            while body and body[-1][0] is None:
                body.pop()
            part = tomlkit.document()
            part.body.append((key, item))
            yield part.as_string()


def _with_table(text: str, table: str) -> str:
    """Append a table after a blank line. The file ends in a line ending only if it did before."""
    if not text:
        return table
    ending = ending_of(lines_of(text)[-1] + text)  # that of the last line, if it has one
    added = ending + table.rstrip("\n").replace("\n", ending)
    return text + (added + ending if text.endswith(("\n", "\r")) else ending + added)


def _without_table(text: str, start: int, end: int) -> str:
    """Remove a table, with the blank line above it or, at the top of the file, below it."""
    if not start:
        return without_lines(text, start, end).removeprefix(ending_of(text))
    above = line_start(text, start - (2 if text.endswith("\r\n", 0, start) else 1))
    return without_lines(text, start if text[above:start].strip() else above, end)


def lines_of(text: str) -> list[str]:
    """The lines with their endings. Unlike `str.splitlines`, this does not split at U+2028."""
    return _LINE.findall(text)


def ending_of(text: str) -> str:
    match = _ENDING.search(text)
    return match[0] if match else "\n"


def line_start(text: str, position: int) -> int:
    return max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1


def line_end(text: str, position: int) -> int:
    match = _ENDING.search(text, position)
    return match.start() if match else len(text)


def spliced(text: str, start: int, end: int, new: str = "") -> str:
    return text[:start] + new + text[end:]


def without_lines(text: str, start: int, end: int) -> str:
    """Remove the lines from offset `start` to `end`, whether or not the last has an ending."""
    start, end = line_start(text, start), line_end(text, end)
    if start:
        return spliced(text, start - (2 if text.endswith("\r\n", 0, start) else 1), end)
    return text[end + (2 if text.startswith("\r\n", end) else 1) :]
