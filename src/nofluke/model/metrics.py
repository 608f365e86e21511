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
# The largest value allowed, so that squaring it for a variance cannot overflow.
LARGEST = 1e100
_LIMIT = re.compile(r"([+-]) ?(\d+(?:\.\d*)?|\.\d+) ?(%?)")

_Figure = Annotated[float, Meta(ge=-LARGEST, le=LARGEST)]
_Spread = Annotated[float, Meta(ge=0, le=2 * LARGEST)]
Direction = Literal["higher", "lower"]


class BadMetric(ValueError):
    """A metric that cannot be used. The message is a whole sentence that names it."""


def checked_metrics(given: object) -> dict[str, float]:
    """Check the metrics that a user reports. A value of None is missing, and is left out."""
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

    `log_mean` and `log_sd` describe the values' logarithms; `log_mean` is None if those are not
    used. A single trial has an `sd` of 0.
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

    A move of up to `always_allowed` never crosses the limit, however small the baseline is.
    """

    direction: Direction
    size: float
    relative: bool
    always_allowed: float = 0.0

    @classmethod
    def parse(cls, written: str | float) -> "Limit":
        """Read a limit such as "+25%", or raise `ValueError`. The sign is required, since a bare
        number could be meant as a cap."""
        if (match := _LIMIT.fullmatch(str(written).strip().replace("\u2212", "-"))) is None:
            raise ValueError(f"{written!r} is not a limit")
        sign, number, percent = match.groups()
        size = float(number) / 100 if percent else float(number)
        return cls("higher" if sign == "+" else "lower", size, bool(percent))

    def __str__(self) -> str:
        sign = "+" if self.direction == "higher" else "-"
        return f"{sign}{self.size * 100:g}%" if self.relative else f"{sign}{self.size:g}"


class CaseMove(Struct, frozen=True):
    """How one case's metric moved. `by_itself` says that this case alone moved beyond chance, and
    by several times."""

    case: str
    baseline: float
    now: float
    by_itself: bool = False


class MetricChange(Struct, frozen=True):
    """How one metric moved from its baseline.

    `baseline` and `now` are means per trial, over the `cases` that have the metric on both sides.
    With no baseline, `now` is over every case that has it. `low` and `high` are the 95% interval of
    `now - baseline`, in the metric's own unit. `typical` is the share by which a typical case
    changed. `moved` are the cases that added most to the change. `crossed` says that the metric's
    `limit` fails the run.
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
        """The cases that moved far out of line with the others."""
        return tuple(move for move in self.moved if move.by_itself)


class CaseMetrics(Struct, frozen=True, omit_defaults=True):
    """Each case's metrics, which a summary keeps so that it can be judged again or be a baseline.

    `base` has the base commit's trials. `pairs_now` and `pairs_base` are the change's and the
    base's sides of the rounds of fresh pairs. `expected` is what the metrics with a limit were held
    to. In a very large run, a metric with no limit is kept for only one case in `one_case_in`.
    """

    planned: Measurements = {}
    base: Measurements = {}
    pairs_now: Measurements = {}
    pairs_base: Measurements = {}
    expected: Measurements = {}
    one_case_in: int = 1


class AttemptFigures(NamedTuple):
    """One metric in the earlier attempts at the same code, added up."""

    planned: ByCase
    pairs_now: ByCase
    pairs_base: ByCase
    crossed: bool = False


class MetricBaseline(NamedTuple):
    """What a metric is compared with. The fields after `expected` matter only under a limit."""

    expected: ByCase
    standard: ByCase | None = None  # on the default branch: the figures to store for later runs
    risen_here: bool = False  # on the default branch: the run before was past the limit
    inherited: bool = False  # on another branch: the default branch is past the limit
    attempted: AttemptFigures = AttemptFigures({}, {}, {})
    accepted: frozenset[str] = frozenset()  # cases that have an accepted figure
    formerly: ByCase = {}  # the figures of edited cases, from before their edits  # noqa: RUF012
    accepted_since: frozenset[str] = frozenset()  # cases accepted from this run or a later one
    held: bool = False  # on the default branch: the run before failed for this limit
