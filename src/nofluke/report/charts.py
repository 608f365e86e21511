"""Lay out the HTML report's charts. Positions are percentages of the plot."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from nofluke.analysis.history import MetricPoint, mean_score, metrics_by_commit
from nofluke.analysis.samples import has_replays
from nofluke.gate.metrics.change import amount, has_moved, move_text
from nofluke.model.metrics import CaseMove
from nofluke.model.summary import UNFINISHED, WHOLE, Summary
from nofluke.model.words import percent
from nofluke.report.cost import (
    dollars,
)
from nofluke.report.figures import commit_name, run_name

# A figure of each run, or None where it is unknown.
_Values = Sequence[float | None]
_Scale = Callable[[float], float]
_Words = Callable[[float], str]


class Mark(NamedTuple):
    """One point: `name` says of which run or commit, and `value` is its figure in words."""

    x: float
    y: float
    name: str
    value: str
    verdict: str

    @property
    def text(self) -> str:
        return f"{self.name}: {self.value}"


class Chart(NamedTuple):
    """One chart. `lines` and `bands` are SVG point lists, `rule` is a limit with its label, and
    `changes` are where the figure moved, each with the cases behind that."""

    title: str
    kind: str
    ticks: list[tuple[float, str]]
    marks: list[Mark]
    lines: Sequence[str] = ()
    bands: Sequence[str] = ()
    rule: tuple[float, str] | None = None
    changes: Sequence[tuple[str, Sequence[CaseMove]]] = ()


def charts(runs: Sequence[Summary]) -> list[Chart]:
    """A chart for each figure that any of `runs` has. They are oldest first."""
    retries = [run.retries.total for run in runs]
    found = [
        _rates(runs),
        _bars("Retries", runs, retries, "{:,.0f}".format, runs[-1].retries.budget),
        _costs(runs),
        _scores(runs),
    ]
    return [chart for chart in found if chart and chart.marks]


def metric_charts(runs: Sequence[Summary]) -> list[Chart]:
    """A chart for each metric over commits. `runs` are oldest first, ending with the report's."""
    run, by_id = runs[-1], {past.run_id: past for past in runs}
    finished = [past for past in reversed(runs) if UNFINISHED not in past.flags]
    found = []
    for metric, points in (metrics_by_commit(finished) if finished else {}).items():
        if points[-1].run_id != run.run_id:
            points = [*points, *_own_point(metric, run)]
        names = [
            "this run" if point.run_id == run.run_id else _point_name(by_id[point.run_id])
            for point in points
        ]
        is_in_the_table = metric in run.metrics and has_moved(metric, run.metrics[metric])
        changes = [
            (f"At {name}, {move_text(metric, point.change)}.", point.change.moved)
            for name, point in zip(names, points, strict=True)
            if point.change and not (point.run_id == run.run_id and is_in_the_table)
        ]
        if len(points) > 1:
            found.append(_metric_chart(metric, points, names)._replace(changes=changes))
    return found


def verdict_of(run: Summary) -> str:
    if UNFINISHED in run.flags:
        return "unfinished"
    return "measured" if run.origin == "measure" else run.verdict


def known_rate(run: Summary) -> float | None:
    """The pass rate, or None for a killed run, whose first trials are no sample of its suite."""
    is_graded = any(case.passes or case.failures for case in run.cases.values())
    return run.pass_rate.mean if is_graded and UNFINISHED not in run.flags else None


def _x_of(index: int, runs: Sequence[object]) -> float:
    return round(100 * (index + 0.5) / len(runs), 2)


def _scale(low: float, high: float) -> _Scale:
    return lambda value: round(100 * (high - value) / (high - low), 2)


def _marks(runs: Sequence[Summary], values: _Values, y: _Scale, words: _Words) -> list[Mark]:
    marks = []
    for i, (run, value) in enumerate(zip(runs, values, strict=True)):
        if value is not None:
            text = f"{words(value)} ({verdict_of(run)})"
            marks.append(Mark(_x_of(i, runs), y(value), run_name(run), text, verdict_of(run)))
    return marks


def _stretches(runs: Sequence[Summary], values: _Values) -> list[list[int]]:
    """The indexes of each unbroken line. It breaks at an unknown figure or a change of settings."""
    groups = groupby(range(len(runs)), lambda i: (values[i] is None, runs[i].fingerprint.settings))
    return [list(indices) for (is_unknown, _), indices in groups if not is_unknown]


