"""What the rules for metrics find. The sentence for each is in `messages/metrics.py`."""

from typing import Literal

from nofluke.gate.causes import Cause, Caution, Names
from nofluke.model.metrics import Limit, MetricChange

ShownBy = Literal["this_run", "pairs", "earlier_attempt", "earlier_run"]


class LimitCrossed(Cause, frozen=True):
    """`shown_by` says what crossed it. An earlier attempt or run has not been cleared since."""

    rule = "limit"
    metric: str
    limit: Limit
    change: MetricChange
    shown_by: ShownBy
    named_baseline: bool


class LimitUnmeasured(Cause, frozen=True):
    """`known` are the metrics that the run does have."""

    rule = "incomplete"
    metric: str
    known: Names


class LimitMostlyUnmeasured(Cause, frozen=True):
    """`cases` had the metric in the baseline, and no longer do."""

    rule = "incomplete"
    metric: str


class LimitUndecided(Cause, frozen=True):
    rule = "incomplete"
    metric: str
    limit: Limit


class MetricMoved(Caution, frozen=True):
    metric: str
    change: MetricChange


class PastLimit(Caution, frozen=True):
    """An estimate past its limit that does not fail the run, and `why` not."""

    metric: str
    limit: Limit
    change: MetricChange
    why: Literal["within_noise", "time", "not_in_pairs"]


class LimitWithoutBaseline(Caution, frozen=True):
    metrics: Names


class RoseOnDefaultBranch(Caution, frozen=True):
    metric: str
    limit: Limit


class NoLongerReported(Caution, frozen=True):
    metric: str
    cases: Names


class BaselineHasNoMetrics(Caution, frozen=True):
    run_id: str
