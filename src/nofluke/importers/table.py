"""Tables of results, in CSV, TSV or JSON: one row for each trial.

Besides the columns that nofluke knows, any column that holds only numbers becomes a metric.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any
from unicodedata import normalize

from nofluke.formats.by_suffix import TABLE_SUFFIXES
from nofluke.formats.document import Document
from nofluke.formats.json_files import read_json_lines
from nofluke.formats.tables import NoHeaderError, Table, column_name
from nofluke.formats.text import place
from nofluke.formats.values import NumberReader, is_blank, parse_bool
from nofluke.importers.conversions import as_text
from nofluke.importers.registry import Importer, OtherFileError, Reader
from nofluke.importers.report import ListedCase, Report, Variant
from nofluke.model.errors import Problem, raise_problems
from nofluke.model.metrics import MOST_METRICS, BadMetric, checked_metrics
from nofluke.model.trial import Outcome
from nofluke.model.words import shortened

_WHOLE_NUMBER = re.compile(r"(\d{1,18})(?:[.,]0{1,2})?")
_MOST_PROBLEMS = 1000
_HOW_TO_GRADE = (
    "Write true or false (or pass, fail, 1, 0), or say in `error` why there is no grade."
)

_Cells = Mapping[str, Any]

_column_name = lru_cache(maxsize=256)(column_name)

_INPUT_COLUMNS = ("input", "question", "prompt")
_EXPECTED_COLUMNS = ("expect", "expected", "expected_output", "reference")
_OUTPUT_COLUMNS = ("output", "response", "completion")
_TEXTS = {*_INPUT_COLUMNS, *_EXPECTED_COLUMNS, *_OUTPUT_COLUMNS}
_NOT_FIGURES = {"case", "trial", "repeat", "passed", "error", "group", "provider", "model", *_TEXTS}

# The columns of numbers that nofluke knows, each with an example for its error message.
_EXAMPLES = {
    "score": "0.75",
    "cost_usd": "0.012",
    "seconds": "2.5",
    "input_tokens": "1200",
    "output_tokens": "1200",
}
_MOST_TOKENS = 10**15
# Columns of numbers that name a row or its settings, and measure nothing.
_LABEL = re.compile(
    r"(.*_)?(id|idx|index|seed|timestamp|date|at|version|commit|sha|hash)|unnamed.*|\W*"
    r"|row|line|run|epoch|attempt|temperature|top_p"
)
_INFINITE = {"inf", "infinity"}


def _recognises_row(value: dict[str, Any]) -> bool:
    columns = set(map(column_name, value))
    return "case" in columns and not columns.isdisjoint(("passed", "error"))


def _recognises_array(document: Document) -> bool:
    first = document.value[0] if document.value else None
    return isinstance(first, dict) and _recognises_row(first)


def _recognises_header(path: Path) -> bool:
    try:
        _open_delimited(path)
    except NoHeaderError as error:
        if error.has_some_columns:
            raise
        if path.suffix.lower() not in TABLE_SUFFIXES:
            return False
        cause, where, fix = error.problems[0]
        raise OtherFileError(cause, place=where, fix=fix) from None
    return True


def _open_delimited(path: Path) -> Table:
    return Table(path, ("case", "passed"))


def _read_delimited(report: Report, path: Path) -> None:
    table = _open_delimited(path)
    rows = ((row.line, row.cells) for row in table.rows())
    numbers = NumberReader(table.delimiter, partial(_figure_cells, path))
    _TableRows(report, table.problems, numbers).read(rows)


def _figure_cells(path: Path) -> Iterator[str]:
    rows = _open_delimited(path).rows()
    return (cell for row in rows for name, cell in row.cells.items() if _is_figure(name))


def _read_lines_of_json(report: Report, _: object) -> None:
    problems: list[Problem] = []
    rows = _objects(read_json_lines(report.path, problems), problems)
    _TableRows(report, problems, NumberReader(",")).read(rows)


def _read_array_of_json(report: Report, document: Document) -> None:
    problems: list[Problem] = []
    rows = _objects(document.items(), problems)
    _TableRows(report, problems, NumberReader(",")).read(rows)


def _objects(rows: Iterable[Document], problems: list[Problem]) -> Iterator[tuple[int, _Cells]]:
    for row in rows:
        if not isinstance(row.value, dict):
            fix = 'Write one object on each line: {"case": "a", "trial": 1, "passed": true}.'
            problems.append(Problem("is not an object", row.place(), fix))
            continue
        cells = {_column_name(key): cell for key, cell in row.value.items()}
        if len(cells) < len(row.value):
            cause = "two keys differ only in their spelling"
            problems.append(Problem(cause, row.place(), "Keep one of them."))
        else:
            yield row.line_of(()), cells


class _TableRows:
    """Adds rows to a report, keeping three numbers a row to number the trials at the end."""

    def __init__(self, report: Report, problems: list[Problem], numbers: NumberReader) -> None:
        self._report = report
        self._problems = problems
        self._measures = _RowMeasures(report, numbers)
        self._labels: dict[int | str, int] = {}
        self._case_of, self._label_of, self._line_of = array("q"), array("q"), array("q")

    def read(self, rows: Iterable[tuple[int, _Cells]]) -> None:
        for line, cells in rows:
            try:
                self._add(line, cells)
            except _BadRow as bad:
                cause, fix = bad.args
                self._problems.append(Problem(cause, place(self._report.path, line), fix))
            if len(self._problems) >= _MOST_PROBLEMS:
                break
        self._number_trials()
        raise_problems(self._problems)
        self._report.shows_retries = False

    def _add(self, line: int, cells: _Cells) -> None:
        case = self._case(cells)
        outcome, message = self._outcome(cells)
        if outcome is None:
            self._report.skip(case)
            return
        measures = self._measures.of(cells, line)
        if not _TEXTS.isdisjoint(cells):
            given, expected = _first(cells, _INPUT_COLUMNS), _first(cells, _EXPECTED_COLUMNS)
            self._report.describe(case, given, expected)
            measures["output"] = as_text(_first(cells, _OUTPUT_COLUMNS))
        label = _label(_text(cells, "trial" if "trial" in cells else "repeat"))
        self._report.add(case, outcome, message=message, **measures)
        self._case_of.append(case.index)
        self._label_of.append(self._labels.setdefault(label, len(self._labels)))
        self._line_of.append(line)

    def _case(self, cells: _Cells) -> ListedCase:
        if not (name := _text(cells, "case")):
            raise _BadRow('"case" is empty', "Name the row's case, or remove the row.")
        case = self._report.case(name, _variant(cells))
        group = _text(cells, "group") or case.group
        if case.group is None:
            case.group = group
        elif group != case.group:
            raise _BadRow(
                f'"{name}" is in the group "{group}" here, and in "{case.group}" above',
                "Give each case one group. If these are two cases, give them two names.",
            )
        return case

    def _outcome(self, cells: _Cells) -> tuple[Outcome | None, str | None]:
        passed, error = cells.get("passed"), _error(cells.get("error"))
        word = str(passed).strip().lower()
        is_skipped = word in ("skip", "skipped")
        if word in ("error", "errored") or (error and (is_skipped or is_blank(passed))):
            return "error", error
        if is_skipped:
            return None, None
        if is_blank(passed):
            raise _BadRow('"passed" is empty, and so is "error"', _HOW_TO_GRADE)
        try:
            grade = parse_bool(passed)
        except ValueError as bad:
            raise _BadRow(f"passed: {shortened(str(bad), 200)}", _HOW_TO_GRADE) from None
        if error:
            self._report.note("Rows with both an error and a grade count as errors ({n}).")
            return "error", error
        return ("pass" if grade else "fail"), None

    def _number_trials(self) -> None:
        """Number each case's trials by their labels in the `trial` column.

        If some case has every label, the labels are repeat numbers, and a missing one is a lost
        trial. Otherwise they are ids, such as seeds or row numbers, and only give the order.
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
        self._report.repeats = repeats

    def _repeated(self, case: ListedCase, label: int | str, first: int, second: int) -> None:
        what = f'"{case.name}"' if label == "" else f'trial {label} of "{case.name}"'
        self._problems.append(
            Problem(
                f"{what} is also on line {self._line_of[first]}",
                place(self._report.path, self._line_of[second]),
                'Remove the copy, or give each sample its own number in the column "trial".',
            )
        )


