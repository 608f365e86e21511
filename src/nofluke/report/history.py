"""What `nofluke history` prints."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from nofluke.analysis.history import (
    CaseHistory,
    CasePoint,
    CommitRow,
    MetricPoint,
    RateChange,
    RunRow,
    SuiteHistory,
)
from nofluke.gate.metrics.change import amount, cases_text, move_text
from nofluke.model.words import counted, percent
from nofluke.report.cost import (
    cost_cell,
    footnote,
)
from nofluke.report.figures import BARS
from nofluke.report.lines import count_cell, rate_cell, score_cell, sentences, table

_RUN_HEADER = (
    *("Commit", "Branch", "Run", "Label", "Settings", "Verdict"),
    *("Pass rate", "Score", "Retries", "Cost", "Quarantine"),
)


def history_lines(history: SuiteHistory, *, one_case: bool = False) -> Iterator[str]:
    if not history.commits:
        yield "There is no run yet. `nofluke run` or `nofluke import` makes one."
    else:
        number = sum(len(commit.runs) for commit in history.commits)
        yield from sentences(f"{history.suite}: the last {counted(number, 'run')}")
        yield ""
        if history.cases is None:
            yield from _runs(history.commits)
            if charts := list(_metrics(history.metrics)):
                yield from ("", *charts)
        else:
            yield from _series(history.cases) if one_case else _cases(history.cases)
    remarks = [f"Warning: {text}" for text in history.warnings] + history.notes
    yield from [""] if remarks else []
    yield from sentences(*remarks)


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
            verdict += ", partial" * run.partial + ", replayed" * run.replayed
            about = (name, branch, run.run_id, run.label or "", settings, verdict)
            rows.append((*about, *_figures(run, run.score)))
    yield from table(_RUN_HEADER, rows)
    yield from sentences(*footnote((commit.cost_usd, commit.cost_lacks) for commit in commits))


def _figures(row: CommitRow | RunRow, score: float | None) -> tuple[str, ...]:
    classes = ", ".join(f"{kind} {number:,}" for kind, number in row.retries_by_class.items())
    retries = "unknown" if row.retries is None else f"{row.retries:,}"
    return (
        rate_cell(row.pass_rate),
        score_cell(score),
        f"{retries} ({classes})" if classes else retries,
        cost_cell(row.cost_usd, row.cost_lacks, is_list_price=row.at_list_price),
        percent(row.quarantine_share),
    )


def _interval(case: CaseHistory) -> str:
    return f"{percent(case.low)} to {percent(case.high)}"


def _status(case: CaseHistory) -> str:
    return case.status + (", quarantined" if case.quarantined else "")


def change_text(change: RateChange) -> str:
    """How a rate changed and between which commits, or between which runs if the commit is one."""
    last, first = change.last_before, change.first_after
    where = (
        f"in commits {last.commit[:7]}..{first.commit[:7]}"
        if last.commit and first.commit and last.commit != first.commit
        else f"between runs {last.run_id} and {first.run_id}"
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
            count_cell(case.errors),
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
        yield from sentences(
            f"{case.case}: {_status(case)}. {case.passes:,} of {case.passes + case.failures:,} "
            f"passed, {percent(case.rate)} (95% interval {_interval(case)})."
        )
        if case.change:
            yield from sentences(f"It went from {change_text(case.change)}.")
        rows = [_point(point) for point in reversed(case.runs)]
        yield from table(("Commit", "Run", "Passed", "Errors", "Score"), rows)


def _point(point: CasePoint) -> tuple[str, ...]:
    return (
        (point.commit or "")[:7],
        point.run_id,
        f"{point.passes}/{point.passes + point.failures}",
        count_cell(point.errors),
        score_cell(point.score),
    )


def _metrics(series: Mapping[str, Sequence[MetricPoint]]) -> Iterator[str]:
    """A line of bars for each metric, on a scale from zero, and then where each changed."""
    rows = [
        (metric, amount(metric, points[0].mean), _bars(points), amount(metric, points[-1].mean))
        for metric, points in series.items()
        if len(points) > 1
    ]
    yield from table(("Per trial", "First", "By commit, oldest first", "Latest"), rows)
    for metric, points in series.items():
        for point in points:
            if point.change:
                where = f"commit {point.commit[:7]}" if point.commit else f"run {point.run_id}"
                cases = cases_text(metric, point.change)
                yield from sentences(f"| At {where}, {move_text(metric, point.change)}.{cases}")


def _bars(points: Sequence[MetricPoint]) -> str:
    least, most = min(0.0, *(p.mean for p in points)), max(p.mean for p in points)
    steps = (round((p.mean - least) / (most - least or 1) * (len(BARS) - 1)) for p in points)
    return "".join(("|" if p.change else "") + BARS[n] for p, n in zip(points, steps, strict=True))
