"""One metric on two sides, as it is reported."""

import heapq
import math
from collections.abc import Container, Mapping

from nofluke.gate.samples import same_definition
from nofluke.model.metrics import ByCase, CaseMove, Direction, Measurements, MetricChange
from nofluke.model.summary import CaseResult, Summary
from nofluke.stats.means import Shift, shift
from nofluke.stats.moments import significant
from nofluke.stats.rates import mean

ALPHA = 0.05
# A run has several metrics and a team many runs, so a warning needs more than a conclusion does.
_CLEAR_ALPHA = 0.01
_CLEAR_SHARE = 0.05
# Time also moves with the machine and the hour, for every case at once.
_CLEAR_SHARE_OF_TIME, _CLEAR_SECONDS = 0.1, 0.5
_LEAST_SECONDS_TOLD = 0.02
_MOST_MOVED = 3


def only(figures: ByCase, cases: Container[str]) -> ByCase:
    return {name: moments for name, moments in figures.items() if name in cases}


def planned_figures(run: Summary, like: Mapping[str, CaseResult] | None = None) -> Measurements:
    """Those of the run's active cases, and only where they are defined as in `like`."""
    planned = run.case_metrics.planned if run.case_metrics else {}
    measured = {name for figures in planned.values() for name in figures}
    usable = {name for name in measured if is_comparable(run, name, like)}
    found = {metric: only(figures, usable) for metric, figures in planned.items()}
    return {metric: figures for metric, figures in found.items() if figures}


def is_comparable(run: Summary, name: str, like: Mapping[str, CaseResult] | None) -> bool:
    if (case := run.cases.get(name)) is None or case.quarantined:
        return False
    return like is None or (name in like and same_definition(case.hash, like[name].hash))


def is_reported(metric: str, *sides: ByCase) -> bool:
    """A target that has never called a tool cannot be told from one that has no tools."""
    if metric != "tool_calls":
        return any(sides)
    return any(moments.mean for side in sides for moments in side.values())


def clear_move(metric: str, moved: Shift | None) -> Direction | None:
    """The way that it moved, if that is beyond doubt and large enough to care about."""
    if moved is None or (direction := moved.direction(_CLEAR_ALPHA)) is None:
        return None
    is_large = _is_large(metric, moved.before, moved.difference)
    is_brief = metric == "seconds" and abs(moved.difference) < _CLEAR_SECONDS
    return direction if is_large or (_runaways(moved) and not is_brief) else None


def new_level(
    metric: str, before: ByCase, after: ByCase, alpha: float = _CLEAR_ALPHA
) -> Shift | None:
    """A clear move of the whole suite. Most runs of a history have none, and cost no test."""
    shared = before.keys() & after.keys()
    if not shared:
        return None
    old, new = (mean([side[name].mean for name in shared]) for side in (before, after))
    moved = shift(before, after) if _is_large(metric, old, new - old) else None
    return moved if moved and moved.direction(alpha) else None


def _is_large(metric: str, before: float, difference: float) -> bool:
    if metric == "seconds":
        return abs(difference) >= max(_CLEAR_SHARE_OF_TIME * before, _CLEAR_SECONDS)
    return abs(difference) >= _CLEAR_SHARE * abs(before) and bool(difference)


def has_moved(metric: str, change: MetricChange) -> bool:
    """Whether a report should point it out."""
    if change.crossed or change.conclusion not in ("higher", "lower"):
        return change.crossed
    difference = abs((change.now or 0) - (change.baseline or 0))
    return metric != "seconds" or difference >= _LEAST_SECONDS_TOLD


def change_between(before: ByCase, after: ByCase) -> MetricChange:
    return described(shift(before, after), before, after)


def described(moved: Shift | None, before: ByCase, after: ByCase) -> MetricChange:
    if moved is None:
        return MetricChange(None if after else mean_of(before), mean_of(after), cases=len(after))
    sides = significant(moved.before), significant(moved.after)
    cases = _moved_most(moved, before, after)
    if moved.means is None:
        return MetricChange(*sides, cases=moved.cases, moved=cases)
    # A figure that has a logarithm is never negative, so it cannot fall by more than it was.
    floor = -moved.before if moved.logs else -math.inf
    low, high = (significant(max(end, floor)) for end in moved.means.interval())
    typical = significant(math.expm1(min(moved.logs.difference, 700))) if moved.logs else None
    conclusion = moved.direction(ALPHA)
    return MetricChange(
        *sides, low, high, conclusion or "within_noise", moved.cases, typical, cases
    )


def mean_of(figures: ByCase) -> float | None:
    return significant(mean([case.mean for case in figures.values()])) if figures else None


def _runaways(moved: Shift) -> set[str]:
    return {name for name, case in moved.outliers.items() if case.chance <= ALPHA / 2}


def _moved_most(moved: Shift, before: ByCase, after: ByCase) -> tuple[CaseMove, ...]:
    """Those that ran away, and then those that went furthest in the way of the whole."""
    runaways = _runaways(moved)
    way = moved.direction(ALPHA) or ("higher" if moved.difference >= 0 else "lower")
    gaps = {name: after[name].mean - before[name].mean for name in after if name in before}
    along = (
        n for n, gap in gaps.items() if n in runaways or gap * (1 if way == "higher" else -1) > 0
    )
    names = heapq.nlargest(_MOST_MOVED, along, key=lambda n: (n in runaways, abs(gaps[n])))
    return tuple(
        CaseMove(n, significant(before[n].mean), significant(after[n].mean), n in runaways)
        for n in names
    )