def _text(cells: _Cells, column: str) -> str:
    value = cells.get(column)
    if isinstance(value, dict | list):
        raise _BadRow(f'"{column}" holds a list or an object', "Write text or a number.")
    # macOS and some editors write an accent as a separate character, which would split a case.
    return "" if value is None else normalize("NFC", str(value).strip())


def _first(cells: _Cells, columns: tuple[str, ...]) -> Any:
    return next((cells[name] for name in columns if cells.get(name) not in (None, "")), None)


def _variant(cells: _Cells) -> Variant:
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
    """The message in an `error` cell, or None if the cell is empty or says false."""
    if not value or is_blank(value):
        return None
    text = str(value).strip()
    return None if text.lower() in ("false", "no", "n", "0", "0.0", "0,0", "falsch") else text


class _BadRow(Exception):
    """A row cannot be read. Its arguments are the cause and the fix."""


def _is_figure(column: str) -> bool:
    return column not in _NOT_FIGURES and not _LABEL.fullmatch(column)


class _RowMeasures:
    """Reads the numbers in each row.

    An unknown column is a metric until one of its cells is not a number. It is then dropped from
    the earlier rows too.
    """

    def __init__(self, report: Report, numbers: NumberReader) -> None:
        self._report, self._numbers = report, numbers
        self._passed_over = {*_NOT_FIGURES, *_EXAMPLES}
        self._metrics: set[str] = set()

    def of(self, cells: Mapping[str, Any], line: int) -> dict[str, Any]:
        """The fields of `Trial` that the row gives. Raises `_BadRow`."""
        found: dict[str, Any] = {
            name: self._known(name, cells[name])
            for name in _EXAMPLES
            if name in cells and not is_blank(cells[name])
        }
        if self._passed_over.issuperset(cells):
            return found
        others = {
            name: self._other(name, cell, line)
            for name, cell in cells.items()
            if name not in self._passed_over and not is_blank(cell)
        }
        if isinstance(nested := cells.get("metrics"), dict):
            others |= {name: v for name, v in nested.items() if type(v) in (int, float)}
        try:
            return found | {"metrics": checked_metrics(others)}
        except BadMetric as error:
            raise _BadRow(str(error), None) from None

    def _known(self, column: str, cell: Any) -> float:
        fix = f"Write a number such as {_EXAMPLES[column]}, or leave it empty."
        is_count = column.endswith("_tokens")
        try:
            number = self._numbers.read(cell, is_count=is_count)
        except ValueError as error:
            raise _BadRow(f"{column}: {shortened(str(error), 200)}", fix) from None
        if number < 0 and column != "score":
            raise _BadRow(f"{column}: {number:g} is negative", fix)
        if not is_count:
            return number
        if not number.is_integer() or number > _MOST_TOKENS:
            raise _BadRow(f'{column}: "{cell}" is not a whole number of tokens', fix)
        return int(number)

    def _other(self, column: str, cell: Any, line: int) -> float | None:
        if isinstance(cell, dict):
            return None
        if column not in self._metrics and not self._may_be_a_metric(column):
            self._passed_over.add(column)
            return None
        try:
            number = self._numbers.read(cell)
        except ValueError as error:
            if str(cell).strip().lower().lstrip("+-") in _INFINITE:
                return float("inf")
            self._pass_over(column, line, error)
            return None
        self._metrics.add(column)
        return number

    def _may_be_a_metric(self, column: str) -> bool:
        is_a_name = column.isprintable() and len(column) <= 80 and _is_figure(column)
        return is_a_name and len(self._metrics) < MOST_METRICS

    def _pass_over(self, column: str, line: int, error: ValueError) -> None:
        if column in self._metrics or " could be " in str(error):
            # The cell is not quoted, since a note is stored in the summary.
            self._report.note(
                f'The column "{column}" is not a metric, since line {line} holds no plain number.'
            )
        self._passed_over.add(column)
        self._report.not_metrics.add(column)


IMPORTER = Importer(
    [
        Reader("text", _recognises_header, _read_delimited),
        Reader("array", _recognises_array, _read_array_of_json),
        Reader("lines", _recognises_row, _read_lines_of_json),
        # Reading it as a table names every bad line, and not just the first.
        Reader("damaged lines", lambda path: True, _read_lines_of_json),
    ],
    aliases=["csv", "tsv", "jsonl"],
)
