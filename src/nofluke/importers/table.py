"""Tables of results, in CSV, TSV or JSON Lines: one row for each trial."""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any
from unicodedata import normalize

from nofluke.formats.document import Document
from nofluke.formats.json_files import read_json_lines
from nofluke.formats.numbers import Numbers
from nofluke.formats.tables import Table, column_name, read_table
from nofluke.formats.text import place
from nofluke.formats.values import is_blank, parse_bool
from nofluke.importers.report import ListedCase, Report, Variant
from nofluke.importers.shapes import as_text
from nofluke.importers.table_measures import (
    EXPECTED_COLUMNS,
    INPUT_COLUMNS,
    OUTPUT_COLUMNS,
    BadRow,
    Measures,
    is_figure,
)
from nofluke.model.errors import Problem, raise_problems
from nofluke.model.trial import Outcome
from nofluke.model.words import shortened

_WHOLE_NUMBER = re.compile(r"(\d{1,18})(?:[.,]0{1,2})?")
_MOST_PROBLEMS = 1000
_TEXTS = {*INPUT_COLUMNS, *EXPECTED_COLUMNS, *OUTPUT_COLUMNS}
_HOW_TO_GRADE = (
    "Write true or false (or pass, fail, 1, 0), or say in `error` why there is no grade."
)

Cells = Mapping[str, Any]


def recognises_row(value: dict[str, Any]) -> bool:
    columns = set(map(column_name, value))
    return "case" in columns and not columns.isdisjoint(("passed", "error"))


def recognises_array(document: Document) -> bool:
    first = document.value[0] if document.value else None
    return isinstance(first, dict) and recognises_row(first)


def open_delimited(path: Path) -> Table:
    return read_table(path, ("case", "passed"))


def read_delimited(report: Report, table: Table) -> None:
    rows = ((row.line, row.cells) for row in table.rows)
    numbers = Numbers(table.delimiter, partial(_figure_cells, report.path))
    _Table(report, table.problems, numbers).read(rows)


def _figure_cells(path: Path) -> Iterator[str]:
    rows = open_delimited(path).rows
    return (cell for row in rows for name, cell in row.cells.items() if is_figure(name))


def read_lines_of_json(report: Report) -> None:
    problems: list[Problem] = []
    documents = read_json_lines(report.path, problems)
    rows = ((document.line_of(()), document.value) for document in documents)
    _Table(report, problems, Numbers(",")).read(_objects(report, rows, problems))


def read_array_of_json(report: Report, document: Document) -> None:
    problems: list[Problem] = []
    rows = ((document.line_of((index,)), row) for index, row in enumerate(document.value))
    _Table(report, problems, Numbers(",")).read(_objects(report, rows, problems))


_column_name = lru_cache(maxsize=256)(column_name)


def _objects(
    report: Report, rows: Iterable[tuple[int, Any]], problems: list[Problem]
) -> Iterator[tuple[int, Cells]]:
    for line, row in rows:
        cells = {_column_name(key): row[key] for key in row} if isinstance(row, dict) else None
        if cells is None:
            fix = 'Write one object on each line: {"case": "a", "trial": 1, "passed": true}.'
            problems.append(Problem("is not an object", place(report.path, line), fix))
        elif len(cells) < len(row):
            cause = "two keys differ only in their spelling"
            problems.append(Problem(cause, place(report.path, line), "Keep one of them."))
        else:
            yield line, cells


