"""CSV and TSV as spreadsheets save them: any delimiter, a title above the header, blank rows."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from nofluke.formats import limits
from nofluke.formats.text import place, read_lines
from nofluke.model.errors import Problem, UsageError

_DELIMITERS = ",\t;|"


class NoHeaderError(UsageError):
    """No row names all the required columns. With `has_some_columns`, one is probably misnamed."""

    has_some_columns = False


class Row(NamedTuple):
    """`cells` is keyed by normalised column name. A row may span lines `line` to `last_line`.

    `quoted` names the columns whose cells stood in quotes. It is filled in only for a row in which
    some cell starts or ends with a space.
    """

    line: int
    last_line: int
    cells: dict[str, str]
    quoted: Collection[str] = ()


@dataclass(frozen=True)
class Table:
    """An open table. `rows` can be read once; a malformed row goes to `problems` instead."""

    columns: list[str]
    header_line: int
    delimiter: str
    rows: Iterator[Row]
    problems: list[Problem]
    headers: list[str]

    @property
    def decimal_comma(self) -> bool:
        return self.delimiter == ";"


def column_name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().lower())


def read_table(path: Path, required: Collection[str], *, keeps_spaces: bool = False) -> Table:
    """Open a table, whose header is the first row that has all the `required` columns.

    With `keeps_spaces`, a cell keeps the spaces around it, unless they only line the table up.
    """
    csv.field_size_limit(limits.LINE_CHARACTERS)
    lines = read_lines(path)
    opening = list(islice(lines, limits.TITLE_ROWS + 1))
    index, delimiter, columns = _find_header(path, opening, set(required))
    for name in columns:
        if name and columns.count(name) > 1:
            raise UsageError(
                f'two columns are named "{name}"',
                place=place(path, index + 1),
                fix="Rename or remove one of them.",
            )
    problems: list[Problem] = []
    body = chain(opening[index + 1 :], lines)
    written: list[str] = []
    rows = _rows(
        path,
        _noted(body, written) if keeps_spaces else body,
        index + 1,
        delimiter,
        columns,
        problems,
    )
    if keeps_spaces:
        rows = _with_spaces(rows, written, opening[index], delimiter, columns)
    return Table(columns, index + 1, delimiter, rows, problems, _headers(opening[index], delimiter))


def written_cells(text: str, delimiter: str) -> list[str]:
    """The cells of one row as they stand, quotes and spaces included."""
    pattern = re.compile(rf' *"(?:[^"]|"")*"|[^{re.escape(delimiter)}]*')
    text, cells, position = text.rstrip("\r\n"), [], 0
    while position <= len(text) and (cell := pattern.match(text, position)):
        cells.append(cell[0])
        position = cell.end() + 1
    return cells


def _noted(lines: Iterator[str], written: list[str]) -> Iterator[str]:
    for line in lines:
        written.append(line)
        yield line


def _with_spaces(
    rows: Iterator[Row], written: list[str], header: str, delimiter: str, columns: list[str]
) -> Iterator[Row]:
    """Put back the spaces that the csv module dropped. `written` holds the lines just read."""
    is_lined_up = any(cell != cell.strip() for cell in written_cells(header, delimiter))
    for row in rows:
        text = "".join(written[row.line - row.last_line - 1 :])
        written.clear()
        spaced = f"{delimiter} " in text or text[0] == " "
        if not spaced and all(cell == cell.strip() for cell in row.cells.values()):
            yield row
            continue
        raw = dict(zip(columns, written_cells(text, delimiter), strict=False))
        filled = [cell for cell in raw.values() if cell.strip()]
        is_padded = all(c[0] == " " for c in filled[1:]) or all(c[-1] == " " for c in filled[:-1])
        quoted = {name for name, cell in raw.items() if cell.lstrip(" ").startswith('"')}
        for name in raw.keys() - quoted - {""}:
            row.cells[name] = raw[name].strip() if is_lined_up or is_padded else raw[name]
        yield row._replace(quoted=quoted)


def _headers(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(path: Path, lines: list[str], required: set[str]) -> tuple[int, str, list[str]]:
    nearest_line, found = 1, set[str]()
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            columns = [column_name(cell) for cell in _headers(line, delimiter)]
            if required <= set(columns):
                return index, delimiter, columns
            if len(required & set(columns)) > len(found):
                nearest_line, found = index + 1, required & set(columns)
    error = NoHeaderError(
        f"no header row with the column {', '.join(sorted(required - found))}",
        place=place(path, nearest_line),
        fix=f"Start the table with a row that names the columns {', '.join(sorted(required))}.",
    )
    error.has_some_columns = bool(found)
    raise error


def _rows(
    path: Path,
    lines: Iterator[str],
    header_line: int,
    delimiter: str,
    columns: list[str],
    problems: list[Problem],
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    unnamed = [index for index, name in enumerate(columns) if not name]
    last_line = header_line
    while True:
        line = last_line + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            fix = 'Close the quoted cell, and write a quote inside one as "".'
            problems.append(Problem(f"broken quoting: {error}", place(path, line), fix))
            return
        last_line = header_line + reader.line_num
        if not "".join(cells).strip():
            continue
        cells += [""] * (len(columns) - len(cells))
        if "".join([*cells[len(columns) :], *(cells[index] for index in unnamed)]).strip():
            fix = f"Quote a cell that contains {delimiter!r}, or name the column."
            problems.append(Problem("a cell is under no column", place(path, line), fix))
            continue
        named = dict(zip(columns, cells, strict=False))
        named.pop("", None)
        yield Row(line, last_line, named)
