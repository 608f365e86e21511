"""What `catch_drop` and `catch_chance` cost, for a suite whose cases are known."""

from collections.abc import Iterable
from dataclasses import replace

from msgspec import Struct

from nofluke.gate.against.forecast import likely_trials
from nofluke.gate.against.sensitivity import sensitivity
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import Counts
from nofluke.stats.exact import Sample

_OFFERED = ((0.6, 0.9), (0.4, 0.8), (0.4, 0.9), (0.4, 0.95), (0.25, 0.9))


class Price(Struct, frozen=True):
    """Of one run with no change, on both versions together."""

    catch_drop: float
    catch_chance: float
    trials: int
    cost_usd: float | None
    in_use: bool


def prices(
    history: Iterable[Sample], repeats: int, policy: GatePolicy, trial_cost: float | None
) -> tuple[Price, ...]:
    """For the policy's own settings and a few others, the cheapest first."""
    cases = [(repeats, Counts(each.trials - each.failures, each.failures)) for each in history]
    own, found = (policy.catch_drop, policy.catch_chance), []
    for drop, chance in {own, *_OFFERED}:
        limits = sensitivity(replace(policy, catch_drop=drop, catch_chance=chance))
        trials = likely_trials(cases, limits)
        cost = None if trial_cost is None else trials * trial_cost
        found.append(Price(drop, chance, trials, cost, (drop, chance) == own))
    return tuple(sorted(found, key=lambda each: (each.trials, -each.catch_drop, each.catch_chance)))