def _lines(runs: Sequence[Summary], values: _Values, y: _Scale) -> list[str]:
    return [
        " ".join(f"{_x_of(i, runs)},{y(values[i] or 0)}" for i in stretch)
        for stretch in _stretches(runs, values)
    ]


def _rates(runs: Sequence[Summary]) -> Chart:
    rates, bar = list(map(known_rate, runs)), runs[-1].policies.bar
    lows = [run.pass_rate.low or 0 for run in runs if known_rate(run) is not None]
    floor = min(math.floor(min([*lows, bar or 1]) * 10), 9) / 10
    y, half = _scale(floor, 1), 25 / len(runs)
    bands = []
    for stretch in _stretches(runs, rates):
        # A run that stands alone still gets a band with some width.
        offsets = (0.0,) if stretch[1:] else (-half, half)
        steps = [(i, dx) for i in stretch for dx in offsets]
        upper = [f"{_x_of(i, runs) + dx},{y(runs[i].pass_rate.high or 0)}" for i, dx in steps]
        lower = [f"{_x_of(i, runs) + dx},{y(runs[i].pass_rate.low or 0)}" for i, dx in steps]
        bands.append(" ".join(upper + lower[::-1]))
    return Chart(
        "Pass rate, with its 95% interval",
        "rate",
        [(y(level), percent(level)) for level in (1, (1 + floor) / 2, floor)],
        _marks(runs, rates, y, percent),
        _lines(runs, rates, y),
        bands,
        (y(bar), f"minimum {percent(bar)}") if bar else None,
    )


def _bars(
    title: str, runs: Sequence[Summary], values: _Values, words: _Words, budget: int | None
) -> Chart:
    top = max([value or 0 for value in values]) or 1
    y = _scale(0, top)
    rule = (y(budget), f"budget {budget:,}") if budget and budget <= top else None
    ticks = [(0.0, words(top)), (100.0, "0")]
    return Chart(title, "bars", ticks, _marks(runs, values, y, words), rule=rule)


def _costs(runs: Sequence[Summary]) -> Chart:
    """The table under the charts says which part a cost lacks."""
    is_whole = all(run.cost_usd is None or run.cost_lacks == WHOLE for run in runs)
    title = "Cost of the run" if is_whole else "Known part of the run's cost"
    return _bars(title, runs, [run.cost_usd for run in runs], dollars, None)


def _scores(runs: Sequence[Summary]) -> Chart | None:
    scores = [mean_score(run) for run in runs]
    if not (known := [score for score in scores if score is not None]):
        return None
    low = math.floor(min(known) * 10) / 10
    high = max(math.ceil(max(known) * 10) / 10, low + 0.1)
    y, words = _scale(low, high), "{:.2f}".format
    ticks = [(0.0, words(high)), (100.0, words(low))]
    marks = _marks(runs, scores, y, words)
    return Chart("Judge score", "line", ticks, marks, _lines(runs, scores, y))


def _point_name(run: Summary) -> str:
    return f"{commit_name(run) or run.label or 'a run'} ({run.started_at:%Y-%m-%d})"


def _own_point(metric: str, run: Summary) -> list[MetricPoint]:
    """The reported run's point, which follows the default branch's line if it is not on it."""
    if (change := run.metrics.get(metric)) is None or change.now is None or has_replays(run):
        return []
    moved, about = change if has_moved(metric, change) else None, (run.run_id, run.started_at)
    return [MetricPoint(run.commit, *about, change.now, None, None, moved, change.crossed)]


def _metric_chart(metric: str, points: Sequence[MetricPoint], names: Sequence[str]) -> Chart:
    """One metric's chart. Its scale includes zero, so that noise does not look like a move."""
    means, words = [point.mean for point in points], partial(amount, metric)
    low, high = min(0.0, *means), max(0.0, *means)
    y = _scale(low, high if high > low else low + 1)
    marks = []
    for at, (name, point) in enumerate(zip(names, points, strict=True)):
        verdict = "fail" if point.crossed else "changed" if point.change else "pass"
        marks.append(Mark(_x_of(at, points), y(point.mean), name, words(point.mean), verdict))
    line = " ".join(f"{mark.x},{mark.y}" for mark in marks)
    ticks = {y(level): words(level) if level else "0" for level in (high, low)}
    return Chart(metric, "metric", list(ticks.items()), marks, [line])
