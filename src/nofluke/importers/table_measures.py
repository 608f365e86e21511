"""The figures in a table's row: the columns that nofluke knows, and any other column of numbers."""

import re
from collections.abc import Mapping
from typing import Any

from nofluke.formats.numbers import Numbers
from nofluke.formats.values import is_blank
from nofluke.importers.report import Report
from nofluke.model.metrics import MOST_METRICS, BadMetric, checked_metrics
from nofluke.model.words import shortened

INPUT_COLUMNS = ("input", "question", "prompt")
EXPECTED_COLUMNS = ("expect", "expected", "expected_output", "reference")
OUTPUT_COLUMNS = ("output", "response", "completion")
_NOT_FIGURES = {
    *("case", "trial", "repeat", "passed", "error", "group", "provider", "model"),
    *(*INPUT_COLUMNS, *EXPECTED_COLUMNS, *OUTPUT_COLUMNS),
}

_EXAMPLES = {
    "score": "0.75",
    "cost_usd": "0.012",
    "seconds": "2.5",
    "input_tokens": "1200",
    "output_tokens": "1200",
}
_MOST_TOKENS = 10**15
# Numbers that name a row or its settings, and measure nothing.
_LABEL = re.compile(
    r"(.*_)?(id|idx|index|seed|timestamp|date|at|version|commit|sha|hash)|unnamed.*|\W*"
    r"|row|line|run|epoch|attempt|temperature|top_p"
)
_INFINITE = {"inf", "infinity"}


class BadRow(Exception):
    """Takes the cause and the way out."""


def is_figure(column: str) -> bool:
    return column not in _NOT_FIGURES and not _LABEL.fullmatch(column)


class Measures:
    """A column is a metric if all of its cells are numbers or empty, as only the end shows."""

    def __init__(self, report: Report, numbers: Numbers) -> None:
        self._report, self._numbers = report, numbers
        self._passed_over = {*_NOT_FIGURES, *_EXAMPLES}
        self._metrics: set[str] = set()

    def of(self, cells: Mapping[str, Any], line: int) -> dict[str, Any]:
        """Fields of the row's trial. Raises BadRow."""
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
            raise BadRow(str(error), None) from None

    def _known(self, column: str, cell: Any) -> float:
        fix = f"Write a number such as {_EXAMPLES[column]}, or leave it empty."
        is_count = column.endswith("_tokens")
        try:
            number = self._numbers.read(cell, is_count=is_count)
        except ValueError as error:
            raise BadRow(f"{column}: {shortened(str(error), 200)}", fix) from None
        if number < 0 and column != "score":
            raise BadRow(f"{column}: {number:g} is negative", fix)
        if not is_count:
            return number
        if not number.is_integer() or number > _MOST_TOKENS:
            raise BadRow(f'{column}: "{cell}" is not a whole number of tokens', fix)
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
        is_a_name = column.isprintable() and len(column) <= 80 and is_figure(column)
        return is_a_name and len(self._metrics) < MOST_METRICS

    def _pass_over(self, column: str, line: int, error: ValueError) -> None:
        if column in self._metrics or " could be " in str(error):
            # The cell is not quoted, since a note is stored in the summary.
            self._report.note(
                f'The column "{column}" is not a metric, since line {line} holds no plain number.'
            )
        self._passed_over.add(column)
        self._report.not_metrics.add(column)
