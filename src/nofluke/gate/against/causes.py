"""What only a run with a base commit can find."""

from nofluke.gate.causes import Cause, Caution, Names
from nofluke.model.base_commit import Doubt
from nofluke.model.findings import Regression


class BasePassedNothing(Cause, frozen=True):
    rule = "no_baseline"
    commit: str


class MostFellOnBoth(Cause, frozen=True):
    rule = "no_baseline"
    commit: str
    of: int


class NoFairWitness(Cause, frozen=True):
    rule = "no_baseline"
    doubt: Doubt


class FailsAsRedefined(Cause, frozen=True):
    rule = "no_baseline"


class FellOnBothAgain(Cause, frozen=True):
    rule = "regression"
    falls: tuple[Regression, ...]


class BudgetCutShort(Cause, frozen=True):
    rule = "incomplete"
    whole_suite: bool = False


class FellOnBoth(Caution, frozen=True):
    falls: tuple[Regression, ...]
    commit: str
    blocks_next: bool


class FailsOnBoth(Caution, frozen=True):
    cases: Names
    are_new: bool


class BaseInDoubt(Caution, frozen=True):
    doubt: Doubt


class GateLoosened(Caution, frozen=True):
    changes: Names


class NoBase(Caution, frozen=True):
    why: str
