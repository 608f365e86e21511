"""What a run is judged against."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from nofluke.model.base_commit import Doubt
from nofluke.model.findings import BaselineSource
from nofluke.model.metrics import MetricBaseline, Moments
from nofluke.model.policy import Policies
from nofluke.model.summary import NO_TRIALS, Counts, Summary


class AcceptedCase(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One line of `nofluke.baseline.json`.

    `run` gave the counts. `reset` is the run whose counts were last accepted with a reason:
    history counts for this case only from runs that were judged with that acceptance in force.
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

    @property
    def counts(self) -> Counts:
        return Counts(self.passes, self.failures, self.errors)


class BaselineCase(NamedTuple):
    """A case as the baseline last saw it, whether or not the run still has it."""

    hash: str | None
    counts: Counts
    quarantined: bool = False
    tags: tuple[str, ...] = ()


class Hold(NamedTuple):
    """A case that an earlier run named. It stays red until `later` and new trials clear it.

    `tries` counts the pushes of a branch at which it looked broken: each makes it harder to clear.
    `asked` says that it is red on the default branch, and that this run asked about it by name.
    """

    baseline: Counts
    since: str | None
    later: Counts = NO_TRIALS
    by_attempt: bool = False
    tries: int = 0
    asked: bool = False


@dataclass(frozen=True)
class Criteria:
    """`expected` has the counts to test against, for each of the run's cases that has any.

    `drift` is the variance, in log odds, by which two honest measurements of the whole suite
    differ beyond sampling. `inherited` are cases that fell on the default branch, and that this
    run is not blamed for. `attempts` are oldest first, and `pooled` are those since the last
    green one. `earlier_passes` are each quarantined case's passes in a row before this run.
    `never_graded` cases ran in the baseline, where every trial of theirs errored.

    The rest serve a run with a base commit. `outside` cases fell on both versions in the latest
    run of the default branch, where `outside_falls_block`. `formerly` is how each case that was
    redefined or removed used to do, and `best` the best that each has sustained.
    """

    policies: Policies
    source: BaselineSource = "project"
    description: str | None = None
    runs: int = 0
    cases: Mapping[str, BaselineCase] = field(default_factory=dict)
    expected: Mapping[str, Counts] = field(default_factory=dict)
    drift: float = 0.0
    acceptances: tuple[str, ...] = ()
    holds: Mapping[str, Hold] = field(default_factory=dict)
    suite_held: bool = False
    inherited: tuple[str, ...] = ()
    never_graded: frozenset[str] = frozenset()
    attempts: tuple[Summary, ...] = ()
    pooled: tuple[Summary, ...] = ()
    earlier_passes: Mapping[str, int] = field(default_factory=dict)
    outside: frozenset[str] = frozenset()
    outside_falls_block: bool = False
    formerly: Mapping[str, Counts] = field(default_factory=dict)
    best: Mapping[str, Counts] = field(default_factory=dict)
    doubts: tuple[Doubt, ...] = ()
    warnings: tuple[str, ...] = ()
    metrics: Mapping[str, MetricBaseline] = field(default_factory=dict)

    @property
    def baseline_tags(self) -> frozenset[str]:
        return frozenset(tag for case in self.cases.values() for tag in case.tags)
