"""Whether a metric's mean moved on the same cases, from moments that are stored without values.

Three tests share one error rate. The test of logarithms sees a change in most cases, whatever the
tails. The test of plain means sees a change in the few cases that make up the total. The test of
single cases sees one case that runs away, whose own spread hides it from the other two.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from nofluke.model.metrics import Direction, Moments
from nofluke.stats.rates import mean, sample_sd
from nofluke.stats.special import stdtrit, t_tail

_SHARE_OF_LOGS, _SHARE_OF_MEANS, _SHARE_OF_CASES = 0.7, 0.15, 0.15
# With fewer trials, values that are often equal (scores, counts) can separate by chance.
_FEWEST_TRIALS = 6
# How many times its earlier figure a single case must reach, with and without repeats.
_RUNAWAY, _RUNAWAY_OF_ONE_TRIAL = math.log(3), math.log(10)
# The mean of few trials keeps their heavy tails, so it is read against a heavy-tailed t.
_DEGREES_A_TRIAL, _DEGREES_WITHOUT_REPEATS = 8, 4

# A stored figure has this many digits. A difference in the last digit counts as no difference.
_DIGITS = 7
_RESOLUTION = 2e-6


class _CaseMove(NamedTuple):
    """One case's change in mean, with each side's number of trials and variance of one trial."""

    difference: float
    before: int
    after: int
    variance_before: float
    variance_after: float

    @property
    def degrees(self) -> int:
        return self.before + self.after - 2

    @property
    def squares(self) -> float:
        return (self.before - 1) * self.variance_before + (self.after - 1) * self.variance_after

    @property
    def scale(self) -> float:
        return 1 / self.before + 1 / self.after


class Estimate(NamedTuple):
    """A mean difference. `informative` counts the trials of the cases in which anything varied."""

    difference: float
    error: float
    degrees: float
    informative: int

    def chance(self, direction: Direction) -> float:
        towards = self.difference if direction == "higher" else -self.difference
        if self.informative < _FEWEST_TRIALS or towards <= 0:
            return 1.0
        return t_tail(self.degrees, towards / self.error) if self.error else 0.0

    def interval(self) -> tuple[float, float]:
        half = stdtrit(self.degrees, 0.975) * self.error
        return self.difference - half, self.difference + half


class Outlier(NamedTuple):
    """A case that ran away. `chance` is corrected for the number of cases and the other tests."""

    direction: Direction
    chance: float


class Shift(NamedTuple):
    """How a metric moved. `before` and `after` weigh every case alike. `means` is None where there
    are too few trials, and `logs` also where a value has no logarithm."""

    cases: int
    before: float
    after: float
    means: Estimate | None
    logs: Estimate | None
    outliers: dict[str, Outlier]

    @property
    def difference(self) -> float:
        return self.means.difference if self.means else self.after - self.before

    def chance(self, direction: Direction) -> float:
        """How often chance alone would show this much of a move that way."""
        if self.means is None:
            return 1.0
        if self.logs is None:
            return self.means.chance(direction)
        return min(
            1.0,
            self.logs.chance(direction) / _SHARE_OF_LOGS,
            self.means.chance(direction) / _SHARE_OF_MEANS,
            *(case.chance for case in self.outliers.values() if case.direction == direction),
        )

    def direction(self, alpha: float) -> Direction | None:
        """The direction in which the metric clearly moved, if any. `alpha` is for both directions
        together. If both are significant, the sign of the mean difference decides."""
        first_choice: tuple[Direction, ...] = ("higher", "lower")
        ways = first_choice if self.difference >= 0 else first_choice[::-1]
        return next((way for way in ways if self.chance(way) <= alpha / 2), None)


def shift(before: Mapping[str, Moments], after: Mapping[str, Moments]) -> Shift | None:
    """Compare the cases that both sides have. Returns None if there are none."""
    names = [name for name in after if name in before]
    if not names:
        return None
    pairs = [(before[name], after[name]) for name in names]
    logs = list(_log_rows(pairs))
    has_logs = len(logs) == len(pairs)
    return Shift(
        len(pairs),
        mean([was.mean for was, _ in pairs]),
        mean([now.mean for _, now in pairs]),
        _estimate(list(_plain_rows(pairs))),
        _estimate(logs) if has_logs else None,
        dict(_outliers(names, logs)) if has_logs else {},
    )


def _plain_rows(pairs: Sequence[tuple[Moments, Moments]]) -> Iterator[_CaseMove]:
    for was, now in pairs:
        gap = now.mean - was.mean
        gap = gap if abs(gap) > _RESOLUTION * abs(was.mean) else 0.0
        yield _CaseMove(gap, was.trials, now.trials, was.sd * was.sd, now.sd * now.sd)


def _log_rows(pairs: Sequence[tuple[Moments, Moments]]) -> Iterator[_CaseMove]:
    for was, now in pairs:
        if was.log_mean is None or now.log_mean is None:
            return
        gap = now.log_mean - was.log_mean
        gap = gap if abs(gap) > _RESOLUTION else 0.0
        yield _CaseMove(gap, was.trials, now.trials, was.log_sd**2, now.log_sd**2)


def _estimate(rows: Sequence[_CaseMove]) -> Estimate | None:
    """The mean difference, with its error from the spread of each case's repeats, or from the
    spread between cases where there are no repeats.

    A few trials of a skewed metric mostly miss its tail, and then look both low and steady. Welch's
    variance is too small then, and the pooled variance is too small when they do catch the tail, so
    the larger of the two is used.
    """
    count = len(rows)
    if sum(row.before + row.after for row in rows) < _FEWEST_TRIALS:
        return None
    difference = mean([row.difference for row in rows])
    # Each part is a variance and its degrees of freedom.
    parts: list[tuple[float, int]] = []
    pooled, informative, unrepeated = 0.0, 0, 0
    for row in rows:
        gap, before, after, variance_before, variance_after = row
        own = row.squares / row.degrees * row.scale if row.degrees else None
        if before > 1 and after > 1:
            parts += (variance_before / before, before - 1), (variance_after / after, after - 1)
        else:
            unrepeated += 1
            parts.append(((gap - difference) ** 2 * count / (count - 1) if count > 1 else 0, 1))
        pooled += parts[-1][0] if own is None else own
        informative += before + after if gap or own else 0
    welch = math.fsum(variance for variance, _ in parts)
    if welch and unrepeated < count:
        degrees = 1 / math.fsum((variance / welch) ** 2 / free for variance, free in parts)
    else:
        degrees = count - 1 if welch else max(count - 1, sum(row.degrees for row in rows))
    return Estimate(difference, math.sqrt(max(welch, pooled)) / count, max(degrees, 1), informative)


def _outliers(names: Sequence[str], rows: Sequence[_CaseMove]) -> Iterator[tuple[str, Outlier]]:
    """The cases that moved severalfold, both from their earlier figure and from the other cases."""
    count, usual = len(rows), median(row.difference for row in rows)
    far = [(name, row) for name, row in zip(names, rows, strict=True) if _distance(row, usual)]
    if count < 3 or not far:
        return
    suite, weight = _suites_spread(rows)
    scatter = math.fsum((row.difference - usual) ** 2 for row in rows)
    for name, row in far:
        if suite is not None:
            own = (row.squares + weight * suite) / (row.degrees + weight)
            variance = max(suite, own) * row.scale
            degrees = min(row.degrees + weight, _DEGREES_A_TRIAL * min(row.before, row.after))
        else:
            variance = max(0, scatter - (row.difference - usual) ** 2) / (count - 2)
            degrees = min(count - 2, _DEGREES_WITHOUT_REPEATS)
        chance = t_tail(degrees, _distance(row, usual) / math.sqrt(variance)) if variance else 0.0
        direction: Direction = "higher" if row.difference > 0 else "lower"
        yield name, Outlier(direction, chance * count / _SHARE_OF_CASES)


def _distance(row: _CaseMove, usual: float) -> float:
    """How far a case ran away, in logarithms, or 0 if it did not."""
    apart = row.difference - usual
    size = min(abs(row.difference), abs(apart)) if apart * row.difference > 0 else 0.0
    least = _RUNAWAY if min(row.before, row.after) > 1 else _RUNAWAY_OF_ONE_TRIAL
    return size if size >= least else 0.0


def _suites_spread(rows: Sequence[_CaseMove]) -> tuple[float | None, float]:
    """One trial's variance over all cases, and its degrees of freedom as a prior for one case.

    It gets few degrees where the cases' own variances differ by more than chance, as a real agent's
    do. This is the moderated t test, with a rough trigamma function.
    """
    repeated = [row for row in rows if row.degrees]
    if 2 * len(repeated) < len(rows):
        return None, 0.0
    degrees = sum(row.degrees for row in repeated)
    suite = math.fsum(row.squares for row in repeated) / degrees
    if not suite:
        return suite, degrees
    spread = sample_sd([math.log(max(row.squares / row.degrees / suite, 0.01)) for row in repeated])
    by_chance = mean([2 / row.degrees + 2 / row.degrees**2 for row in repeated])
    excess = (spread or 0.0) ** 2 - by_chance
    return suite, min(degrees, 1 + 2 / excess) if excess > 0 else degrees


def combined(one: Moments, other: Moments) -> Moments:
    mean, sd = _combined(one.trials, one.mean, one.sd, other.trials, other.mean, other.sd)
    trials = one.trials + other.trials
    if one.log_mean is None or other.log_mean is None:
        return Moments(trials, mean, sd)
    logs = _combined(
        one.trials, one.log_mean, one.log_sd, other.trials, other.log_mean, other.log_sd
    )
    return Moments(trials, mean, sd, *logs)


def _combined(
    n: int, mean: float, sd: float, m: int, other_mean: float, other_sd: float
) -> tuple[float, float]:
    gap = other_mean - mean
    squares = (n - 1) * sd * sd + (m - 1) * other_sd * other_sd + gap * gap * n * m / (n + m)
    return mean + gap * m / (n + m), math.sqrt(squares / (n + m - 1))


def rounded(moments: Moments) -> Moments:
    """The moments as they are stored. Spreads need fewer digits than means."""
    mean, sd = significant(moments.mean), significant(moments.sd, 3)
    if moments.log_mean is None:
        return Moments(moments.trials, mean, sd)
    log_sd = significant(moments.log_sd, 3)
    return Moments(moments.trials, mean, sd, round(moments.log_mean, _DIGITS - 1), log_sd)


def significant(value: float, digits: int = _DIGITS) -> float:
    return float(f"{value:.{digits}g}") if value else 0.0
