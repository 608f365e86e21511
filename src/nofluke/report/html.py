"""A run as one HTML page that loads nothing else.

Other people's text reaches the page through the template's autoescape, or as JSON that the script
sets as `textContent`. The page's security policy lets it run that one script and load nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nofluke.analysis.compare import Comparison
from nofluke.analysis.history import CaseHistory, classify
from nofluke.analysis.overview import overview_of
from nofluke.analysis.samples import as_sample, replay_notes
from nofluke.formats.escape import visible
from nofluke.formats.text import shown
from nofluke.gate.counts import same_definition, summed
from nofluke.gate.metrics.change import amount, has_moved
from nofluke.model.summary import FAILING_RULES, UNFINISHED, Counts, Reason, Summary
from nofluke.model.words import counted, percent, shortened
from nofluke.report import pages
from nofluke.report.case_list import (
    DATA_BYTES,
    SCRIPTS,
    Row,
    case_list,
    case_row,
    opened,
    questions_of,
)
from nofluke.report.charts import charts, known_rate, metric_charts, verdict_of
from nofluke.report.compare import (
    case_differences,
    comparison_remarks,
    group_differences,
    what_differs,
)
from nofluke.report.cost import cost_text
from nofluke.report.figures import (
    attempt_rows,
    case_text,
    commit_name,
    figures,
    main_figures,
    metric_name,
    metric_rows,
    out_of,
    quarantine_lines,
    replay_mark,
    run_date,
    run_facts,
    run_name,
)
from nofluke.report.history import change_text
from nofluke.report.reasons import (
    IS_UNFINISHED,
    ONLY_MEASURED,
    RULE_TITLES,
    VERDICT_MEANINGS,
    baseline_text,
    main_reasons,
    next_steps,
    step_after_a_kill,
    trouble_word,
    troubled_cases,
    without_verdict,
)
from nofluke.report.replay import case_remark, what_changed
from nofluke.report.view import EARLIER_RUNS_SEARCHED, RunView, history_up_to, last_runs_label
from nofluke.stats.rates import wilson

_MOST_ROWS = 50
_PASSED = "passed"
_FOR_EXPERTS = ("pass^k", "pass@k", "Per trial")
_METRIC_COLUMNS = {"cost_usd": "Cost a trial", "seconds": "Time a trial"}
_ANSWERS = {
    "better": ("pass", "B is better"),
    "worse": ("fail", "B is worse"),
    "within_noise": ("neutral", "No clear difference"),
}


def html_report(view: RunView, room: int = DATA_BYTES) -> str:
    """The page, with at most `room` bytes of data."""
    view = replace(view, run=without_verdict(view.run))
    run, runs = view.run, [*view.earlier, as_sample(view.run)]
    own, history = opened(run, view.folder), history_up_to(run)
    # A run is not its own history, and a comparison has its own second figure.
    if view.compared or all(past.run_id == run.run_id for past in history):
        history = []
    questions, columns = questions_of(own), _columns(view)
    rows, cells = _case_rows(view, history, questions, columns)
    cases = case_list(
        own,
        rows,
        list(columns),
        {name for name, row in rows.items() if row["status"] != _PASSED},
        compared=[opened(*view.compared)] if view.compared else [],
        earlier=[opened(past) for past in view.earlier[::-1][:EARLIER_RUNS_SEARCHED]],
        room=room,
        cells=cells,
        runs=[visible(run_name(past)) for past in runs],
    )
    return pages.render(
        "report.html",
        SCRIPTS,
        *(amount, case_text, commit_name, cost_text, counted, has_moved, known_rate, metric_name),
        *(out_of, percent, run_date, run_name, shortened, verdict_of, visible),
        with_code=partial(pages.with_code, users_texts=_users_texts_with_backticks(run)),
        view=view,
        run=run,
        runs=runs,
        questions=questions,
        facts=[*run_facts(run), run_date(run)],
        what_changed=what_changed(run),
        replay_mark=replay_mark(run),
        left_out_of_trends=list(replay_notes(runs)),
        overview=overview_of(run, view.trials()),
        baseline=baseline_text(run),
        attempts=attempt_rows(run),
        **_verdict(view),
        **_figures(run),
        charts=charts(runs) if view.earlier else [],
        metric_charts=metric_charts(runs),
        moved_metrics=metric_rows(run.metrics, moved_only=True),
        interval=_interval,
        comparison=_comparison(view),
        history_label=last_runs_label(history),
        most_rows=_MOST_ROWS,
        **cases,
    )


def _users_texts_with_backticks(run: Summary) -> set[str]:
    texts = [run.suite, run.label, run.branch, run.default_branch, *run.cases, *run.metrics]
    for case in run.cases.values():
        entry = case.quarantine
        texts += [case.group, *case.tags, *((entry.owner, entry.reason) if entry else ())]
    return {text for text in texts if text and "`" in text}


def _verdict(view: RunView) -> dict[str, Any]:
    run = view.run
    sign = {"pass": "✓", "fail": "✕", "untrusted": "▲"}[run.verdict]
    badge: tuple[str, str] = (run.verdict, f"{sign} {run.verdict.upper()}")
    meaning, reasons, steps = VERDICT_MEANINGS[run.verdict], main_reasons(run), next_steps(run)
    if UNFINISHED in run.flags:
        taken = sum(case.counts.total for case in run.cases.values())
        planned = counted(sum(case.planned for case in run.cases.values()), "planned trial")
        badge = (run.verdict, f"{badge[1]}: unfinished")
        reasons = [Reason(UNFINISHED.rule, f"{IS_UNFINISHED} It has {taken:,} of {planned}.", ())]
        steps = [step_after_a_kill(run, shown(view.folder) if view.folder else run.run_id)]
    elif run.origin == "measure":
        badge, meaning = ("neutral", "MEASURED"), ONLY_MEASURED
    return {
        "badge": badge,
        "meaning": meaning,
        "reasons": [(RULE_TITLES[reason.rule], reason) for reason in reasons],
        "next_steps": steps,
    }


def _figures(run: Summary) -> dict[str, Any]:
    """A killed run gets no pass rate, since its first trials are no sample of its cases."""
    found = figures(run)
    if UNFINISHED in run.flags:
        known = {label: found[label] for label in ("Trials", "Quarantine")}
        return {
            "figures": {"Pass rate": "unknown until the run is finished"} | known,
            "details": {},
        }
    details = {label: found.pop(label) for label in _FOR_EXPERTS if label in found}
    if summed(case.counts for case in run.cases.values()).graded:
        details["Pass rate"], found["Pass rate"] = (
            found["Pass rate"],
            main_figures(run)["Pass rate"],
        )
    if (in_full := baseline_text(run, in_full=True)) != baseline_text(run):
        details["Baseline"] = in_full
    plain = {"Judge score" if label == "Score" else label: text for label, text in found.items()}
    return {"figures": plain, "details": details}


def _interval(counts: Counts) -> tuple[float, float]:
    return (0.0, 1.0) if counts.rate is None else wilson(counts.rate, counts.graded)


def _score_moves(found: Comparison) -> list[tuple[str, float]]:
    """The cases whose score moved by enough to show in two decimals, with the falls first."""
    moves = ((name, round(case.score_delta or 0, 2)) for name, case in found.cases.items())
    return sorted((move for move in moves if move[1]), key=lambda m: (m[1] > 0, -abs(m[1])))


def _comparison(view: RunView) -> dict[str, Any] | None:
    if (found := view.comparison) is None:
        return None
    is_mixed = found.moved_both_ways or (found.regressions and found.conclusion != "worse")
    return {
        "badge": ("untrusted", "Mixed result") if is_mixed else _ANSWERS[found.conclusion],
        "differs": what_differs(found),
        "remarks": comparison_remarks(found, view.run),
        "groups": group_differences(found),
        "cases": case_differences(found),
        "metrics": metric_rows(found.metrics, moved_only=False),
        "scores": _score_moves(found),
    }


def statuses_of(run: Summary) -> dict[str, str]:
    """Every case's status, with the worst cases first."""
    statuses = {name: trouble_word(run, name) for name in troubled_cases(run)}
    statuses |= dict.fromkeys(run.fails_on_both, "fails on the base too")
    statuses |= dict.fromkeys(run.outside_changes, "fell on the base too")
    statuses |= {n: "not run" for n, c in run.active.items() if n not in statuses and c.missing}
    for reason in main_reasons(run):
        word = "at fault" if reason.rule in FAILING_RULES else "undecided"
        statuses |= {n: word for n in reason.cases if n in run.active and n not in statuses}
    statuses |= dict.fromkeys(run.recovered, "recovered")
    statuses |= {name: "improved" for name in run.improved if name not in run.recovered}
    statuses |= dict.fromkeys(run.quarantine.ids, "quarantined")
    changed = run.replay.changed if run.replay else ()
    statuses |= {name: _PASSED for name in (*changed, *run.cases) if name not in statuses}
    return {name: status for name, status in statuses.items() if name in run.cases}


