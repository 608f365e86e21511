"""Which causes only follow from another, as one outage leaves every rule short of trials."""

from collections.abc import Sequence

from nofluke.gate import causes
from nofluke.gate.against.causes import BasePassedNothing, BudgetCutShort
from nofluke.gate.causes import Cause
from nofluke.gate.metrics.causes import LimitMostlyUnmeasured, LimitUndecided, LimitUnmeasured
from nofluke.gate.scoring import was_stopped
from nofluke.model.summary import Summary

_GAPS = (causes.TrialsMissing, causes.TooManyErrors, causes.OneException, causes.NeverGraded)
_LEFT_OPEN = (
    causes.MustPassUngraded,
    causes.ErrorsMaskCases,
    causes.ErrorsMaskSuite,
    causes.LeftUndecided,
    BudgetCutShort,
    LimitUndecided,
)
_NEED_AN_ANSWER = (
    causes.UngradedDecideBar,
    BasePassedNothing,
    LimitUnmeasured,
    LimitMostlyUnmeasured,
)


def consequences(run: Summary, found: Sequence[Cause]) -> tuple[type[Cause], ...]:
    """The kinds of cause that tell a reader of this run nothing new."""
    has_one_cause = was_stopped(run) or run.retries.crossed
    if not (has_one_cause or any(isinstance(cause, _GAPS) for cause in found)):
        return ()
    kinds: tuple[type[Cause], ...] = _LEFT_OPEN
    if has_one_cause:
        kinds += (
            causes.UngradedDecideBar,
            causes.TrialsMissing,
            causes.TooManyErrors,
            causes.NeverGraded,
            causes.NoCases,
        )
    if not any(case.counts.graded for case in run.active.values()):
        kinds += _NEED_AN_ANSWER
    return kinds
