"""A run as one HTML page that asks for nothing else.

Other people's text reaches the page through the template's autoescape, or as JSON that the script
sets as `textContent`. The page's own policy lets it run that one script and load nothing.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from markupsafe import Markup

from nofluke.analysis.compare import Comparison
from nofluke.formats.escape import visible
from nofluke.formats.text import shown
from nofluke.gate.metrics.change import has_moved
from nofluke.gate.samples import summed
from nofluke.model.findings import Regression
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import UNFINISHED, Summary
from nofluke.model.words import counted, percent
from nofluke.report import pages
from nofluke.report.charts import charts, known_rate, verdict_of
from nofluke.report.differences import case_differences, comparison_remarks, group_differences
from nofluke.report.figures import case_text, dollars, figures
from nofluke.report.gathering import history_up_to, studies_of
from nofluke.report.html_data import PASSED, case_data, history_label, statuses_of
from nofluke.report.html_evidence import page_evidence
from nofluke.report.metric_charts import metric_charts
from nofluke.report.metrics import metric_rows
from nofluke.report.reasons import reason_texts
from nofluke.report.troubles import next_steps, step_after_a_kill
from nofluke.report.view import (
    VERDICT_MEANINGS,
    RunView,
    attempt_rows,
    commit_name,
    run_date,
    run_facts,
    run_name,
)
from nofluke.stats.rates import wilson

DATA_BYTES = 23_000_000
_MOST_ROWS = 50
_SCRIPTS = ("case.js", "search.js", "report.js")


class _Estimate(NamedTuple):
    counts: str
    rate: float
    low: float
    high: float


def html_report(view: RunView, room: int = DATA_BYTES) -> str:
    """`room` is for the cases and their evidence. The list of cases is never cut."""
    run, runs = view.run, [*view.earlier, view.run]
    statuses, history = statuses_of(run), history_up_to(run)
    data = case_data(view, statuses, runs, history)
    data |= {"runs": [visible(run_name(past)) for past in runs], "runName": visible(run.run_id)}
    listing = pages.embedded(data)
    troubled = {name for name, status in statuses.items() if status != PASSED}
    room = max(room - len(listing.encode()), room // 10)
    evidence = page_evidence(list(statuses), troubled, *studies_of(view), room)
    script = "\n".join(map(pages.asset, _SCRIPTS))
    helpers = (
        case_text,
        commit_name,
        counted,
        dollars,
        known_rate,
        percent,
        run_date,
        run_name,
        verdict_of,
        visible,
    )
    return (
        pages.environment()
        .get_template("report.html")
        .render(
            **{helper.__name__: helper for helper in helpers},
            with_code=partial(pages.with_code, users_texts=_users_texts_with_backticks(run)),
            view=view,
            run=run,
            runs=runs,
            **_sentences(view),
            charts=charts(runs) if view.earlier else [],
            metric_charts=metric_charts(runs),
            moved_metrics=_metrics(run.metrics, moved_only=True),
            falls=[(found.case, *_estimates(found)) for found in run.regressions[:_MOST_ROWS]],
            comparison=_comparison(view),
            statuses=Counter(statuses.values()),
            histories=Counter(row["history"] for row in data["cases"] if "history" in row),
            history_label=history_label(history),
            groups=sorted({row["group"] for row in data["cases"] if "group" in row}),
            most_rows=_MOST_ROWS,
            left_out=evidence.left_out,
            data=listing,
            trials=pages.embedded({"cases": evidence.cases, "texts": evidence.texts}),
            style=Markup(pages.asset("report.css")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _users_texts_with_backticks(run: Summary) -> set[str]:
    texts = [run.suite, run.label, run.branch, run.default_branch, *run.cases, *run.metrics]
    for case in run.cases.values():
        entry = case.quarantine
        texts += [case.group, *case.tags, *((entry.owner, entry.reason) if entry else ())]
    return {text for text in texts if text and "`" in text}


def _sentences(view: RunView) -> dict[str, Any]:
    run = view.run
    found = {
        "meaning": VERDICT_MEANINGS[run.verdict],
        "facts": [*run_facts(run), run_date(run)],
        "reasons": reason_texts(run),
        "next_steps": next_steps(run),
        "figures": figures(run),
        "attempts": attempt_rows(run),
        "is_killed": UNFINISHED in run.flags,
    }
    if not summed(case.counts for case in run.cases.values()).graded:
        found["figures"] = figures(run) | {"Pass rate": "unknown: no trial was graded"}
    return found | _of_a_killed_run(view) if UNFINISHED in run.flags else found


def _of_a_killed_run(view: RunView) -> dict[str, Any]:
    """It has no verdict and no rate: its first trials are no sample of its cases."""
    run = view.run
    taken = summed(case.counts for case in run.cases.values()).total
    planned = counted(sum(case.planned for case in run.cases.values()), "planned trial")
    where = shown(view.folder) if view.folder else run.run_id
    text = (
        f"This run is unfinished: it was killed, or is still going. It has {taken:,} of {planned}."
    )
    return {
        "reasons": [(UNFINISHED.rule, text)],
        "next_steps": [step_after_a_kill(run, where)],
        "figures": {
            "Pass rate": "unknown until the run is finished",
            "Trials": figures(run)["Trials"],
        },
    }


def _estimates(found: Regression) -> tuple[_Estimate, _Estimate]:
    def estimate(rate: float, passes: int, trials: int) -> _Estimate:
        text = f"{passes:,} of {trials:,}"
        return _Estimate(text, rate, *(wilson(passes / trials, trials) if trials else (0.0, 1.0)))

    return (
        estimate(found.baseline_rate, found.baseline_passes, found.baseline_trials),
        estimate(found.rate, found.passes, found.trials),
    )


def _metrics(
    metrics: Mapping[str, MetricChange], *, moved_only: bool
) -> list[tuple[tuple[str, ...], MetricChange, bool]]:
    rows = metric_rows(metrics, moved_only=moved_only)
    return [(row, metrics[row[0]], has_moved(row[0], metrics[row[0]])) for row in rows]


def _score_moves(found: Comparison) -> list[tuple[str, float]]:
    """The falls first. A move that would be shown as 0.00 is none."""
    moves = ((name, round(case.score_delta or 0, 2)) for name, case in found.cases.items())
    return sorted((move for move in moves if move[1]), key=lambda m: (m[1] > 0, -abs(m[1])))


def _comparison(view: RunView) -> dict[str, Any] | None:
    if (found := view.comparison) is None:
        return None
    return {
        "remarks": comparison_remarks(found, view.run),
        "groups": group_differences(found),
        "cases": case_differences(found),
        "metrics": _metrics(found.metrics, moved_only=False),
        "scores": _score_moves(found),
    }
