"""How one metric changed between two sets of figures, as numbers and in words."""

import heapq
import math
from collections.abc import Container, Mapping

from nofluke.gate.counts import same_definition
from nofluke.model.metrics import ByCase, CaseMove, Direction, Measurements, MetricChange
from nofluke.model.summary import CaseResult, Summary
from nofluke.stats.means import Shift, shift, significant
from nofluke.stats.rates import Z_95, mean, side_means

ALPHA = 0.05
# A run has several metrics and a team many runs, so a warning needs more than a conclusion does.
_CLEAR_ALPHA = 0.01
_CLEAR_SHARE = 0.05
# Time also moves with the machine and the hour, for every case at once.
_CLEAR_SHARE_OF_TIME, _CLEAR_SECONDS = 0.1, 0.5
_LEAST_SECONDS_SHOWN = 0.02
_MOST_MOVED = 3
_LEAST_SHARE_OF_THE_FURTHEST = 0.25


def only(figures: ByCase, cases: Container[str]) -> ByCase:
    return {name: moments for name, moments in figures.items() if name in cases}


def planned_figures(run: Summary, like: Mapping[str, CaseResult] | None = None) -> Measurements:
    """The planned trials' metrics for the run's active cases. With `like`, only for the cases that
    have the same definition there."""
    planned = run.case_metrics.planned if run.case_metrics else {}
    usable = {
        name
        for name, case in run.active.items()
        if like is None or (name in like and same_definition(case.hash, like[name].hash))
    }
    found = {metric: only(figures, usable) for metric, figures in planned.items()}
    return {metric: figures for metric, figures in found.items() if figures}


def is_reported(metric: str, *sides: ByCase) -> bool:
    """Whether any side has the metric. Tool calls count only once there has been one, since a
    target that never called a tool may have none."""
    if metric != "tool_calls":
        return any(sides)
    return any(moments.mean for side in sides for moments in side.values())


def clear_move(metric: str, moved: Shift | None) -> Direction | None:
    """The direction of a move that is both beyond doubt and large enough to care about."""
    if moved is None or (direction := moved.direction(_CLEAR_ALPHA)) is None:
        return None
    is_large = _is_large(metric, moved.before, moved.difference)
    is_brief = metric == "seconds" and abs(moved.difference) < _CLEAR_SECONDS
    return direction if is_large or (_runaways(moved) and not is_brief) else None


def new_level(
    metric: str, before: ByCase, after: ByCase, alpha: float = _CLEAR_ALPHA
) -> Shift | None:
    """The move of the whole suite, if it is large and clear. Size is checked first, which spares
    most runs of a history the test."""
    shared = before.keys() & after.keys()
    if not shared:
        return None
    was, now = side_means([(before[name].mean, after[name].mean) for name in shared])
    moved = shift(before, after) if _is_large(metric, was, now - was) else None
    return moved if moved and moved.direction(alpha) else None


def _is_large(metric: str, before: float, difference: float) -> bool:
    if metric == "seconds":
        return abs(difference) >= max(_CLEAR_SHARE_OF_TIME * before, _CLEAR_SECONDS)
    return abs(difference) >= _CLEAR_SHARE * abs(before) and bool(difference)


def has_moved(metric: str, change: MetricChange) -> bool:
    """Whether a report should point this change out."""
    if change.crossed or change.conclusion not in ("higher", "lower"):
        return change.crossed
    difference = abs((change.now or 0) - (change.baseline or 0))
    return metric != "seconds" or difference >= _LEAST_SECONDS_SHOWN


def change_between(before: ByCase, after: ByCase) -> MetricChange:
    return described(shift(before, after), before, after)


def described(
    moved: Shift | None, before: ByCase, after: ByCase, most_cases: int = _MOST_MOVED
) -> MetricChange:
    """A shift between two sets of figures, as a summary stores it."""
    if moved is None:
        return MetricChange(None if after else mean_of(before), mean_of(after), cases=len(after))
    sides = significant(moved.before), significant(moved.after)
    cases = _moved_most(moved, before, after, most_cases)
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
    """The cases that moved far out of line with the others, by more than chance explains."""
    return {name for name, case in moved.outliers.items() if case.chance <= ALPHA / 2}


