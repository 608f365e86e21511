"""The HTML report's chart of each metric over commits. Positions are percentages of the plot."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from nofluke.analysis.history import MetricPoint, metrics_by_commit
from nofluke.gate.messages.metrics import amount, move_text
from nofluke.gate.metrics.change import has_moved
from nofluke.model.summary import UNFINISHED, Summary
from nofluke.report.charts import Chart, Mark, scale, x_of
from nofluke.report.view import commit_name


class MetricChart(NamedTuple):
    """`ends` name the first point and the last, and `changes` say where the metric moved."""

    chart: Chart
    ends: tuple[str, str]
    changes: list[str]


def metric_charts(runs: Sequence[Summary]) -> list[MetricChart]:
    """`runs` are oldest first, and end with the run that is reported."""
    run, by_id = runs[-1], {past.run_id: past for past in runs}
    finished = [past for past in reversed(runs) if UNFINISHED not in past.flags]
    found = []
    for metric, points in (metrics_by_commit(finished) if finished else {}).items():
        if points[-1].run_id != run.run_id:
            points = [*points, *_own_point(metric, run)]
        names = [
            "this run" if point.run_id == run.run_id else _name(by_id[point.run_id])
            for point in points
        ]
        is_in_the_table = metric in run.metrics and has_moved(metric, run.metrics[metric])
        changes = [
            f"At {name}, {move_text(metric, point.change)}."
            for name, point in zip(names, points, strict=True)
            if point.change and not (point.run_id == run.run_id and is_in_the_table)
        ]
        if len(points) > 1:
            found.append(MetricChart(_chart(metric, points, names), (names[0], names[-1]), changes))
    return found


def _name(run: Summary) -> str:
    return f"{commit_name(run) or run.label or 'a run'} ({run.started_at:%Y-%m-%d})"


def _own_point(metric: str, run: Summary) -> list[MetricPoint]:
    """A run of another branch is no part of the default branch's line, and is set after it."""
    if (change := run.metrics.get(metric)) is None or change.now is None:
        return []
    moved, about = change if has_moved(metric, change) else None, (run.run_id, run.started_at)
    return [MetricPoint(run.commit, *about, change.now, None, None, moved, change.crossed)]


def _chart(metric: str, points: Sequence[MetricPoint], names: Sequence[str]) -> Chart:
    """The scale takes in zero, so that noise does not look like a move."""
    means, words = [point.mean for point in points], partial(amount, metric)
    low, high = min(0.0, *means), max(0.0, *means)
    y = scale(low, high if high > low else low + 1)
    marks = [
        Mark(
            x_of(at, points),
            y(point.mean),
            f"{name}: {words(point.mean)}",
            "fail" if point.crossed else "changed" if point.change else "pass",
        )
        for at, (name, point) in enumerate(zip(names, points, strict=True))
    ]
    line = " ".join(f"{mark.x},{mark.y}" for mark in marks)
    ticks = {y(level): words(level) if level else "0" for level in (high, low)}
    return Chart(metric, "metric", list(ticks.items()), marks, [line], [])
