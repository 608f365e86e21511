"""Read labels: a sheet that `label` wrote, or a team's own table in CSV, TSV, JSON or JSONL."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.by_suffix import LINES_SUFFIXES, read_document
from nofluke.formats.cells import from_cell
from nofluke.formats.tables import Table, column_name
from nofluke.formats.text import place
from nofluke.formats.values import is_blank, parse_bool
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.words import shortened

# The column that ties a sheet's row to its run. It holds the run's id and the repeat, as ID/2.
TRIAL_COLUMN = "nofluke_trial"

_WORDS = {
    **dict.fromkeys(("p", "good", "correct", "right", "acceptable", "\u2713", "\u2714"), True),
    **dict.fromkeys(("bad", "incorrect", "wrong", "unacceptable", "\u2717", "\u2718"), False),
    **dict.fromkeys(("\u2705", "\U0001f44d"), True),
    **dict.fromkeys(("\u274c", "\U0001f44e"), False),
}


class LabelRow(NamedTuple):
    """One row. A field is None if its cell is empty, except that an output may be empty text."""

    line: int
    label: bool | None
    judge: bool | None
    reason: str | None
    case: str | None
    trial: str | None
    rubric: str | None
    input: Any
    output: Any
    reference: Any


class Labels(NamedTuple):
    path: Path
    columns: set[str]
    rows: list[LabelRow]

    def problem(self, row: LabelRow, cause: str, fix: str) -> Problem:
        return Problem(cause, place(self.path, row.line), fix)


def read_labels(path: Path) -> Labels:
    problems: list[Problem] = []
    labels = Labels(path, set(), [])
    for line, cells in _records(path, problems):
        labels.columns.update(cells)
        try:
            labels.rows.append(_row(line, cells))
        except ValueError as error:
            fix = "Write pass or fail, or leave the cell empty."
            problems.append(Problem(str(error), place(path, line), fix))
    raise_problems(problems)
    if all(row.label is None for row in labels.rows):
        fix = "Write pass or fail in the column `label`, and save the file."
        raise UsageError("no row has a label", place=place(path), fix=fix)
    if labels.columns.isdisjoint({"output", "judge", TRIAL_COLUMN}):
        fix = "Name the column of outputs `output`, or that of the judge's verdicts `judge`."
        raise UsageError("has labels, but nothing to hold them against", place=place(path), fix=fix)
    return labels


def _records(path: Path, problems: list[Problem]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's line, and its cells by column."""
    suffix = path.suffix.lower()
    if suffix in (".html", ".htm", ".xlsx", ".xls", ".ods", ".numbers"):
        fix = "Open it, save the labels as CSV, and give that file."
        raise UsageError("is not a table in CSV, TSV, JSON or JSONL", place=place(path), fix=fix)
    if suffix not in (".json", *LINES_SUFFIXES):
        table = Table(path, ["label"])
        for row in table.rows():
            yield row.line, {name: from_cell(cell) for name, cell in row.cells.items()}
        problems += table.problems
        return
    for record in read_document(path).items():
        if isinstance(record.value, dict):
            yield record.line_of(()), {column_name(key): cell for key, cell in record.value.items()}
        else:
            fix = "Write each row as an object with output and label."
            problems.append(Problem("this is not a row", record.place(), fix))


def _row(line: int, cells: dict[str, Any]) -> LabelRow:
    def text(name: str) -> str | None:
        return None if cells.get(name) is None else str(cells[name]).strip() or None

    return LabelRow(
        line,
        _verdict("the label", cells.get("label")),
        _verdict("the judge's verdict", cells.get("judge")),
        text("reason") or text("judge_reason"),
        text("case"),
        text(TRIAL_COLUMN),
        text("rubric"),
        cells["input"] if text("input") else None,
        cells.get("output"),
        cells["reference"] if text("reference") else None,
    )


def _verdict(what: str, cell: Any) -> bool | None:
    if is_blank(cell):
        return None
    word = str(cell).strip().lower().rstrip(".\ufe0f")
    try:
        return _WORDS[word] if word in _WORDS else parse_bool(word)
    except ValueError:
        raise ValueError(f'{what} "{shortened(str(cell), 60)}" is neither pass nor fail') from None
