"""Where one case stands in a run with a base commit. Every test of a case answers in this form."""

from typing import Literal, NamedTuple

State = Literal[
    "screening",  # the screen wants more trials
    "pairing",  # it was promoted, and wants fresh pairs
    "checking",  # the change is not blamed, and more trials will show if it fell against history
    "base_ungraded",  # the base gives no grade, so history must judge it; never a final state
    "regressed",  # it is worse on the change
    "masked",  # it is worse on the change if its errors are failures
    "outside",  # it fell on both versions, so the cause lies outside the change
    "outside_again",  # the same, and the default branch's previous run showed that too
    "likely_outside",  # it seems to have fallen on both, but history is too thin to show it
    "redefined",  # it was edited or renamed, and does worse on both versions than it used to
    "unjudged",  # it fails, the base is unfair or gives no grade, and history is too thin
    "fell_by_history",  # the base gives no grade, and history shows a fall
]
OPEN: tuple[State, ...] = ("screening", "pairing", "checking")
RED: tuple[State, ...] = ("regressed", "masked", "redefined")


class CaseStatus(NamedTuple):
    """A case that is cleared has no status, so None stands for that."""

    state: State
    on_change: int = 0  # the trials that it wants next: on each version, or in fresh pairs
    on_base: int = 0
    pairs: int = 0
    weight: float = 0.0  # the log odds of a fall