class _Table:
    """Keeps three numbers for each row, from which the trials are numbered at the end."""

    def __init__(self, report: Report, problems: list[Problem], numbers: Numbers) -> None:
        self._report = report
        self._problems = problems
        self._measures = Measures(report, numbers)
        self._labels: dict[int | str, int] = {}
        self._case_of, self._label_of, self._line_of = array("q"), array("q"), array("q")

    def read(self, rows: Iterable[tuple[int, Cells]]) -> None:
        for line, cells in rows:
            try:
                self._add(line, cells)
            except BadRow as bad:
                cause, fix = bad.args
                self._problems.append(Problem(cause, place(self._report.path, line), fix))
            if len(self._problems) >= _MOST_PROBLEMS:
                break
        self._number_trials()
        raise_problems(self._problems)
        self._report.shows_retries = False

    def _add(self, line: int, cells: Cells) -> None:
        case = self._case(cells)
        outcome, message = self._outcome(cells)
        if outcome is None:
            self._report.skip(case)
            return
        measures = self._measures.of(cells, line)
        if not _TEXTS.isdisjoint(cells):
            given, expected = _first(cells, INPUT_COLUMNS), _first(cells, EXPECTED_COLUMNS)
            self._report.describe(case, given, expected)
            measures["output"] = as_text(_first(cells, OUTPUT_COLUMNS))
        label = _label(_text(cells, "trial" if "trial" in cells else "repeat"))
        self._report.add(case, outcome, message=message, **measures)
        self._case_of.append(case.index)
        self._label_of.append(self._labels.setdefault(label, len(self._labels)))
        self._line_of.append(line)

    def _case(self, cells: Cells) -> ListedCase:
        if not (name := _text(cells, "case")):
            raise BadRow('"case" is empty', "Name the row's case, or remove the row.")
        case = self._report.case(name, _variant(cells))
        group = _text(cells, "group") or case.group
        if case.group is None:
            case.group = group
        elif group != case.group:
            raise BadRow(
                f'"{name}" is in the group "{group}" here, and in "{case.group}" above',
                "Give each case one group. If these are two cases, give them two names.",
            )
        return case

    def _outcome(self, cells: Cells) -> tuple[Outcome | None, str | None]:
        passed, error = cells.get("passed"), _error(cells.get("error"))
        word = str(passed).strip().lower()
        if word in ("error", "errored"):
            return "error", error
        if error and is_blank(passed):
            return "error", error
        if word in ("skip", "skipped"):
            return ("error" if error else None), error
        if is_blank(passed):
            raise BadRow('"passed" is empty, and so is "error"', _HOW_TO_GRADE)
        try:
            grade = parse_bool(passed)
        except ValueError as bad:
            raise BadRow(f"passed: {shortened(str(bad), 200)}", _HOW_TO_GRADE) from None
        if error:
            self._report.note("Rows with both an error and a grade count as errors ({n}).")
            return "error", error
        return ("pass" if grade else "fail"), None

    def _number_trials(self) -> None:
        """Where some case has every label, the labels are repeats, and a gap is a lost trial.

        Otherwise they are ids, such as seeds or row numbers, and only give the order.
        """
        labels = sorted(self._labels, key=_natural_order)
        rank = {self._labels[label]: number for number, label in enumerate(labels, 1)}
        repeats = array("q", map(rank.__getitem__, self._label_of))
        cases = list(self._report.cases.values())
        shared = any(case.planned >= len(labels) for case in cases)
        order = sorted(range(len(repeats)), key=self._case_of.__getitem__)
        for index, unsorted in groupby(order, self._case_of.__getitem__):
            rows = sorted(unsorted, key=repeats.__getitem__)
            for first, second in pairwise(rows):
                if repeats[first] == repeats[second] and len(self._problems) < _MOST_PROBLEMS:
                    self._repeated(cases[index], labels[repeats[first] - 1], first, second)
            if not shared or index in self._report.skipped:
                for number, row in enumerate(rows, 1):
                    repeats[row] = number
            cases[index].planned = repeats[rows[-1]]
        self._report.renumber(repeats)

    def _repeated(self, case: ListedCase, label: int | str, first: int, second: int) -> None:
        what = f'"{case.name}"' if label == "" else f'trial {label} of "{case.name}"'
        self._problems.append(
            Problem(
                f"{what} is also on line {self._line_of[first]}",
                place(self._report.path, self._line_of[second]),
                'Remove the copy, or give each sample its own number in the column "trial".',
            )
        )


def _text(cells: Cells, column: str) -> str:
    value = cells.get(column)
    if isinstance(value, dict | list):
        raise BadRow(f'"{column}" holds a list or an object', "Write text or a number.")
    # macOS and some editors write an accent as a character of its own.
    return "" if value is None else normalize("NFC", str(value).strip())


def _first(cells: Cells, columns: tuple[str, ...]) -> Any:
    return next((cells[name] for name in columns if cells.get(name) not in (None, "")), None)


def _variant(cells: Cells) -> Variant:
    if "model" not in cells and "provider" not in cells:
        return ()
    return tuple(
        (column, _text(cells, column)) for column in ("provider", "model") if column in cells
    )


def _label(text: str) -> int | str:
    return int(number[1]) if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def _natural_order(label: int | str) -> tuple[int, int, str]:
    return (0, label, "") if isinstance(label, int) else (1, len(label), label)


def _error(value: object) -> str | None:
    """A column of messages, or of truth values."""
    if not value or is_blank(value):
        return None
    text = str(value).strip()
    return None if text.lower() in ("false", "no", "n", "0", "0.0", "0,0", "falsch") else text
