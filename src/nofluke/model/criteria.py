"""What a run is judged against."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from nofluke.model.metrics import MetricBaseline, Moments
from nofluke.model.policy import Policies
from nofluke.model.summary import NO_TRIALS, BaselineSource, Counts, Doubt, Summary
from nofluke.model.usage import ListPrices


class AcceptedCase(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One line of `nofluke.baseline.json`.

    `run` is the run that gave the counts. `reset` is the last run that was accepted with a reason.
    This case's history starts afresh there: it uses only runs that were judged with that acceptance
    in force. `metrics_reset` is a later one, which does the same for its metrics alone.
    """

    passes: int
    failures: int
    errors: int = 0
    hash: str | None = None
    tags: tuple[str, ...] = ()
    quarantined: bool = False
    date: str | None = None
    reason: str | None = None
    run: str | None = None
    reset: str | None = None
    metrics: dict[str, Moments] | None = None
    list_prices: ListPrices = {}  # as in a summary, for the cost in `metrics`
    metrics_reset: str | None = None
    content: str | None = None

    @property
    def counts(self) -> Counts:
        return Counts(self.passes, self.failures, self.errors)

    @property
    def is_a_skip(self) -> bool:
        """Whether it says that a skip is intended. A line for a case that ran has a date."""
        return not (self.counts.total or self.date)

    @property
    def last_reset(self) -> str | None:
        return self.metrics_reset or self.reset


AcceptedCases = Mapping[str, AcceptedCase]


class BaselineCase(NamedTuple):
    """A case as the baseline last saw it, whether or not the run still has it."""

    hash: str | None
    counts: Counts
    quarantined: bool = False
    tags: tuple[str, ...] = ()
    has_passed: bool = False  # in any run of history; set only if the run no longer has it


class Hold(NamedTuple):
    """Keeps a case red after an earlier run found that it regressed, until it shows a recovery."""

    baseline: Counts  # how the case did before it fell
    since: str | None  # the commit at which the fall was first seen
    later: Counts = NO_TRIALS  # its trials since it last looked broken, which count toward recovery
    by_attempt: bool = False  # it was an earlier attempt at the same code that found the fall
    tries: int = 0  # the pushes at which it looked broken; each makes it harder to clear
    asked: bool = False  # it is red on the default branch, and this run asked for it by name
    # Set if replay showed that the change had altered the case, and it did worse than the base.
    found_by: Literal["pairs", "same_replies"] | None = None


@dataclass(frozen=True)
class Criteria:
    """Everything that judging a run needs, besides the run itself."""

    policies: Policies
    source: BaselineSource = "project"
    description: str | None = None  # the baseline in words
    runs: int = 0  # how many earlier runs gave counts
    cases: Mapping[str, BaselineCase] = field(default_factory=dict)
    # The counts to test against, for each of the run's cases that has any.
    expected: Mapping[str, Counts] = field(default_factory=dict)
    # The variance, in log odds, by which runs of an unchanged suite differ beyond sampling.
    drift: float = 0.0
    acceptances: tuple[str, ...] = ()  # the accepted drops that are in force, as run ids
    accepted_skips: tuple[str, ...] = ()  # the same of skips
    holds: Mapping[str, Hold] = field(default_factory=dict)
    suite_held: bool = False  # the whole suite fell in an earlier run, and has yet to recover
    inherited: tuple[str, ...] = ()  # cases that fell on the default branch, not in this change
    never_graded: frozenset[str] = frozenset()  # cases whose every baseline trial errored
    attempts: tuple[Summary, ...] = ()  # earlier runs of the same code, oldest first
    pooled: tuple[Summary, ...] = ()  # the attempts that no green one has cleared
    # Each quarantined case's passes in a row before this run.
    earlier_passes: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    metrics: Mapping[str, MetricBaseline] = field(default_factory=dict)

    # The rest are set only for a run with a base commit.
    outside: frozenset[str] = frozenset()  # cases that fell on both versions in the latest run
    suite_outside: bool = False  # so did the suite as a whole, and this run `is_merged`
    # The part of `expected` that may clear a case, where the rest is from before it last changed.
    recent: Mapping[str, Counts] = field(default_factory=dict)
    fallen: frozenset[str] = frozenset()  # cases that history shows to be down still
    # A clean run of a branch that changes are merged into. There a fall that is seen twice is red.
    is_merged: bool = False
    # How each case that was redefined or removed used to do.
    formerly: Mapping[str, Counts] = field(default_factory=dict)
    best: Mapping[str, Counts] = field(default_factory=dict)  # the best that each has sustained
    doubts: tuple[Doubt, ...] = ()
    # If the change accepts a drop of the suite: the counts that its cases now share.
    level: Counts = NO_TRIALS

    @property
    def quarantined(self) -> frozenset[str]:
        """The cases that were in quarantine when the baseline last saw them."""
        return frozenset(name for name, case in self.cases.items() if case.quarantined)

    @property
    def baseline_tags(self) -> frozenset[str]:
        return frozenset(tag for case in self.cases.values() for tag in case.tags)
