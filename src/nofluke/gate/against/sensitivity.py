"""What `catch_drop` and `catch_chance` ask of the sampler."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from nofluke.model.policy import GatePolicy
from nofluke.model.summary import CaseResult
from nofluke.stats.paired_rounds import MOST_ROUNDS

# Once this many cases have been blamed, more pairs could only add names.
CONFIRMED_AT_ONCE = 10
PROMOTE = math.log(150)


class Sensitivity(NamedTuple):
    """`clear` is the log odds of a fall under which sampling stops."""

    drop: float
    clear: float
    most_screened: int
    most_pairs: int

    @property
    def steady_passes(self) -> int:
        """The passes that clear a case which has never failed."""
        return math.ceil(self.clear / math.log(1 - self.drop))


def sensitivity(policy: GatePolicy) -> Sensitivity:
    missed = 1 - policy.catch_chance
    longer = max(0.5, (0.4 / policy.catch_drop) ** 2) * max(1.0, math.log(missed) / math.log(0.1))
    return Sensitivity(
        # A little under what was asked, so that a fall of just that size is not on the edge.
        policy.catch_drop * 0.975,
        math.log(missed),
        round(40 * longer),
        round(100 * longer),
    )


def extra_budget(
    policy: GatePolicy, cases: Mapping[str, CaseResult], *, whole_goes: bool = False
) -> int:
    """The most trials beyond the plan, on both versions together.

    With `whole_goes`, a trial of one case brings one of every other.
    """
    if policy.confirm_budget is not None:
        return policy.confirmation_trials(sum(case.planned for case in cases.values()))
    limits = sensitivity(policy)
    each = 4 * limits.steady_passes + 2 * MOST_ROUNDS
    longest = 2 * (limits.most_screened + limits.most_pairs)
    at_length = len(cases) if whole_goes else min(len(cases), 2 * CONFIRMED_AT_ONCE)
    return len(cases) * each + at_length * longest
