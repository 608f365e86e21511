"""What the rules find, as data. The sentence for each is in `messages`.

A `Cause` makes a run red under its rule. A `Caution` is only a warning.
"""

from typing import ClassVar, Literal

from msgspec import Struct

from nofluke.model.case import Quarantine
from nofluke.model.findings import EarlierAttempt, Regression
from nofluke.model.summary import Counts, Origin, Rule, Shard

Names = tuple[str, ...]
# Which baseline would have to move for a drop to be expected.
WayOut = Literal["accept", "baseline"]
# Where a case was red.
Where = Literal["attempt", "branch", "default"]
Variation = Literal["key_order", "timestamp", "random_id", "timestamp_and_id", "unknown"]


class Cause(Struct, frozen=True):
    rule: ClassVar[Rule]
    cases: Names


class Caution(Struct, frozen=True):
    pass


# The pass rate, and cases that must pass


class UnderBar(Cause, frozen=True):
    """`rate` counts ungraded trials as passes."""

    rule = "min_pass_rate"
    rate: float
    bar: float
    has_ungraded: bool


class UngradedDecideBar(Cause, frozen=True):
    rule = "incomplete"
    worst: float
    best: float
    bar: float


class BarInsideNoise(Caution, frozen=True):
    bar: float
    rate: float
    sd: float


class MustPassFailed(Cause, frozen=True):
    rule = "must_pass"


class MustPassUngraded(Cause, frozen=True):
    rule = "incomplete"


# Runs that cannot be judged


class NoCases(Cause, frozen=True):
    rule = "empty_suite"


class AllQuarantined(Cause, frozen=True):
    rule = "empty_suite"


class NoBaseline(Cause, frozen=True):
    rule = "no_baseline"
    others_have_one: bool
    awaits_commit: bool = False


class RetryBudgetCrossed(Cause, frozen=True):
    rule = "retry_budget"
    budget: int | None


class TrialsMissing(Cause, frozen=True):
    rule = "incomplete"
    missing: int
    planned: int


class TooManyErrors(Cause, frozen=True):
    rule = "incomplete"
    errors: int
    planned: int
    max_share: float
    by_class: dict[str, int]
    stopped: bool


class OneException(Cause, frozen=True):
    rule = "incomplete"
    exception: str
    trials: int
    planned: int


class SomeErrors(Caution, frozen=True):
    errors: int
    planned: int
    by_class: dict[str, int]
    never_graded: Names


class BaselineUngraded(Caution, frozen=True):
    cases: Names


class NeverGraded(Cause, frozen=True):
    rule = "incomplete"


class OnlyAShard(Cause, frozen=True):
    rule = "incomplete"
    shard: Shard


class OutputsVaried(Cause, frozen=True):
    rule = "impure"
    by: Variation


class ReachedLiveHosts(Cause, frozen=True):
    rule = "impure"
    hosts: Names


# Earlier attempts


class PooledUnderBar(Cause, frozen=True):
    rule = "min_pass_rate"
    bar: float
    attempts: int
    rate: float
    needed: float


class MustPassFailedEarlier(Cause, frozen=True):
    rule = "must_pass"


class RanBefore(Caution, frozen=True):
    attempts: tuple[EarlierAttempt, ...]
    any_counts: bool


class AttemptsMissing(Caution, frozen=True):
    attempt: int
    missing: tuple[int, ...]


class StoredFindingsStand(Caution, frozen=True):
    pass


# Regressions


class Recheck(Struct, frozen=True):
    """How one case is run again: by pytest, or from a suite's `path` if that has to be given."""

    by_pytest: bool
    path: str | None


class CasesFell(Cause, frozen=True):
    rule = "regression"
    falls: tuple[Regression, ...]
    way_out: WayOut
    recheck: Recheck | None = None


class NotRecovered(Cause, frozen=True):
    rule = "regression"
    where: Where
    way_out: WayOut
    recheck: Recheck | None = None


class SuiteFell(Cause, frozen=True):
    """`earlier` says that it was an earlier run that showed the fall."""

    rule = "regression"
    before: float
    now: float
    compared: int
    earlier: bool
    way_out: WayOut


class ErrorsMaskCases(Cause, frozen=True):
    rule = "incomplete"


class ErrorsMaskSuite(Cause, frozen=True):
    rule = "incomplete"


class LeftUndecided(Cause, frozen=True):
    rule = "incomplete"


class SetAside(Caution, frozen=True):
    cases: Names


class WorthAnotherRun(Caution, frozen=True):
    cases: Names


# The baseline


class OtherSettings(Caution, frozen=True):
    differences: Names


class AcceptedFromThisRun(Caution, frozen=True):
    pass


class AncestorsUnknown(Caution, frozen=True):
    pass


class DefaultBranchCollapsed(Caution, frozen=True):
    before: float
    now: float


class FellOnDefaultBranch(Caution, frozen=True):
    cases: Names
    whole_suite: bool
    recheck: Recheck | None = None


class Deleted(Caution, frozen=True):
    cases: Names
    origin: Origin


class DeletedWhileFailing(Caution, frozen=True):
    cases: Names
    origin: Origin


class Redefined(Caution, frozen=True):
    cases: Names


class LeftQuarantine(Caution, frozen=True):
    cases: Names


# The run as a whole


class OnlyMeasured(Cause, frozen=True):
    rule = "no_baseline"


class SuiteGained(Caution, frozen=True):
    before: float
    now: float
    compared: int
    is_clear: bool


# Quarantine


class QuarantineOverCap(Cause, frozen=True):
    """A cap that was not crossed is None."""

    rule = "quarantine_cap"
    of: int
    share: float
    max_count: int | None
    max_share: float | None


class TagUncovered(Cause, frozen=True):
    rule = "coverage"
    tag: str
    active: int
    floor: int
    gone: Names
    origin: Origin


class QuarantineEnded(Caution, frozen=True):
    case: str
    entry: Quarantine


class Releasable(Caution, frozen=True):
    case: str
    entry: Quarantine
    passes: int


class FellInQuarantine(Caution, frozen=True):
    case: str
    entry: Quarantine
    before: Counts
    now: Counts
