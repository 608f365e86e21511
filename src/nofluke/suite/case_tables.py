"""Cases in CSV or TSV: a column for each field, check, part of the input and quarantine field.

Each row is read twice: for what it means, and tidied, for its hash. The tidied reading must never
change, since stored baselines know a case by that hash. A cell that cannot be read raises
ValueError, with the cause on its first line and the way out on the second.
"""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nofluke.formats.document import ColumnInput, Document, at_line
from nofluke.formats.json_files import parse_json
from nofluke.formats.tables import Row, Table, column_name
from nofluke.formats.text import place
from nofluke.grading.table import CHECKS
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.model.words import shortened
from nofluke.suite.case_schema import CaseSchema, Expect
from nofluke.suite.quarantine import QuarantineEntry

# The keys whose value is a list, with what each list holds.
LIST_KINDS = {"tags": "names", "ignore_fields": "names"} | {
    name: check.lists for name, check in CHECKS.items() if check.lists
}
# These checks would always pass if a list were misread as one phrase, which no output contains.
_FOR_ABSENCE = {name for name, check in CHECKS.items() if check.for_absence is True}

_OWN_COLUMNS = CaseSchema.model_fields.keys() - {"expect", "quarantine"}
_COLUMNS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in _OWN_COLUMNS},
    **{name: ("expect", name) for name in Expect.model_fields},
    **{f"quarantine_{name}": ("quarantine", name) for name in QuarantineEntry.model_fields},
}
# The fields that may be spread over columns such as input.NAME.
_OBJECTS = ("input", "metadata", "user")
_JSON = re.compile(r'\{(?![{%])|\[\s*["{]')
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_DECIMAL = re.compile(r"-?\d+[.,]\d+")

