"""Metrics as sentences and rows, for every kind of report. The caller escapes them."""

from collections.abc import Iterator, Mapping, Sequence

from nofluke.analysis.history import MetricPoint
from nofluke.gate.messages.metrics import amount, cases_text, move_text, signed
from nofluke.gate.metrics.change import has_moved
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.report.lines import sentence, table

METRIC_HEADER = ("Per trial", "Baseline", "Now", "Change", "95% interval", "Finding", "Moved most")
_MOST_IN_A_LINE = 10
_BARS = "▁▂▃▄▅▆▇█"


def per_trial_text(run: Summary) -> str:
    if (kept := run.case_metrics) is None:
        return "no metrics, as an older nofluke stored this run" if run.trials else ""
    parts = [
        f"{metric} {amount(metric, change.now)}{_in_brief(metric, change)}"
        for metric, change in run.metrics.items()
        if change.now is not None
    ]
    text = listed(parts, _MOST_IN_A_LINE)
    return f"{text}; from one case in {kept.one_case_in}" if text and kept.one_case_in > 1 else text


def _in_brief(metric: str, change: MetricChange) -> str:
    """The interval is shown where it matters: for a move, or for a limit."""
    parts = []
    if has_moved(metric, change) or (change.limit and change.baseline is not None):
        difference, interval = _change_cells(metric, change)
        parts.append(f"{difference}, 95% interval {interval}" if interval else difference)
    parts += [f"limit {change.limit}"] if change.limit else []
    return f" ({'; '.join(filter(None, parts))})" if parts else ""


def _change_cells(metric: str, change: MetricChange) -> tuple[str, str]:
    if change.baseline is None or change.now is None:
        return "", ""
    difference = signed(metric, change, change.now - change.baseline)
    if change.low is None or change.high is None or change.low == change.high:
        return difference, ""
    return difference, " to ".join(signed(metric, change, end) for end in (change.low, change.high))


def finding(metric: str, change: MetricChange) -> str:
    if change.crossed:
        return f"past its limit of {change.limit}"
    if change.baseline is None or change.now is None:
        return "on one side only"
    if change.conclusion is None:
        return "too few trials to tell"
    return change.conclusion.replace("_", " ")


def metric_rows(metrics: Mapping[str, MetricChange], *, moved_only: bool) -> list[tuple[str, ...]]:
    """Under `METRIC_HEADER`."""
    return [
        (
            metric,
            *(
                "" if side is None else amount(metric, side)
                for side in (change.baseline, change.now)
            ),
            *_change_cells(metric, change),
            finding(metric, change),
            ", ".join(move.case for move in change.moved) if has_moved(metric, change) else "",
        )
        for metric, change in metrics.items()
        if has_moved(metric, change) or not moved_only
    ]


def compared_lines(metrics: Mapping[str, MetricChange]) -> Iterator[str]:
    rows = [row[:-1] for row in metric_rows(metrics, moved_only=False)]
    yield from table((METRIC_HEADER[0], "A", "B", *METRIC_HEADER[3:-1]), rows)
    for metric, change in metrics.items():
        if has_moved(metric, change) and change.moved:
            yield from sentence(f"{metric}:{cases_text(metric, change)}")


def series_lines(series: Mapping[str, Sequence[MetricPoint]]) -> Iterator[str]:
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
                yield from sentence(f"| At {where}, {move_text(metric, point.change)}.")


def _bars(points: Sequence[MetricPoint]) -> str:
    least, most = min(0.0, *(p.mean for p in points)), max(p.mean for p in points)
    steps = (round((p.mean - least) / (most - least or 1) * (len(_BARS) - 1)) for p in points)
    return "".join(("|" if p.change else "") + _BARS[n] for p, n in zip(points, steps, strict=True))


def accepted_text(metric: str, change: MetricChange) -> str:
    sides = [amount(metric, side) for side in (change.baseline, change.now) if side is not None]
    return f"{metric} {' to '.join(sides)}" if change.now is not None else f"{metric} removed"