def _columns(view: RunView) -> dict[str, Callable[[str], str]]:
    """Each column's title, and what it says of a case."""
    run = view.run
    sides = {"A": view.compared.summary, "B": run} if view.compared else {"This run": run}

    def result(side: Summary, name: str) -> str:
        return case_text(side.cases[name], side.origin) if name in side.cases else ""

    def measured(metric: str, name: str) -> str:
        found = (
            amount(metric, round(moments.mean, 2) if metric == "seconds" else moments.mean)
            + " (replayed)" * bool(side.cases[name].replayed)
            for side in sides.values()
            if side.case_metrics
            and (moments := side.case_metrics.planned.get(metric, {}).get(name))
        )
        return " → ".join(found)

    known = run.case_metrics.planned if run.case_metrics else {}
    return {title: partial(result, side) for title, side in sides.items()} | {
        title: partial(measured, key) for key, title in _METRIC_COLUMNS.items() if key in known
    }


def _case_rows(
    view: RunView,
    history: Sequence[Summary],
    questions: Mapping[str, str],
    columns: Mapping[str, Callable[[str], str]],
) -> tuple[dict[str, Row], list[tuple[int, int, int] | None]]:
    """The rows, and the counts that they share. A row's `cells` has an index for each run."""
    run, remarks, label = view.run, _remarks(view.run), last_runs_label(history)
    whys, rows = _whys(run), {}
    cells: dict[Counts | None, int] = {None: 0}
    for name, status in statuses_of(run).items():
        case, past = run.cases[name], {}
        if (trend := classify(name, history)) and same_definition(trend.hash, case.hash):
            past = {"history": trend.status, "rate": percent(trend.rate)}
            remarks[name].append(f"{label}: {_trend_text(trend)}")
        series = view.series(name, [*view.earlier, run])
        rows[name] = case_row(
            run,
            name,
            questions.get(name, ""),
            status=status,
            replay=case.replay_state,
            why=visible(whys.get(name, "")),
            figures=[text_of(name) for text_of in columns.values()],
            remarks=list(map(visible, dict.fromkeys(remarks.pop(name, ())))),
            cells=[cells.setdefault(counts, len(cells)) for counts in series],
            **past,
        )
    return rows, [(c.passes, c.failures, c.errors) if c else None for c in cells]


