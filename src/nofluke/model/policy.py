"""The `[retry]`, `[gate]`, `[quarantine]` and `[replay]` tables, with their defaults and bounds."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, MinLen

from nofluke.model.metrics import Limit

Share = Annotated[float, Ge(0), Le(1)]
Count = Annotated[int, Ge(0)]
Seconds = Annotated[float, Ge(0), Le(1e7)]

# An exact number, or a share such as "10%".
Budget = int | str
USUAL_CONFIRM_BUDGET = "150%"


def budget_size(budget: Budget, *, of: int, least: int) -> int:
    """A budget as a number. A share is taken `of` a total, and gives at `least` so many unless it
    is 0%."""
    if isinstance(budget, int):
        return budget
    share = float(budget.strip().removesuffix("%")) / 100
    return max(least, math.floor(share * of + 1e-9)) if share else 0


@dataclass(frozen=True)
class RetryPolicy:
    count: Count = 2
    delay: Seconds = 1.0
    backoff: Annotated[float, Ge(1), Le(100)] = 2.0
    max_wait: Seconds = 60.0
    budget: Budget = "10%"
    only: tuple[str, ...] = ()
    also: tuple[str, ...] = ()

    def budget_for(self, requests: int) -> int:
        return budget_size(self.budget, of=requests, least=10)


@dataclass(frozen=True)
class GatePolicy:
    min_pass_rate: Share | None = None
    confirm_budget: Budget | None = None
    false_alarm_rate: Annotated[float, Gt(0), Le(0.5)] = 0.05
    max_error_share: Share = 0.02
    errors: Literal["ungraded", "fail"] = "ungraded"
    coverage: dict[str, Count] = field(default_factory=dict)
    limits: dict[str, str | float] = field(default_factory=dict)
    against: Annotated[str, MinLen(1)] = "none"
    base_setup: str | None = None
    catch_drop: Annotated[float, Ge(0.1), Le(0.95)] = 0.4
    catch_chance: Annotated[float, Ge(0.5), Le(0.999)] = 0.9

    def __post_init__(self) -> None:
        for metric, limit in self.limits.items():
            try:
                Limit.parse(limit)
            except ValueError:
                raise ValueError(
                    f"the limit {metric} = {limit!r} cannot be used\nSay in quotes, with a sign, "
                    'how far it may move from the baseline: "+25%" for a rise, "-0.1" for a fall.'
                ) from None

    def confirmation_trials(self, planned: int) -> int:
        """The budget of extra trials against stored counts. With a base commit, an unset budget is
        sized by `extra_budget` in the gate instead."""
        budget = USUAL_CONFIRM_BUDGET if self.confirm_budget is None else self.confirm_budget
        return budget_size(budget, of=planned, least=200)


@dataclass(frozen=True)
class QuarantinePolicy:
    max_share: Share = 0.2
    max_count: Count = 20
    days: Annotated[int, Ge(1), Le(3650)] = 14
    max_days: Annotated[int, Ge(1), Le(3650)] = 45


@dataclass(frozen=True)
class ReplayPolicy:
    enabled: bool | None = None
    ignore: tuple[str, ...] = ()
    live_when: tuple[str, ...] = ()
    live_every: Annotated[float, Ge(0), Le(3650)] = 7


@dataclass(frozen=True)
class Policies:
    """What judges a run. A summary's `config` holds them under the same keys."""

    deterministic: bool = False
    retry: RetryPolicy = field(default_factory=RetryPolicy)
    gate: GatePolicy = field(default_factory=GatePolicy)
    quarantine: QuarantinePolicy = field(default_factory=QuarantinePolicy)
    replay: ReplayPolicy = field(default_factory=ReplayPolicy)

    @property
    def bar(self) -> float | None:
        """The minimum pass rate in force. In a deterministic suite it is 100% unless set."""
        if self.gate.min_pass_rate is None and self.deterministic:
            return 1.0
        return self.gate.min_pass_rate
