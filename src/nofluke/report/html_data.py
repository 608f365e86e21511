"""The cases and trials that the HTML report's script draws, as compact plain data."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from nofluke.analysis.trend import classify
from nofluke.formats.escape import visible
from nofluke.model.summary import Counts, Summary
from nofluke.model.trial import Trial
from nofluke.model.words import percent, shortened
from nofluke.report.figures import case_text
from nofluke.report.history import change_text
from nofluke.report.quarantine_lines import quarantine_lines
from nofluke.report.troubles import trouble_word, troubled_cases
from nofluke.report.view import RunView

MOST_TRIALS_OF_A_CASE = 200
_MOST_TRIALS = 100_000
_MOST_TEXT = 20_000_000
_TEXT_OF_A_TRIAL = (200, 20_000)
_MOST_TRENDS = 100
_ORDER = {"fail": 0, "error": 1, "pass": 2}


def case_data(view: RunView, runs: Sequence[Summary]) -> dict[str, Any]:
    """Worst first. A case's `cells` are, for each run, an index into the shared `cells`."""
    run, troubled = view.run, troubled_cases(view.run)
    statuses = {name: trouble_word(run, name) for name in troubled}
    statuses |= {n: "not run" for n, c in run.active.items() if n not in statuses and c.missing}
    statuses |= dict.fromkeys(run.quarantine.ids, "quarantined")
    statuses |= {name: "passed" for name in run.cases if name not in statuses}
    remarks = _remarks(view, troubled[:_MOST_TRENDS])
    cells: dict[Counts | None, int] = {None: 0}
    rows = []
    for name, status in statuses.items():
        case, recent = run.cases[name], view.recent_counts(name)
        rows.append(
            {
                "id": visible(name),
                "status": status,
                "group": visible(case.group or ""),
                "tags": [*map(visible, case.tags), *(["must pass"] if case.must_pass else [])],
                "now": case_text(case),
                "recent": "" if recent.rate is None else percent(recent.rate),
                "source": visible(case.source or ""),
                "remarks": list(map(visible, dict.fromkeys(remarks.get(name, ())))),
                "cells": [cells.setdefault(c, len(cells)) for c in view.series(name, runs)],
            }
        )
    shapes = [counts and (counts.passes, counts.failures, counts.errors) for counts in cells]
    return {"cases": rows, "cells": shapes, "names": list(statuses)}


def _remarks(view: RunView, troubled: list[str]) -> dict[str, list[str]]:
    run, remarks = view.run, defaultdict(list)
    for reason in run.reasons:
        for name in reason.cases:
            remarks[name].append(f"The gate's {reason.rule} rule names this case.")
    for name, text in quarantine_lines(run).items():
        remarks[name].append(f"In quarantine: {text}")
    for name in troubled:
        if (trend := classify(name, view.recent[::-1])) and trend.hash == run.cases[name].hash:
            passed = f"{trend.passes:,} of {trend.passes + trend.failures:,} passed"
            change = f" It went from {change_text(trend.change)}." if trend.change else ""
            remarks[name].append(f"{view.recent_label}: {trend.status}, {passed}.{change}")
    return remarks


def trial_data(view: RunView, names: Sequence[str]) -> list[dict[str, Any]]:
    """For each of `names`: its trials, failures first, and how many were left out for size."""
    most = max(3, min(MOST_TRIALS_OF_A_CASE, _MOST_TRIALS // max(1, len(names))))
    least_text, most_text = _TEXT_OF_A_TRIAL
    shown_trials = max(1, min(view.run.trials, most * len(names)))
    room = max(least_text, min(most_text, _MOST_TEXT // shown_trials))
    kept: dict[str, list[dict[str, Any]]] = defaultdict(list)
    seen = Counter[tuple[str, str]]()
    for trial in view.trials():
        seen[trial.case, trial.outcome] += 1
        if seen[trial.case, trial.outcome] <= most:
            kept[trial.case].append(_trial(trial, room))
    found = []
    for name in names:
        trials = sorted(kept[name], key=lambda t: (_ORDER[t["outcome"]], t["order"]))[:most]
        total = sum(seen[name, outcome] for outcome in _ORDER)
        shown = [{key: value for key, value in t.items() if key != "order"} for t in trials]
        found.append({"trials": shown, "cut": total - len(trials)})
    return found


def _trial(trial: Trial, room: int) -> dict[str, Any]:
    def text(value: str) -> str:
        lines = shortened(value, room).replace("\r\n", "\n").split("\n")
        return "\n".join("\t".join(map(visible, line.split("\t"))) for line in lines)

    calls = [f"{c.name} {json.dumps(c.arguments, ensure_ascii=False)}" for c in trial.tool_calls]
    faults = [
        f"{a.fault} ({(a.decision or 'not retried').replace('_', ' ')}) {a.message or ''}"
        for a in trial.attempts
        if a.fault
    ]
    parts = [
        *_checks(trial),
        ("Why", trial.message),
        ("Output", "(empty)" if trial.output == "" else trial.output),
        ("Refusal", trial.refusal),
        ("Tool calls", "\n".join(calls)),
        ("Transport faults", "\n".join(faults)),
    ]
    return {
        "outcome": trial.outcome,
        "order": (trial.phase != "planned", trial.phase, trial.repeat),
        "about": _about(trial),
        "parts": [(visible(label), text(value)) for label, value in parts if value],
    }


def _checks(trial: Trial) -> list[tuple[str, str | None]]:
    found: list[tuple[str, str | None]] = []
    for check in trial.checks:
        if check.outcome != "pass":
            word = "Failed check" if check.outcome == "fail" else "Check error"
            lines = [check.check + ("" if check.blocking else " (recorded only)")]
            lines += [f"expected: {check.expected}"] if check.expected else []
            lines += [f"got: {check.got}"] if check.got and check.got != trial.output else []
            found.append((word, "\n".join(lines)))
    return found


def _about(trial: Trial) -> str:
    phase = trial.phase.replace("reference", "old version").replace("_", " ")
    facts = [f"{phase} trial {trial.repeat}"]
    facts += [] if trial.score is None else [f"score {trial.score:.2f}"]
    facts += [] if trial.seconds is None else [f"{trial.seconds:,.2f} s"]
    return ", ".join(facts)
