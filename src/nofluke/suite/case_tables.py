"""Cases in CSV or TSV: a column for each field, check, part of the input and quarantine field.

Each row is read twice: for what it means, and tidied, for its hash. The tidied reading must never
change, since stored baselines know a case by that hash.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nofluke.formats.document import Document, Renamed, at_line
from nofluke.formats.json_files import parse_json
from nofluke.formats.tables import Row, Table, read_table
from nofluke.formats.text import place
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.suite import case_cells as cells
from nofluke.suite.case_schema import CaseSchema
from nofluke.suite.expect import Expect
from nofluke.suite.quarantine_entry import QuarantineEntry

_OWN_COLUMNS = CaseSchema.model_fields.keys() - {"expect", "quarantine"}
_COLUMNS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in _OWN_COLUMNS},
    **{name: ("expect", name) for name in Expect.model_fields},
    **{f"quarantine_{name}": ("quarantine", name) for name in QuarantineEntry.model_fields},
}
_ALWAYS_TEXT = {"id", "input", "group", "equals", "reference"}
_LISTS = cells.PHRASE_LISTS | cells.NAME_LISTS | cells.TOOL_LISTS
_NUMBERS = {"timeout", "tolerance"}
_JSON = re.compile(r'\{(?![{%])|\[\s*["{]')
_DECIMAL = re.compile(r"-?\d+[.,]\d+")


def column_keys(column: str) -> tuple[str, ...] | None:
    """Where in a case a column's cells go."""
    if column.startswith("input."):
        return ("input", column.removeprefix("input."))
    return _COLUMNS.get(column.removeprefix("expect.").replace(".", "_"))


def read_case_table(path: Path, problems: list[Problem]) -> Iterator[tuple[Document, Any]]:
    """Each case, with its tidied reading."""
    table = read_table(path, required=["id"], keeps_spaces=True)
    header = place(path, table.header_line)
    keys = {column: found for column in table.columns if (found := column_keys(column))}
    faults = [
        Problem(f'unknown column "{column}"', header, suggest(column, sorted(_COLUMNS)))
        for column in table.columns
        if column and column not in keys
    ]
    if len(set(keys.values())) < len(keys):
        faults.append(Problem("two columns fill one field", header, "Remove one of them."))
    if "input" in keys and any(column.startswith("input.") for column in keys):
        faults.append(Problem("has both input and input.NAME", header, "Use one or the other."))
    raise_problems(faults)
    reader = _RowReader(path, table, keys)
    for row in table.rows:
        try:
            case, tidied = reader.read(row)
            yield at_line(case, path, row.line), tidied
        except UsageError as error:
            problems.extend(error.problems)
        except ValueError as error:
            cause, _, fix = str(error).partition("\n")
            problems.append(Problem(cause, place(path, row.line), fix))
    problems.extend(table.problems)


class _RowReader:
    def __init__(self, path: Path, table: Table, keys: dict[str, tuple[str, ...]]) -> None:
        self._path, self._keys, self._decimal_comma = path, keys, table.decimal_comma
        self._input_names = {
            keys[column][1]: _input_name(header.strip(), keys[column][1])
            for column, header in zip(table.columns, table.headers, strict=True)
            if column.startswith("input.")
        }

    def read(self, row: Row) -> tuple[dict[str, Any], dict[str, Any]]:
        case: dict[str, Any] = {"expect": {}}
        tidied: dict[str, Any] = {"expect": {}}
        for column, cell in row.cells.items():
            if text := cell.strip():
                *parents, name = self._keys[column]
                values = self._readings(parents, name, cell, text, row)
                for whole, value in zip((case, tidied), values, strict=True):
                    (whole.setdefault(parents[0], {}) if parents else whole)[name] = value
        if self._input_names and "input" in case:
            case["input"] = Renamed.of(case["input"], self._input_names)
        if "equals" in case["expect"]:
            case["expect"]["equals"] = self._expected_value(case["expect"])
        return case, tidied

    def _readings(
        self, parents: list[str], name: str, cell: str, text: str, row: Row
    ) -> tuple[Any, Any]:
        if parents == ["input"] or name in ("input", "reference"):
            return cell, text
        if name in _ALWAYS_TEXT or parents == ["quarantine"]:
            return text, text
        if self._decimal_comma and name in _NUMBERS:
            text = cells.with_decimal_point(text)
        if name in _LISTS and (items := cells.listed_in(name, text)) is not None:
            return items or None, items or None
        if name in cells.PHRASE_LISTS:
            # An unquoted space at the end is a slip, and would let a forbidden phrase through.
            is_meant = name != "python" and (cell[0] == " " or self._column(name) in row.quoted)
            is_meant = is_meant and cell.strip(" ") == text
            return cells.phrases_in(name, cell if is_meant else text), cells.pieces(text, "\n")
        if _JSON.match(text):
            data = parse_json(text, self._path, row.line)
            return data, data
        if name in _LISTS:
            names = cells.names_in(name, text)
            return names, cells.pieces(text) if name in cells.NAME_LISTS else text
        return text, text

    def _column(self, name: str) -> str:
        return next(column for column, keys in self._keys.items() if keys == ("expect", name))

    def _expected_value(self, expect: dict[str, Any]) -> Any:
        text: str = expect["equals"]
        if "tolerance" in expect and self._decimal_comma and _DECIMAL.fullmatch(text):
            return cells.with_decimal_point(text)
        if text[0] in "{[" and expect.keys().isdisjoint({"ignore_case", "exact"}):
            with suppress(UsageError, ValueError):
                data = parse_json(text, self._path)
                return json.loads(json.dumps(data, allow_nan=False))
        return text


def _input_name(header: str, tidied: str) -> str:
    """As it is written, unless the whole header is in a style of its own, as in INPUT.LOCALE."""
    prefix, _, name = header.partition(".")
    return name.strip() if prefix == "input" or re.search("[a-z][A-Z]", name) else tidied
