"""The list of cases that the HTML report's script draws, as compact plain data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nofluke.analysis.history import CaseHistory, classify
from nofluke.formats.escape import visible
from nofluke.gate.baseline.eligible import deepens_baseline
from nofluke.gate.samples import same_definition
from nofluke.model.summary import Counts, Summary
from nofluke.model.words import counted, percent
from nofluke.report.figures import case_text
from nofluke.report.history import change_text
from nofluke.report.quarantine_lines import quarantine_lines
from nofluke.report.troubles import trouble_word, troubled_cases
from nofluke.report.view import RunView

PASSED = "passed"


def statuses_of(run: Summary) -> dict[str, str]:
    """Every case, worst first."""
    statuses = {name: trouble_word(run, name) for name in troubled_cases(run)}
    statuses |= dict.fromkeys(run.outside_changes, "fell on the base too")
    statuses |= dict.fromkeys(run.recovered, "recovered")
    statuses |= {n: "not run" for n, c in run.active.items() if n not in statuses and c.missing}
    statuses |= dict.fromkeys(run.quarantine.ids, "quarantined")
    statuses |= {name: PASSED for name in run.cases if name not in statuses}
    return {name: status for name, status in statuses.items() if name in run.cases}


def history_label(history: Sequence[Summary]) -> str:
    """`history` is newest first."""
    runs = "run" if len(history) == 1 else counted(len(history), "run")
    is_of_branch = history and deepens_baseline(history[0])
    return f"Last {runs} on {history[0].branch}" if is_of_branch else f"Last {runs}"


def case_data(
    view: RunView, statuses: dict[str, str], runs: Sequence[Summary], history: Sequence[Summary]
) -> dict[str, Any]:
    """A case's `cells` are, for each run, an index into the shared `cells`."""
    run, remarks, label = view.run, _remarks(view.run), history_label(history)
    cells: dict[Counts | None, int] = {None: 0}
    rows = []
    for name, status in statuses.items():
        case, row = run.cases[name], {}
        if (trend := classify(name, history)) and same_definition(trend.hash, case.hash):
            row = {"history": trend.status, "rate": percent(trend.rate)}
            remarks[name].append(f"{label}: {_trend_text(trend)}")
        about = {
            "id": visible(name),
            "status": status,
            "group": visible(case.group or ""),
            "tags": [*map(visible, case.tags), *(["must pass"] if case.must_pass else [])],
            "now": case_text(case, run.origin),
            "source": visible(case.source or ""),
            "remarks": list(map(visible, dict.fromkeys(remarks.pop(name, ())))),
            "cells": [cells.setdefault(c, len(cells)) for c in view.series(name, runs)],
        }
        rows.append({key: value for key, value in (row | about).items() if value or key == "id"})
    shapes = [counts and (counts.passes, counts.failures, counts.errors) for counts in cells]
    return {"cases": rows, "cells": shapes}


def _trend_text(trend: CaseHistory) -> str:
    passed = f"{trend.passes:,} of {trend.passes + trend.failures:,} passed"
    interval = f"95% interval {percent(trend.low)} to {percent(trend.high)}"
    change = f" It went from {change_text(trend.change)}." if trend.change else ""
    return f"{trend.status}, {passed} ({interval}).{change}"


def _remarks(run: Summary) -> dict[str, list[str]]:
    remarks = defaultdict(list)
    for reason in run.reasons:
        for name in reason.cases:
            remarks[name].append(f"It counts toward this run's verdict, under {reason.rule}.")
    for name in run.outside_changes:
        remarks[name].append(
            "It fell on the base commit too, so the cause seems to lie outside this change, "
            "unless both versions share a service, an index or a cache."
        )
    for name in run.recovered:
        remarks[name].append("It was red, and no longer is.")
    for name, text in quarantine_lines(run).items():
        remarks[name].append(f"In quarantine: {text}")
    return remarks
