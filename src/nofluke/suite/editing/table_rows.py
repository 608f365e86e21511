"""An entry in a CSV or TSV row.

Missing columns are added to the header and to that row alone, so no other row changes. That is
also how a release knows them: no other row has a cell under them.
"""

from pathlib import Path

from nofluke.formats.tables import Row, read_table, written_cells
from nofluke.suite.case_tables import column_keys
from nofluke.suite.editing.pieces import KEY, Fields, lines_of

# Reads as an empty cell, and tells a release that the row was once shorter.
_PADDING = '" "'


class _Sheet:
    """Cells as they are written, quotes and spaces included."""

    def __init__(self, text: str, path: Path) -> None:
        table = read_table(path, required=["id"])
        self.delimiter = table.delimiter
        self.header = Row(table.header_line, table.header_line, {})
        self.rows = list(table.rows)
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

    def has_entry(self, cells: list[str]) -> bool:
        return any(cells[n].strip(' "') for n in self.columns.values() if n < len(cells))

    def written(self, value: str) -> str:
        needs_quotes = self.delimiter in value or '"' in value
        return '"' + value.replace('"', '""') + '"' if needs_quotes else value


def edit_table(text: str, path: Path, line: int, fields: Fields | None) -> str:
    sheet = _Sheet(text, path)
    row = next(row for row in sheet.rows if row.line == line)
    if fields is None:
        _remove(sheet, row)
    else:
        _write(sheet, row, fields)
    return "".join(sheet.lines)


def _write(sheet: _Sheet, row: Row, fields: Fields) -> None:
    header, cells = sheet.cells(sheet.header), sheet.cells(row)
    for name in fields:
        if name not in sheet.columns:
            sheet.columns[name] = len(header)
            header.append(f"{KEY}_{name}")
    cells += [_PADDING] * (max(sheet.columns.values()) + 1 - len(cells))
    for name, value in fields.items():
        cells[sheet.columns[name]] = sheet.written(str(value))
    sheet.put(sheet.header, header)
    sheet.put(row, cells)


def _remove(sheet: _Sheet, row: Row) -> None:
    header, cells = sheet.cells(sheet.header), sheet.cells(row)
    others = [sheet.cells(other) for other in sheet.rows if other is not row]
    usual = max((other for other in others if not sheet.has_entry(other)), key=len, default=[])
    ours = set(sheet.columns.values())
    while len(cells) > len(usual) and len(cells) - 1 in ours:
        cells.pop()
    for number in ours.intersection(range(len(cells))):
        cells[number] = usual[number] if number < len(usual) else ""
    while cells[-1] == _PADDING:
        cells.pop()
    widest = max(map(len, [cells, *others]))
    while len(header) > widest and len(header) - 1 in ours and header[-1].startswith(f"{KEY}_"):
        header.pop()
    sheet.put(sheet.header, header)
    sheet.put(row, cells)
