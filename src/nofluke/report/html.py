"""A run as one HTML page that loads nothing else.

Other people's text reaches the page through the template's autoescape, or as JSON that the script
sets as `textContent`. The page's security policy lets it run that one script and load nothing.
"""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from markupsafe import Markup

from nofluke.analysis.compare import Comparison
from nofluke.analysis.history import CaseHistory, classify
from nofluke.formats.escape import visible
from nofluke.formats.text import shown
from nofluke.gate.counts import same_definition, summed
from nofluke.gate.metrics.change import has_moved
from nofluke.model.summary import UNFINISHED, Counts, Summary
from nofluke.model.words import counted, percent
from nofluke.report import pages
from nofluke.report.charts import charts, known_rate, metric_charts, verdict_of
from nofluke.report.compare import case_differences, comparison_remarks, group_differences
from nofluke.report.cost import (
    cost_text,
)
from nofluke.report.figures import (
    attempt_rows,
    case_text,
    commit_name,
    figures,
    metric_rows,
    out_of,
    quarantine_lines,
    run_date,
    run_facts,
    run_name,
)
from nofluke.report.history import change_text
from nofluke.report.html_evidence import page_evidence
from nofluke.report.reasons import (
    IS_UNFINISHED,
    VERDICT_MEANINGS,
    next_steps,
    reason_texts,
    step_after_a_kill,
    trouble_word,
    troubled_cases,
)
from nofluke.report.view import RunView, history_up_to, last_runs_label
from nofluke.stats.rates import wilson

_DATA_BYTES = 23_000_000
_MOST_ROWS = 50
_SCRIPTS = ("case.js", "search.js", "report.js")

_PASSED = "passed"


def html_report(view: RunView, room: int = _DATA_BYTES) -> str:
    """The page. The cases' evidence is cut to fit in `room` bytes, but the list of cases never
    is."""
    run, runs = view.run, [*view.earlier, view.run]
    statuses, history = statuses_of(run), history_up_to(run)
    data = case_data(view, statuses, runs, history)
    data |= {"runs": [visible(run_name(past)) for past in runs], "runName": visible(run.run_id)}
    listing = pages.embedded(data)
    troubled = {name for name, status in statuses.items() if status != _PASSED}
    room = max(room - len(listing.encode()), room // 10)
    evidence = page_evidence(view, list(statuses), troubled, room)
    script = "\n".join(map(pages.asset, _SCRIPTS))
    return pages.render(
        "report.html",
        *(case_text, commit_name, cost_text, counted, has_moved, known_rate, percent),
        *(run_date, run_name, out_of, verdict_of, visible),
        with_code=partial(pages.with_code, users_texts=_users_texts_with_backticks(run)),
        view=view,
        run=run,
        runs=runs,
        meaning=VERDICT_MEANINGS[run.verdict],
        facts=[*run_facts(run), run_date(run)],
        attempts=attempt_rows(run),
        is_killed=UNFINISHED in run.flags,
        **_reasons_and_figures(view),
        charts=charts(runs) if view.earlier else [],
        metric_charts=metric_charts(runs),
        moved_metrics=metric_rows(run.metrics, moved_only=True),
        interval=_interval,
        comparison=_comparison(view),
        statuses=Counter(statuses.values()),
        histories=Counter(row["history"] for row in data["cases"] if "history" in row),
        history_label=last_runs_label(history),
        groups=sorted({row["group"] for row in data["cases"] if "group" in row}),
        most_rows=_MOST_ROWS,
        left_out=evidence.left_out,
        data=listing,
        trials=pages.embedded({"cases": evidence.cases, "texts": evidence.texts}),
        style=Markup(pages.asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _users_texts_with_backticks(run: Summary) -> set[str]:
    texts = [run.suite, run.label, run.branch, run.default_branch, *run.cases, *run.metrics]
    for case in run.cases.values():
        entry = case.quarantine
        texts += [case.group, *case.tags, *((entry.owner, entry.reason) if entry else ())]
    return {text for text in texts if text and "`" in text}


def _reasons_and_figures(view: RunView) -> dict[str, Any]:
    """A killed run gets no pass rate, since its first trials are no sample of its cases."""
    run, found = view.run, figures(view.run)
    counts = summed(case.counts for case in run.cases.values())
    if UNFINISHED not in run.flags:
        found |= {} if counts.graded else {"Pass rate": "unknown: no trial was graded"}
        return {"reasons": reason_texts(run), "next_steps": next_steps(run), "figures": found}
    planned = counted(sum(case.planned for case in run.cases.values()), "planned trial")
    known = {label: found[label] for label in ("Trials", "Quarantine")}
    return {
        "reasons": [(UNFINISHED.rule, f"{IS_UNFINISHED} It has {counts.total:,} of {planned}.")],
        "next_steps": [step_after_a_kill(run, shown(view.folder) if view.folder else run.run_id)],
        "figures": {"Pass rate": "unknown until the run is finished"} | known,
    }


def _interval(counts: Counts) -> tuple[float, float]:
    return (0.0, 1.0) if counts.rate is None else wilson(counts.rate, counts.graded)


def _score_moves(found: Comparison) -> list[tuple[str, float]]:
    """The cases whose score moved by enough to show in two decimals, with the falls first."""
    moves = ((name, round(case.score_delta or 0, 2)) for name, case in found.cases.items())
    return sorted((move for move in moves if move[1]), key=lambda m: (m[1] > 0, -abs(m[1])))


def _comparison(view: RunView) -> dict[str, Any] | None:
    if (found := view.comparison) is None:
        return None
    return {
        "remarks": comparison_remarks(found, view.run),
        "groups": group_differences(found),
        "cases": case_differences(found),
        "metrics": metric_rows(found.metrics, moved_only=False),
        "scores": _score_moves(found),
    }


def statuses_of(run: Summary) -> dict[str, str]:
    """Every case's status, with the worst cases first."""
    statuses = {name: trouble_word(run, name) for name in troubled_cases(run)}
    statuses |= dict.fromkeys(run.outside_changes, "fell on the base too")
    statuses |= dict.fromkeys(run.recovered, "recovered")
    statuses |= {n: "not run" for n, c in run.active.items() if n not in statuses and c.missing}
    statuses |= dict.fromkeys(run.quarantine.ids, "quarantined")
    statuses |= {name: _PASSED for name in run.cases if name not in statuses}
    return {name: status for name, status in statuses.items() if name in run.cases}


def case_data(
    view: RunView, statuses: dict[str, str], runs: Sequence[Summary], history: Sequence[Summary]
) -> dict[str, Any]:
    """The list of cases, as compact data for the page's script.

    A case's `cells` have, for each run, an index into the shared `cells`.
    """
    run, remarks, label = view.run, _remarks(view.run), last_runs_label(history)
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
