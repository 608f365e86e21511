"""Each metric over commits, and where it changed."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from nofluke.gate.metrics.change import (
    described,
    is_reported,
    mean_of,
    new_level,
    planned_figures,
)
from nofluke.gate.metrics.tally import added_up, in_order
from nofluke.model.metrics import ByCase, Measurements, MetricChange
from nofluke.model.summary import Summary
from nofluke.stats.moments import significant
from nofluke.stats.rates import Z_95

# For one commit and one metric, of which a chart has some hundreds.
_CHANGE_ALPHA = 0.001


class MetricPoint(Struct, frozen=True):
    """The mean per trial over one commit's runs, and its 95% interval where there are repeats.

    `change` is there where the metric moved from its level in the commits before, on the cases
    that they share. `crossed` says that its limit failed a run.
    """

    commit: str | None
    run_id: str
    started_at: datetime
    mean: float
    low: float | None
    high: float | None
    change: MetricChange | None
    crossed: bool


def metric_series(commits: Sequence[Sequence[Summary]]) -> dict[str, list[MetricPoint]]:
    """`commits` have the runs of each commit, newest first. The points are oldest first."""
    measured = [(runs, [planned_figures(run) for run in runs]) for runs in reversed(commits)]
    metrics = in_order(metric for _, tables in measured for table in tables for metric in table)
    return {
        metric: list(_points(metric, measured))
        for metric in metrics
        if is_reported(metric, *(t.get(metric, {}) for _, tables in measured for t in tables))
    }


def _points(
    metric: str, commits: Sequence[tuple[Sequence[Summary], list[Measurements]]]
) -> Iterator[MetricPoint]:
    level: ByCase = {}
    hashes: dict[str, str | None] = {}
    for runs, tables in commits:
        latest, figures = runs[0], added_up(table.get(metric, {}) for table in tables)
        if (mean := mean_of(figures)) is None:
            continue
        now = {name: case.hash for name, case in latest.cases.items()}
        level = {name: moments for name, moments in level.items() if hashes[name] == now.get(name)}
        moved = new_level(metric, level, figures, _CHANGE_ALPHA)
        change = described(moved, level, figures) if moved else None
        level = figures if change else added_up([level, figures])
        hashes = {name: now.get(name) for name in level}
        crossed = any(metric in run.metrics and run.metrics[metric].crossed for run in runs)
        about = (latest.commit, latest.run_id, latest.started_at)
        yield MetricPoint(*about, mean, *_interval(mean, figures), change, crossed)


def _interval(mean: float, figures: ByCase) -> tuple[float | None, float | None]:
    if any(case.trials < 2 for case in figures.values()):
        return None, None
    variance = math.fsum(case.sd * case.sd / case.trials for case in figures.values())
    half = Z_95 * math.sqrt(variance) / len(figures)
    return significant(mean - half), significant(mean + half)
