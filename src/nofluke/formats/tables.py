"""CSV and TSV as spreadsheets save them: any delimiter, a title above the header, blank rows."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice, tee
from pathlib import Path
from typing import NamedTuple

from nofluke.formats import limits
from nofluke.formats.text import place, read_lines
from nofluke.model.errors import Problem, UsageError

_DELIMITERS = ",\t;|"
# What pandas calls a column with no name, once it has read and saved a table again.
_UNNAMED = re.compile(r"unnamed:_[\d.]+")
_ROW_NUMBERS = re.compile(r"[\d\s]*")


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


class Table:
    """An open table, whose header is the first row that has all the `required` columns, and one
    that is `wanted`.

    Its rows can be read once. A malformed row goes to `problems` instead. Leading columns with no
    name may number the rows, as pandas' and R's do.
    """

    def __init__(
        self, path: Path, required: Collection[str], wanted: Callable[[str], object] = bool
    ) -> None:
        csv.field_size_limit(limits.LINE_CHARACTERS)
        lines = read_lines(path)
        opening = list(islice(lines, limits.TITLE_ROWS + 1))
        self.path = path
        self.problems: list[Problem] = []
        self.header_line, self.delimiter = _find_header(path, opening, set(required), wanted)
        self._header = opening[self.header_line - 1]
        self._lines: Iterator[str] = chain(opening[self.header_line :], lines)
        headers = _headers(self._header, self.delimiter)
        self.columns = ["" if _UNNAMED.fullmatch(n) else n for n in map(column_name, headers)]
        self.header_of = dict(zip(self.columns, map(str.strip, headers), strict=True))
        for name in self.columns:
            if name and self.columns.count(name) > 1:
                cause, fix = f'two columns are named "{name}"', "Rename or remove one of them."
                raise UsageError(cause, place=place(path, self.header_line), fix=fix)

    def rows(self) -> Iterator[Row]:
        columns, delimiter = self.columns, self.delimiter
        reader = csv.reader(self._lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        leading = next(index for index, name in enumerate(columns) if name)
        unnamed = [index for index, name in enumerate(columns) if not name and index > leading]
        last_line = self.header_line
        try:
            for cells in reader:
                line, last_line = last_line + 1, self.header_line + reader.line_num
                cells += [""] * (len(columns) - len(cells))
                if "".join([*cells[len(columns) :], *(cells[index] for index in unnamed)]).strip():
                    fix = f"Quote a cell that contains {delimiter!r}, or name the column."
                    self._reject(line, "a cell is under no column", fix)
                elif leading and not _ROW_NUMBERS.fullmatch("".join(cells[:leading])):
                    fix = "Name the column. If it is pandas' index, save with index=False."
                    self._reject(line, "the first column has no name, and holds text", fix)
                elif "".join(cells[leading:]).strip():
                    named = dict(zip(columns, cells, strict=False))
                    named.pop("", None)
                    yield Row(line, last_line, named)
        except csv.Error as error:
            fix = 'Close the quoted cell, and write a quote inside one as "".'
            self._reject(last_line + 1, f"broken quoting: {error}", fix)

    def rows_with_spaces(self) -> Iterator[Row]:
        """The rows, with the spaces around each cell, unless those only line the table up."""
        self._lines, copy = tee(self._lines)
        copied_to = self.header_line
        is_lined_up = any(c != c.strip() for c in written_cells(self._header, self.delimiter))
        for row in self.rows():
            text = "".join(islice(copy, row.line - copied_to - 1, row.last_line - copied_to))
            copied_to = row.last_line
            spaced = f"{self.delimiter} " in text or text[0] == " "
            if spaced or any(cell != cell.strip() for cell in row.cells.values()):
                yield self._with_spaces(row, text, is_lined_up)
            else:
                yield row

    def _with_spaces(self, row: Row, text: str, is_lined_up: bool) -> Row:
        """Put back the spaces that the csv module dropped from the row's `text`."""
        raw = dict(zip(self.columns, written_cells(text, self.delimiter), strict=False))
        filled = [cell for cell in raw.values() if cell.strip()]
        is_padded = all(c[0] == " " for c in filled[1:]) or all(c[-1] == " " for c in filled[:-1])
        quoted = {name for name, cell in raw.items() if cell.lstrip(" ").startswith('"')}
        for name in raw.keys() - quoted - {""}:
            row.cells[name] = raw[name].strip() if is_lined_up or is_padded else raw[name]
        return row._replace(quoted=quoted)

    def _reject(self, line: int, cause: str, fix: str) -> None:
        self.problems.append(Problem(cause, place(self.path, line), fix))


def column_name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().lower())


def written_cells(text: str, delimiter: str) -> list[str]:
    """The cells of one row as they stand, quotes and spaces included."""
    pattern = re.compile(rf' *"(?:[^"]|"")*"|[^{re.escape(delimiter)}]*')
    text, cells, position = text.rstrip("\r\n"), [], 0
    while position <= len(text) and (cell := pattern.match(text, position)):
        cells.append(cell[0])
        position = cell.end() + 1
    return cells


def _headers(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(
    path: Path, lines: list[str], required: set[str], wanted: Callable[[str], object]
) -> tuple[int, str]:
    """The header's line and its delimiter."""
    nearest_line, found = 1, set[str]()
    for number, line in enumerate(lines, 1):
        readings = {each: list(map(column_name, _headers(line, each))) for each in _DELIMITERS}
        # A line that is not split at all may also name a wanted column, so try that reading last.
        for delimiter, names in sorted(readings.items(), key=lambda pair: len(pair[1]) < 2):
            named = required.intersection(names)
            if named == required and any(wanted(n) for n in names if not _UNNAMED.fullmatch(n)):
                return number, delimiter
            if len(named) > len(found):
                nearest_line, found = number, named
    which = f" {', '.join(sorted(required))}".rstrip()
    error = NoHeaderError(
        f"no header row with the column {', '.join(sorted(required - found)) or 'names'}",
        place=place(path, nearest_line),
        fix=f"Start the table with a row that names the columns{which}.",
    )
    error.has_some_columns = bool(found)
    raise error
