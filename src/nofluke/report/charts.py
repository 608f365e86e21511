"""Where each mark of the HTML report's charts goes. Positions are percentages of the plot."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from nofluke.model.summary import UNFINISHED, Summary
from nofluke.model.words import percent
from nofluke.report.figures import dollars
from nofluke.report.view import run_name


class Mark(NamedTuple):
    x: float
    y: float
    text: str
    verdict: str


class Chart(NamedTuple):
    """`lines` and `bands` are SVG point lists. `rule` is a level to keep to, and its name."""

    title: str
    kind: str
    ticks: list[tuple[float, str]]
    marks: list[Mark]
    lines: list[str]
    bands: list[str]
    rule: tuple[float, str] | None = None


def verdict_of(run: Summary) -> str:
    return "unfinished" if UNFINISHED in run.flags else run.verdict


def known_rate(run: Summary) -> float | None:
    """A killed run's first trials are no sample of its suite."""
    is_graded = any(case.passes or case.failures for case in run.cases.values())
    return run.pass_rate.mean if is_graded and UNFINISHED not in run.flags else None


def charts(runs: Sequence[Summary]) -> list[Chart]:
    """`runs` are oldest first. A figure that no run has gets no chart."""
    retries = [run.retries.total for run in runs]
    scores = [run.score.mean if run.score else None for run in runs]
    found = [
        _rates(runs),
        _bars("Retries", runs, retries, "{:,.0f}".format, runs[-1].retries.budget),
        _bars("Cost of the run", runs, [run.cost_usd for run in runs], dollars, None),
        _scores(runs, scores),
    ]
    return [chart for chart in found if chart and chart.marks]


def x_of(index: int, runs: Sequence[object]) -> float:
    return round(100 * (index + 0.5) / len(runs), 2)


def scale(low: float, high: float) -> Callable[[float], float]:
    return lambda value: round(100 * (high - value) / (high - low), 2)


def _marks(
    runs: Sequence[Summary],
    values: Sequence[float | None],
    y: Callable[[float], float],
    words: Callable[[float], str],
) -> list[Mark]:
    return [
        Mark(
            x_of(i, runs), y(value), f"{run_name(run)}: {words(value)} ({run.verdict})", run.verdict
        )
        for i, (run, value) in enumerate(zip(runs, values, strict=True))
        if value is not None
    ]


def _stretches(runs: Sequence[Summary], values: Sequence[float | None]) -> list[list[int]]:
    """A line breaks where the figure is unknown, and where the settings change."""
    groups = groupby(range(len(runs)), lambda i: (values[i] is None, runs[i].fingerprint.settings))
    return [list(indices) for (is_unknown, _), indices in groups if not is_unknown]


def _lines(
    runs: Sequence[Summary], values: Sequence[float | None], y: Callable[[float], float]
) -> list[str]:
    return [
        " ".join(f"{x_of(i, runs)},{y(values[i] or 0)}" for i in stretch)
        for stretch in _stretches(runs, values)
    ]


def _rates(runs: Sequence[Summary]) -> Chart:
    rates, bar = list(map(known_rate, runs)), runs[-1].policies.bar
    lows = [run.pass_rate.low or 0 for run in runs if known_rate(run) is not None]
    floor = min(math.floor(min([*lows, bar or 1]) * 10), 9) / 10
    y, half = scale(floor, 1), 25 / len(runs)
    bands = []
    for stretch in _stretches(runs, rates):
        # A run that stands alone still gets a band with some width.
        steps = (
            [(i, 0.0) for i in stretch]
            if stretch[1:]
            else [(stretch[0], -half), (stretch[0], half)]
        )
        upper = [f"{x_of(i, runs) + dx},{y(runs[i].pass_rate.high or 0)}" for i, dx in steps]
        lower = [f"{x_of(i, runs) + dx},{y(runs[i].pass_rate.low or 0)}" for i, dx in steps]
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
    title: str,
    runs: Sequence[Summary],
    values: Sequence[float | None],
    words: Callable[[float], str],
    budget: int | None,
) -> Chart:
    top = max([value or 0 for value in values]) or 1
    y = scale(0, top)
    rule = (y(budget), f"budget {budget:,}") if budget and budget <= top else None
    ticks = [(0.0, words(top)), (100.0, "0")]
    return Chart(title, "bars", ticks, _marks(runs, values, y, words), [], [], rule)


def _scores(runs: Sequence[Summary], scores: Sequence[float | None]) -> Chart | None:
    if not (known := [score for score in scores if score is not None]):
        return None
    low = math.floor(min(known) * 10) / 10
    high = max(math.ceil(max(known) * 10) / 10, low + 0.1)
    y, words = scale(low, high), "{:.2f}".format
    ticks = [(0.0, words(high)), (100.0, words(low))]
    marks = _marks(runs, scores, y, words)
    return Chart("Judge score", "line", ticks, marks, _lines(runs, scores, y), [])