_QUOTE = "[\"'\u2018\u2019\u201c\u201d\u201e]"
_QUOTED_LIST = re.compile(rf"\[\s*{_QUOTE}.*{_QUOTE}\s*,?\s*\]", re.DOTALL)
_ITEM = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+(?:\.\d+)?)"""
_ITEMS = rf"\s*{_ITEM}\s*(?:,\s*{_ITEM}\s*)*,?\s*"
_LITERAL = re.compile(rf"\[{_ITEMS}\]|c?\({_ITEMS}\)|\{{{_ITEMS}\}}")
_BRACKETED = re.compile(r"\[[^\[\]]*[,;|\n][^\[\]]*\]")
_QUOTED_ITEMS = re.compile(
    rf"(?:\w*[\[({{]+)?\s*{_QUOTE}[^\n]*?{_QUOTE}\s*[,;|]\s*{_QUOTE}.*", re.DOTALL
)
_JSON_FIELD = re.compile(r'"\s*:')
_LIST_IF_ABSENT = re.compile(
    r"\([^()]*[,;][^()]*\)|\{[^{}:]*[,;][^{}:]*\}|\[\s*\d+(?:\.\d+)?\s*\]"
    r"|(?:(?:[-*\u2022]|\d+[.)]) [^\n]*(?:\n+ *|\Z)){2,}"
)
_NAME_SEPARATOR = r"[,;|\n]"
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")


# The names under a suite's [checks]. A caller that only edits a table has no suite, and gives None:
# every column that is not ours is then taken for one.
OwnChecks = Collection[str] | None


def column_keys(column: str) -> tuple[str, ...] | None:
    """The path of keys in a case that a column fills, or None for an unknown column."""
    field, dot, name = column.partition(".")
    if dot and field in _OBJECTS:
        return (field, name)
    return _COLUMNS.get(column.removeprefix("expect.").replace(".", "_"))


def read_case_table(
    path: Path, problems: list[Problem], own_checks: OwnChecks
) -> Iterator[tuple[Document, Any]]:
    """Each case, with its tidied reading."""
    table = Table(path, required=["id"])
    if own_checks is None:
        own_checks = [c.removeprefix("expect.") for c in table.columns if c and not column_keys(c)]
    reader = RowReader(table, _keys_by_column(table, own_checks), own_checks)
    for row, case, tidied in reader.rows(problems):
        yield at_line(case, path, row.line), tidied


def _keys_by_column(table: Table, own_checks: Collection[str]) -> dict[str, tuple[str, ...]]:
    header = place(table.path, table.header_line)
    own = {column_name(name): ("expect", name) for name in own_checks}
    keys = {
        column: found
        for column in table.columns
        if (found := own.get(column.removeprefix("expect.")) or column_keys(column))
    }
    problems = [
        Problem(f'unknown column "{column}"', header, _advice_for(column, own))
        for column in table.columns
        if column and column not in keys
    ]
    if len(set(keys.values())) < len(keys):
        problems.append(Problem("two columns fill one field", header, "Remove one of them."))
    problems += [
        Problem(f"has both {field} and {field}.NAME", header, "Use one or the other.")
        for field in _OBJECTS
        if field in keys and any(column.startswith(f"{field}.") for column in keys)
    ]
    raise_problems(problems)
    return keys


def _advice_for(column: str, own: dict[str, Any]) -> str:
    return f"{suggest(column, sorted(_COLUMNS | own))} To keep it, name it metadata.{column}."


class RowReader:
    """Reads the columns that are in `keys`, each into the part of a case that it names there."""

    def __init__(
        self, table: Table, keys: dict[str, tuple[str, ...]], own_checks: Collection[str] = ()
    ) -> None:
        self._table, self._path, self._keys = table, table.path, keys
        self._own_checks = own_checks
        self._decimal_comma = table.delimiter == ";"
        self._written_names: dict[str, dict[str, str]] = {}
        for column, (field, *names) in keys.items():
            if field in _OBJECTS and names:
                written = _written_name(table.header_of[column], names[0])
                self._written_names.setdefault(field, {})[names[0]] = written

    def rows(self, problems: list[Problem]) -> Iterator[tuple[Row, dict[str, Any], dict[str, Any]]]:
        """Each row with its case and its tidied reading. A bad row is added to `problems`."""
        for row in self._table.rows_with_spaces():
            try:
                yield row, *self._read(row)
            except UsageError as error:
                problems.extend(error.problems)
            except ValueError as error:
                cause, _, fix = str(error).partition("\n")
                problems.append(Problem(cause, place(self._path, row.line), fix))
        problems.extend(self._table.problems)

    def _read(self, row: Row) -> tuple[dict[str, Any], dict[str, Any]]:
        case: dict[str, Any] = {"expect": {}}
        tidied: dict[str, Any] = {"expect": {}}
        for column, cell in row.cells.items():
            if cell.strip() and column in self._keys:
                *parents, name = self._keys[column]
                for whole, value in zip((case, tidied), self._readings(row, column), strict=True):
                    (whole.setdefault(parents[0], {}) if parents else whole)[name] = value
        for field in self._written_names.keys() & case.keys():
            case[field] = ColumnInput.of(case[field], self._written_names[field])
        if "equals" in case["expect"]:
            case["expect"]["equals"] = self._expected_value(case["expect"])
        return case, tidied

    def _readings(self, row: Row, column: str) -> tuple[Any, Any]:
        """A cell's meaning and its tidied reading."""
        keys, cell = self._keys[column], row.cells[column]
        field, name, text = keys[0], keys[-1], cell.strip()
        if field in ("input", "reference"):
            return cell, text
        if keys == ("user", "says"):
            lines = listed_in(name, text)
            return (lines := _pieces(text, "\n") if lines is None else lines), lines
        is_a_part = field in ("metadata", "quarantine", "user") and len(keys) > 1
        if is_a_part or field in ("id", "group", "description") or name == "equals":
            return text, text
        if name in self._own_checks:
            value = self._own_argument(text, row.line)
            return value, value
        if self._decimal_comma and name in ("timeout", "tolerance"):
            text = _with_decimal_point(text)
        holds = LIST_KINDS.get(name)
        if holds and (items := listed_in(name, text)) is not None:
            return items or None, items or None
        if holds == "phrases":
            # An unquoted space at the end is a slip, and would let a forbidden phrase through.
            is_meant = name != "python" and (cell[0] == " " or column in row.quoted)
            is_meant = is_meant and cell.strip(" ") == text
            return _phrases_in(name, cell if is_meant else text), _pieces(text, "\n")
        if _JSON.match(text):
            data = parse_json(text, self._path, row.line)
            return data, data
        if holds:
            return _names_in(name, text), _pieces(text) if holds == "names" else text
        return text, text

    def _own_argument(self, text: str, line: int) -> Any:
        """A cell under a check of the user's. As text, "FALSE" would be taken for true."""
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if self._decimal_comma and _DECIMAL.fullmatch(text):
            text = _with_decimal_point(text)
        if _NUMBER.fullmatch(text) or _JSON.match(text):
            return parse_json(text, self._path, line)
        return _python_list(text) or text

    def _expected_value(self, expect: dict[str, Any]) -> Any:
        text: str = expect["equals"]
        if "tolerance" in expect and self._decimal_comma and _DECIMAL.fullmatch(text):
            return _with_decimal_point(text)
        if text[0] in "{[" and expect.keys().isdisjoint({"ignore_case", "exact"}):
            with suppress(UsageError, ValueError):
                data = parse_json(text, self._path)
                return json.loads(json.dumps(data, allow_nan=False))
        return text


