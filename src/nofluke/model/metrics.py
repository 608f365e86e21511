"""Figures other than the pass rate: cost, time, tokens, scores and the user's own numbers."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from nofluke.model.words import shortened

# What a trial uses up. None of these can be negative.
AMOUNTS = ("cost_usd", "seconds", "input_tokens", "output_tokens", "tool_calls")
BUILT_IN = (*AMOUNTS, "score")

MOST_METRICS = 50
_LONGEST_NAME = 80
# Variances need the square.
LARGEST = 1e100
_LIMIT = re.compile(r"([+-]) ?(\d+(?:\.\d*)?|\.\d+) ?(%?)")

_Figure = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
_Spread = Annotated[float, Meta(ge=0, le=2 * LARGEST)]
Direction = Literal["higher", "lower"]


class BadMetric(ValueError):
    """The message is a whole sentence, and names the metric."""


def checked_metrics(given: object) -> dict[str, float]:
    """A user's numbers, from any way in. None is a missing value, and is left out."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise BadMetric(
            f'"metrics" must map names to numbers, as in {{"documents": 3}}, not {_shown(given)}.'
        )
    if len(given) > MOST_METRICS:
        raise BadMetric(f"A trial may report {MOST_METRICS} metrics, not {len(given):,}.")
    return {
        _checked_name(name): _checked_number(name, value)
        for name, value in given.items()
        if value is not None
    }


def _checked_name(name: object) -> str:
    if isinstance(name, str) and name.strip() and name.isprintable() and not name[_LONGEST_NAME:]:
        return str.__str__(name)
    raise BadMetric(
        f"A metric's name must be one line of 1 to {_LONGEST_NAME} characters, not {_shown(name)}."
    )


def _checked_number(name: str, value: Any) -> float:
    try:
        is_number = hasattr(value, "__float__") and not isinstance(value, bool | str | bytes)
        number = float(value) if is_number else None
    except (TypeError, ValueError, OverflowError):
        number = None
    if number is None or not abs(number) < LARGEST:
        raise BadMetric(
            f'The metric "{name}" must be a finite number, not {_shown(value)}. '
            "Leave it out where it is not known."
        )
    if number < 0 and name in AMOUNTS:
        raise BadMetric(f'The metric "{name}" must be a number from 0 up, not {number:g}.')
    return number


def _shown(value: object) -> str:
    try:
        return shortened(repr(value), 60)
    except ValueError:
        return "a number of that size"


class Moments(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One metric over some trials of one case, stored as a list in this order.

    `log_mean` and `log_sd` are of the values' logarithms, which are not used where `log_mean` is
    None. One trial has an `sd` of 0.
    """

    trials: Annotated[int, Meta(ge=1, le=10**12)]
    mean: _Figure
    sd: _Spread = 0.0
    log_mean: _Figure | None = None
    log_sd: _Spread = 0.0


ByCase = dict[str, Moments]
# By metric, and then by case.
Measurements = dict[str, ByCase]


class Limit(NamedTuple):
    """An entry of `[gate.limits]`. `size` is a share of the baseline if `relative`.

    A move of `always_allowed` does not cross it, however small the baseline.
    """

    direction: Direction
    size: float
    relative: bool
    always_allowed: float = 0.0

    @classmethod
    def parse(cls, written: str | float) -> "Limit":
        """Raises `ValueError`. A number with no sign could be meant as a cap, so it is refused."""
        if (match := _LIMIT.fullmatch(str(written).strip().replace("\u2212", "-"))) is None:
            raise ValueError(f"{written!r} is not a limit")
        sign, number, percent = match.groups()
        size = float(number) / 100 if percent else float(number)
        return cls("higher" if sign == "+" else "lower", size, bool(percent))

    def __str__(self) -> str:
        sign = "+" if self.direction == "higher" else "-"
        return f"{sign}{self.size * 100:g}%" if self.relative else f"{sign}{self.size:g}"


class CaseMove(Struct, frozen=True):
    """`by_itself` says that this case alone moved beyond chance, and by several times."""

    case: str
    baseline: float
    now: float
    by_itself: bool = False


class MetricChange(Struct, frozen=True):
    """`baseline` and `now` are means per trial, over the `cases` that have the metric on both
    sides. With no baseline, `now` is over every case that has it.

    `low` and `high` are the 95% interval of `now - baseline`, in the metric's own unit. `typical`
    is the share by which a typical case changed. `moved` are the cases that added most to the
    change. `crossed` says that the metric's `limit` fails the run.
    """

    baseline: float | None
    now: float | None
    low: float | None = None
    high: float | None = None
    conclusion: Direction | Literal["within_noise"] | None = None
    cases: int = 0
    typical: float | None = None
    moved: tuple[CaseMove, ...] = ()
    limit: str | None = None
    crossed: bool = False

    @property
    def ran_away(self) -> tuple[CaseMove, ...]:
        return tuple(move for move in self.moved if move.by_itself)


class CaseMetrics(Struct, frozen=True, omit_defaults=True):
    """What a summary keeps so that it can be judged again, or serve as a baseline.

    `base` has the base commit's trials, and `pairs_now` and `pairs_base` the two sides of the
    rounds of fresh pairs. `expected` is what the limited metrics were held to. In a very large
    run, a metric with no limit is kept for only `one_case_in` so many.
    """

    planned: Measurements = {}
    base: Measurements = {}
    pairs_now: Measurements = {}
    pairs_base: Measurements = {}
    expected: Measurements = {}
    one_case_in: int = 1


class Attempted(NamedTuple):
    """One metric in the earlier attempts at the same code, added up."""

    planned: ByCase
    pairs_now: ByCase
    pairs_base: ByCase
    crossed: bool = False


class MetricBaseline(NamedTuple):
    """`expected` is what a run's metric is compared with. The rest is for one with a limit.

    On the default branch, `standard` is for the run to hand on, `risen_here` says that the run
    before was past the limit, and `held` that it failed for it. On another branch, `inherited` says
    the same of the default branch. The `accepted_since` cases were accepted from this run or a
    later one.
    """

    expected: ByCase
    standard: ByCase | None = None
    risen_here: bool = False
    inherited: bool = False
    attempted: Attempted = Attempted({}, {}, {})
    accepted_since: frozenset[str] = frozenset()
    held: bool = False