def _moved_most(moved: Shift, before: ByCase, after: ByCase, most: int) -> tuple[CaseMove, ...]:
    """The cases to show: runaways first, then those that moved furthest the way the suite did.

    A move that is within the case's own noise, or slight beside the furthest, is left out.
    """
    runaways = _runaways(moved)
    way = moved.direction(ALPHA) or ("higher" if moved.difference >= 0 else "lower")
    sign = 1 if way == "higher" else -1
    gaps = {name: sign * (after[name].mean - before[name].mean) for name in after if name in before}
    least = max(0.0, _LEAST_SHARE_OF_THE_FURTHEST * max(gaps.values()))

    def noise(name: str) -> float:
        sides = before[name], after[name]
        return Z_95 * math.hypot(*(side.sd / math.sqrt(side.trials) for side in sides))

    along = (n for n, gap in gaps.items() if n in runaways or (gap > least and gap > noise(n)))
    names = heapq.nlargest(most, along, key=lambda n: (n in runaways, abs(gaps[n])))
    return tuple(
        CaseMove(n, significant(before[n].mean), significant(after[n].mean), n in runaways)
        for n in names
    )


# A change in words


def amount(metric: str, value: float) -> str:
    """A value to three digits, in the metric's unit."""
    size = abs(value)
    number = f"{size:,.0f}" if 1000 <= size < 1e15 else f"{size:.3g}"
    if metric == "cost_usd":
        number = (
            f"${size:,.2f}" if size >= 0.1 else f"${float(number):.10f}".rstrip("0").rstrip(".")
        )
    return f"{'-' if value < 0 else ''}{number}{' s' if metric == 'seconds' else ''}"


def _is_shown_as_share(metric: str, change: MetricChange) -> bool:
    """Moves are shown in percent, except for a score or a metric whose limit is an amount."""
    is_positive = change.baseline is not None and change.baseline > 0
    return is_positive and (change.limit.endswith("%") if change.limit else metric != "score")


def signed(metric: str, change: MetricChange, difference: float) -> str:
    if change.baseline and _is_shown_as_share(metric, change):
        share = 100 * difference / change.baseline
        return f"{share:+,.0f}%" if abs(share) >= 9.95 or not share else f"{share:+.1f}%"
    return ("+" if difference >= 0 else "") + amount(metric, difference)


def size_text(metric: str, change: MetricChange) -> str:
    """Such as "+52%, 95% interval +41% to +63%". Empty where a side is missing."""
    if change.baseline is None or change.now is None:
        return ""
    text = signed(metric, change, change.now - change.baseline)
    if change.low is None or change.high is None or change.low == change.high:
        return text
    low, high = (signed(metric, change, end) for end in (change.low, change.high))
    return f"{text}, 95% interval {low} to {high}"


def move_text(metric: str, change: MetricChange) -> str:
    """A sentence on how the metric moved, without its full stop."""
    if change.baseline is None or change.now is None:
        return f"{metric} moved"
    verb = "rose" if change.now > change.baseline else "fell"
    text = (
        f"{metric} {verb} from {amount(metric, change.baseline)} to {amount(metric, change.now)} "
        f"a trial ({size_text(metric, change)})"
    )
    is_in_doubt = change.low is not None and change.low < 0 < (change.high or 0)
    if (
        is_in_doubt
        and change.typical
        and change.conclusion != "within_noise"
        and not change.ran_away
    ):
        text += f", and by {change.typical:+.0%} in the typical case"
    return text


def cases_text(metric: str, change: MetricChange) -> str:
    """A sentence on the cases that moved most, with a leading space. Empty if there are none."""
    alone = change.ran_away
    moves = ", ".join(
        f"{move.case} ({amount(metric, move.baseline)} to {amount(metric, move.now)})"
        for move in (alone or change.moved)[:_MOST_MOVED]
    )
    return (
        f" {'Far out of line with the other cases' if alone else 'Moved most'}: {moves}."
        if moves
        else ""
    )
