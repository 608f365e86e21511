"""Outputs to label, as a CSV sheet or a page that saves the same sheet. Neither has a verdict."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from nofluke.formats.cells import as_cell
from nofluke.formats.escape import visible_lines
from nofluke.grading.rubrics import Rubric
from nofluke.importers.labels import TRIAL_COLUMN
from nofluke.model.summary import Summary
from nofluke.model.transcript import ends_in
from nofluke.model.trial import Trial
from nofluke.report import pages
from nofluke.report.case_words import data_text, step_label, step_text

# The texts of one output's row, by column. The empty column `label` is added after them.
SheetRow = dict[str, str]


def sheet_row(
    run: Summary, trial: Trial, input: Any, reference: Any, rubrics: Sequence[Rubric]
) -> SheetRow:
    asked = data_text(input)
    return {
        TRIAL_COLUMN: f"{run.run_id}/{trial.repeat}",
        "case": trial.case,
        "rubric": "\n\n".join(map(_rubric_text, rubrics)),
        "input": asked,
        "reference": data_text(reference),
        "conversation": _conversation(trial, asked),
        "output": trial.output or "",
    }


def _rubric_text(rubric: Rubric) -> str:
    text: str = rubric["rubric"]
    return f"To pass, it must NOT meet this: {text}" if rubric.get("negate") else text


def _conversation(trial: Trial, asked: str) -> str:
    """What led to the output, unless that is only the input again."""
    steps = [step for step in trial.steps if step.kind not in ("system", "reasoning")]
    steps = steps[: len(steps) - ends_in(steps, trial.output or "")]
    if all(step.kind == "user" and step.text == asked for step in steps):
        steps = []
    lines = [f"{step_label(step)}: {step_text(step)}" for step in steps]
    told = {step.name for step in steps if step.kind == "tool"}
    lines += [
        f"tool: {c.name}({data_text(c.arguments)})" for c in trial.tool_calls if c.name not in told
    ]
    return "\n\n".join([*lines, *([f"refusal: {trial.refusal}"] if trial.refusal else [])])


def _cells(rows: Sequence[SheetRow]) -> list[list[str]]:
    """The header and the rows, without the columns that are of no use in this sheet."""
    optional = ("reference", "conversation")
    columns = [name for name in rows[0] if name not in optional or any(row[name] for row in rows)]
    return [[*columns, "label"], *([*(as_cell(row[c]) for c in columns), ""] for row in rows)]


def sheet_csv(rows: Sequence[SheetRow]) -> bytes:
    text = io.StringIO()
    # With every cell quoted, a spreadsheet that splits at semicolons finds no formula inside one.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(_cells(rows))
    # Excel reads a file as UTF-8 only if it starts with a byte-order mark.
    return text.getvalue().encode("utf-8-sig")


def sheet_page(rows: Sequence[SheetRow], suite: str, csv_name: str) -> bytes:
    shown = [{name: visible_lines(text) for name, text in row.items()} for row in rows]
    return pages.render(
        "label.html",
        ["label.js"],
        suite=suite,
        csv_name=csv_name,
        data=pages.embedded({"rows": shown, "cells": _cells(rows), "file": csv_name}),
    ).encode()
