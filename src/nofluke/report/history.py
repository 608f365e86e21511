"""History for the terminal."""

from collections import Counter
from collections.abc import Iterator

from nofluke.analysis.history import (
    CaseHistory,
    CasePoint,
    CommitRow,
    RateChange,
    RunRow,
    SuiteHistory,
)
from nofluke.model.words import counted, percent
from nofluke.report.figures import cost_of
from nofluke.report.lines import rate_cell, score_cell, sentence, table
from nofluke.report.metrics import series_lines

_RUN_HEADER = (
    *("Commit", "Branch", "Run", "Label", "Settings", "Verdict"),
    *("Pass rate", "Score", "Retries", "Cost", "Quarantine"),
)


def history_lines(history: SuiteHistory, *, one_case: bool = False) -> Iterator[str]:
    if not history.commits:
        yield "There is no run yet. `nofluke run` or `nofluke import` makes one."
    else:
        number = sum(len(commit.runs) for commit in history.commits)
        yield from sentence(f"{history.suite}: the last {counted(number, 'run')}")
        yield ""
        if history.cases is None:
            yield from _runs(history.commits)
            if charts := list(series_lines(history.metrics)):
                yield from ("", *charts)
        else:
            yield from _series(history.cases) if one_case else _cases(history.cases)
    remarks = [f"Warning: {text}" for text in history.warnings] + history.notes
    yield from [""] if remarks else []
    for text in remarks:
        yield from sentence(text)


def _short(fingerprint: str | None) -> str:
    return (fingerprint or "").removeprefix("sha256:")[:6]


def _runs(commits: list[CommitRow]) -> Iterator[str]:
    settings_vary = len({commit.settings for commit in commits}) > 1
    rows = []
    for commit in commits:
        name = (commit.commit or "")[:7] + (" dirty" if commit.dirty else "")
        settings = _short(commit.settings) if settings_vary else ""
        if len(commit.runs) > 1:
            every = f"{len(commit.runs):,} runs together"
            rows.append((name, "", every, "", settings, "", *_figures(commit, None)))
            name = settings = ""
        for run in commit.runs:
            branch = f"PR {run.pull_request}" if run.pull_request else run.branch or ""
            verdict = run.verdict if run.finished else "unfinished"
            verdict += ", partial" if run.partial else ""
            about = (name, branch, run.run_id, run.label or "", settings, verdict)
            rows.append((*about, *_figures(run, run.score)))
    return table(_RUN_HEADER, rows)


def _figures(row: CommitRow | RunRow, score: float | None) -> tuple[str, ...]:
    classes = ", ".join(f"{kind} {number:,}" for kind, number in row.retries_by_class.items())
    retries = "unknown" if row.retries is None else f"{row.retries:,}"
    return (
        rate_cell(row.pass_rate),
        score_cell(score),
        f"{retries} ({classes})" if classes else retries,
        "" if row.cost_usd is None else cost_of(row.cost_usd, is_list_price=row.at_list_price),
        percent(row.quarantine_share),
    )


def _interval(case: CaseHistory) -> str:
    return f"{percent(case.low)} to {percent(case.high)}"


def _status(case: CaseHistory) -> str:
    return case.status + (", quarantined" if case.quarantined else "")


def change_text(change: RateChange) -> str:
    """Where both runs had one commit, the code did not change and the runs are named."""
    old, new = change.last_before, change.first_after
    where = (
        f"in commits {old.commit[:7]}..{new.commit[:7]}"
        if old.commit and new.commit and old.commit != new.commit
        else f"between runs {old.run_id} and {new.run_id}"
    )
    return f"{percent(change.rate_before)} to {percent(change.rate_after)} {where}"


def _cases(cases: list[CaseHistory]) -> Iterator[str]:
    rows = [
        (
            case.case,
            _status(case),
            f"{case.passes:,}/{case.passes + case.failures:,}",
            percent(case.rate),
            _interval(case),
            f"{case.errors:,}" if case.errors else "",
            score_cell(case.score),
            change_text(case.change) if case.change else "",
        )
        for case in cases
    ]
    header = ("Case", "Status", "Passed", "Rate", "95% interval", "Errors", "Score", "Change")
    yield from table(header, rows)
    statuses = Counter(case.status for case in cases)
    yield ""
    yield ", ".join(f"{n:,} {status}" for status, n in statuses.items()) or "No case was graded."


def _series(series: list[CaseHistory]) -> Iterator[str]:
    for case in series:
        if case is not series[0]:
            what = "another definition" if case.hash != series[0].hash else "other settings"
            yield from ("", f"With {what}, and counted apart:")
        yield from sentence(
            f"{case.case}: {_status(case)}. {case.passes:,} of {case.passes + case.failures:,} "
            f"passed, {percent(case.rate)} (95% interval {_interval(case)})."
        )
        if case.change:
            yield from sentence(f"It went from {change_text(case.change)}.")
        rows = [_point(point) for point in reversed(case.runs)]
        yield from table(("Commit", "Run", "Passed", "Errors", "Score"), rows)


def _point(point: CasePoint) -> tuple[str, ...]:
    return (
        (point.commit or "")[:7],
        point.run_id,
        f"{point.passes}/{point.passes + point.failures}",
        f"{point.errors:,}" if point.errors else "",
        score_cell(point.score),
    )
