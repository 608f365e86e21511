"""The states of a case, and the table that decides it, the suite and a limit beside a base commit.

docs/baselines.md prints the table, and a test holds that page and `decide` together.
"""

from typing import Literal, NamedTuple

# How it did against what is expected. It is "unknown" if it fails on both versions, and there is
# too little history to say whether it used to.
Fall = Literal["none", "unknown", "clear"]

# The gravest come first, since that state stands where both the base and the stored counts judge.
State = Literal[
    "regressed",  # it is worse than its base
    "fell_again",  # on the default branch, whose previous run showed the fall too
    "fell_by_history",  # the base cannot speak for it, and the stored counts show a fall
    "held",  # it regressed in an earlier run, and has not shown a recovery
    "masked",  # it is worse only if its errors are failures
    "screening",  # the screen wants more trials
    "pairing",  # it was promoted, and wants fresh pairs
    "checking",  # more trials will show whether it fell against what is expected
    "redefined",  # it was edited, and does worse than it used to
    "unexplained",  # it fell on both versions, and nothing shows why
    "unjudged",  # it fails, and nothing is left to judge it by
    "outside",  # it fell on both versions, and the base is its old self
    "fails_on_both",  # it fails on both versions, and may always have
    "unconfirmed",  # it looks worse, but no more trials can be taken
    "spare",  # it mostly fails and did no worse than usual, so it gets only leftover trials
    "base_ungraded",  # the base gives no grade; never a final state
]
REGRESSIONS: tuple[State, ...] = ("regressed", "fell_again", "fell_by_history", "held")
OPEN: tuple[State, ...] = ("screening", "pairing", "checking")
RED: tuple[State, ...] = ("regressed", "masked", "redefined")
ON_BOTH: tuple[State, ...] = ("fell_again", "fails_on_both", "outside", "unexplained")


class Seen(NamedTuple):
    fall: Fall
    # True or False only on evidence: see `Roles.base_is_itself`.
    base_is_itself: bool | None = None
    is_worse_than_base: bool = False
    # This run is the default branch's, and so was the one that showed the fall. Other branches
    # expect only what the default one has done since, so they see no fall.
    was_shown: bool = False
    is_redefined: bool = False


def decide(seen: Seen) -> State | None:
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


class CaseStatus(NamedTuple):
    """Where one case stands. A case that is cleared has no status, so None stands for that."""

    state: State
    on_change: int = 0  # the trials that it wants next: on each version, or in fresh pairs
    on_base: int = 0
    pairs: int = 0
    weight: float = 0.0  # the log odds of a fall
    to_blame: int = 0  # against stored counts: the fewest further trials that could show a fall


class Statuses:
    """Where `each` case that is not cleared stands. Those `set_aside` get no more trials."""

    each: dict[str, CaseStatus]
    set_aside = frozenset[str]()

    def in_state(self, *states: State) -> tuple[str, ...]:
        return tuple(name for name, status in self.each.items() if status.state in states)

    def waiting(self, *states: State) -> tuple[str, ...]:
        return tuple(name for name in self.in_state(*states) if name not in self.set_aside)