def _written_name(header: str, tidied: str) -> str:
    """The NAME of input.NAME as written, or tidied if the header is styled, as in INPUT.LOCALE."""
    prefix, _, name = header.partition(".")
    return name.strip() if prefix in _OBJECTS or re.search("[a-z][A-Z]", name) else tidied


def listed_in(name: str, text: str) -> list[Any] | None:
    """The items of a list as JSON or pandas writes it, or None if the cell is no such list."""
    if text == "[]":
        return []
    # A pattern such as ['"] is no list.
    if _QUOTED_LIST.fullmatch(text) and (name != "regex" or text[1] + text[-2] == '""'):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text))
        return _python_list(text) or _literal_items(text) or _refuse(text, "cannot be read")
    return _python_list(text) if name == "regex" else None


def _phrases_in(name: str, cell: str) -> list[str]:
    """The phrases in a cell: one, one on each line, or a list in another usual spelling."""
    text = cell.strip()
    if name != "regex":
        is_a_pair = text[0] != "[" and not re.search(_QUOTE, text)  # such as the point (3, 4)
        items = None if is_a_pair else _literal_items(text)
        # [1, 2, 3] is not split: almost any output would contain "1", "2" and "3" somewhere.
        is_vacuous = items and name not in _FOR_ABSENCE and all(len(item) == 1 for item in items)
        if (
            items
            and ("," in text or text[0] == "c")
            and not (is_vacuous and "".join(items).isdigit())
        ):
            return items
        is_quoted = _QUOTED_ITEMS.fullmatch(text) and not _JSON_FIELD.search(text)
        may_mislead = name in _FOR_ABSENCE and _LIST_IF_ABSENT.fullmatch(text)
        if is_quoted or may_mislead or (_BRACKETED.fullmatch(text) and "{" not in text):
            _refuse(text, "could also be one phrase")
    return _pieces(text, "\n") if "\n" in cell else [cell]


def _names_in(name: str, text: str) -> list[str]:
    """The names in a cell. No name holds a bracket or a quote, so a list may take any form."""
    inside = re.fullmatch(r"(?:\[|c?\(|\{)(.*)[\])}]", text, re.DOTALL)
    separator = _NAME_SEPARATOR + ("|-?>|\u2192" if name == "tool_order" else "")
    names = _pieces(inside[1] if inside else text, separator)
    if name == "tags" and len(names) < 2:
        return _pieces(text)
    return [re.sub(rf"\A- +|\A{_QUOTE}(.*){_QUOTE}\Z", r"\1", one) for one in names]


def _pieces(text: str, separator: str = _NAME_SEPARATOR) -> list[str]:
    return [piece.strip() for piece in re.split(separator, text) if piece.strip()]


def _with_decimal_point(text: str) -> str:
    if _THOUSANDS_POINT.fullmatch(text):
        raise ValueError(
            f'"{text}" could be {float(text):g} or {text.replace(".", "")}\nWrite one of those.'
        )
    return text.replace(",", ".")


def _refuse(text: str, why: str) -> Any:
    raise ValueError(
        f"the list {shortened(' '.join(text.split()), 60)} {why}\n"
        'Write a JSON list with straight quotes, such as ["5-7", "never"]. '
        "One phrase can be a list of one."
    )


def _literal_items(text: str) -> list[str] | None:
    """The items of a Python or R literal as text, so that a number keeps its spelling."""
    if not _LITERAL.fullmatch(text):
        return None
    written = re.findall(_ITEM, text)
    items = [_evaluated(item) if item[0] in "\"'" else item for item in written]
    return None if None in items else items


def _python_list(text: str) -> list[str] | None:
    """The list whose `repr` is exactly this text, which is how pandas writes one into a cell."""
    items = _evaluated(text) if _QUOTED_LIST.fullmatch(text) else None
    # numpy leaves the commas out, and Python would then join the phrases into one.
    return items if repr(items).replace(", ", ",") == text.replace(", ", ",") else None


def _evaluated(text: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
