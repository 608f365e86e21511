"""The one table that decides a case, the suite and a limit, in a run with a base commit.

docs/baselines.md prints it, and a test holds that page and this function together.
"""

from typing import Literal, NamedTuple

# How it did against what is expected. It is "unknown" if it fails on both versions, and there is
# too little history to say whether it used to.
Fall = Literal["none", "unknown", "clear"]

Finding = Literal[
    "regressed",  # it is worse on the change
    "fell_again",  # on the default branch, whose previous run showed the fall too
    "redefined",  # it was edited, and does worse than it used to
    "fell_by_history",  # the base is not its old self, and the stored counts show a fall
    "unjudged",  # it fails, and nothing is left to judge it by
    "fails_on_both",  # it fails on both versions, and may always have
    "outside",  # it fell on both versions, and the base is its old self
    "unexplained",  # it fell on both versions, and nothing shows why
]


class Seen(NamedTuple):
    fall: Fall
    # True or False only on evidence: see `Roles.base_is_itself`.
    base_is_itself: bool | None = None
    is_worse_than_base: bool = False
    # This run is the default branch's, and so was the one that showed the fall. Other branches
    # expect only what the default one has done since, so they see no fall.
    was_shown: bool = False
    is_redefined: bool = False


def decide(seen: Seen) -> Finding | None:
    """The first row that fits decides. None is a pass."""
    is_clear = seen.fall == "clear"
    if seen.is_worse_than_base:
        return "regressed"
    if seen.fall == "none":
        return None
    if seen.was_shown:
        return "fell_again" if is_clear else "unjudged"
    if seen.is_redefined:
        return "redefined"
    if seen.base_is_itself is False:
        return "fell_by_history" if is_clear else "unjudged"
    if not is_clear:
        return "fails_on_both"
    return "outside" if seen.base_is_itself else "unexplained"


State = (
    Finding
    | Literal[
        "screening",  # the screen wants more trials
        "pairing",  # it was promoted, and wants fresh pairs
        "checking",  # the change is not blamed, and more trials will show whether it fell
        "base_ungraded",  # the base gives no grade; never a final state
        "masked",  # it is worse on the change if its errors are failures
    ]
)
OPEN: tuple[State, ...] = ("screening", "pairing", "checking")
RED: tuple[State, ...] = ("regressed", "masked", "redefined")
ON_BOTH: tuple[State, ...] = ("fell_again", "fails_on_both", "outside", "unexplained")


class CaseStatus(NamedTuple):
    """Where one case stands. A case that is cleared has no status, so None stands for that."""

    state: State
    on_change: int = 0  # the trials that it wants next: on each version, or in fresh pairs
    on_base: int = 0
    pairs: int = 0
    weight: float = 0.0  # the log odds of a fall