def _whys(run: Summary) -> dict[str, str]:
    """Why the verdict names each case, unless its status says so. A reason that many cases share is
    only given by its title, since their own failures are plain to see."""
    whys, regressed = {}, {found.case for found in run.regressions}
    for reason in reversed(main_reasons(run)):
        for name in set(reason.cases).intersection(run.cases).difference(regressed):
            case, title = run.cases[name], RULE_TITLES[reason.rule]
            is_plain = case.failures or case.errors or case.missing
            is_shared = len(reason.cases) > (3 if is_plain else _MOST_ROWS)
            whys[name] = f"{title}: see the top of the page." if is_shared else reason.message
            if crash := case.crash:
                whys[name] += f" {counted(crash.trials, 'trial')} ended in {crash.exception}."
    return whys


def _trend_text(trend: CaseHistory) -> str:
    passed = f"{trend.passes:,} of {trend.passes + trend.failures:,} passed"
    interval = f"95% interval {percent(trend.low)} to {percent(trend.high)}"
    change = f" It went from {change_text(trend.change)}." if trend.change else ""
    return f"{trend.status}, {passed} ({interval}).{change}"


def _remarks(run: Summary) -> dict[str, list[str]]:
    remarks: dict[str, list[str]] = defaultdict(list)
    for name, case in run.cases.items():
        remarks[name] += filter(None, [case_remark(case)])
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
