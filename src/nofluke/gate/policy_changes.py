"""Which keys of `[gate]` and `[replay]` a change makes more lenient."""

from collections.abc import Iterator, Sequence

from nofluke.model.metrics import Limit
from nofluke.model.policy import GatePolicy, ReplayPolicy
from nofluke.model.words import listed

_LOOSER_WHEN_LOWER = ("min_pass_rate", "false_alarm_rate", "catch_chance")
_LOOSER_WHEN_HIGHER = ("max_error_share", "catch_drop")


def loosened_keys(base: GatePolicy, change: GatePolicy, planned: int) -> Iterator[str]:
    """Describe each key that is more lenient in the change's `[gate]` than in the base's."""
    for key in (*_LOOSER_WHEN_LOWER, *_LOOSER_WHEN_HIGHER):
        before, now = getattr(base, key), getattr(change, key)
        sign = 1 if key in _LOOSER_WHEN_HIGHER else -1
        # A minimum of 0 is looser than none, since it lets through failures that have no baseline.
        if sign * (now or 0) > sign * (before or 0) or (before, now) == (None, 0):
            yield _from_to(key, before, now)
    budgets = [policy.confirmation_trials(planned) for policy in (base, change)]
    if change.confirm_budget is not None and budgets[1] < budgets[0]:
        yield _from_to("confirm_budget", base.confirm_budget, change.confirm_budget)
    if (base.errors, change.errors) == ("fail", "ungraded"):
        yield _from_to("errors", base.errors, change.errors)
    if base.base_setup and not change.base_setup:
        yield "base_setup is no longer set"
    for tag in sorted({*base.coverage, *change.coverage}):
        before, now = base.coverage.get(tag, 1), change.coverage.get(tag, 1)
        if now < before:
            yield _from_to(f"coverage.{tag}", before, now)
    for metric, limit in base.limits.items():
        if _allows_more(limit, change.limits.get(metric)):
            yield _from_to(f"limits.{metric}", limit, change.limits.get(metric))


def loosened_replay(base: ReplayPolicy, change: ReplayPolicy) -> Iterator[str]:
    """Each of these could make an edit look like no change."""
    if change.enabled:
        yield from (
            f"replay now ignores '{new}'" for new in change.ignore if new not in base.ignore
        )
        gone = (name for name in base.live_when if name not in change.live_when)
        yield from (f"{name} is no longer under live_when" for name in gone)
        if change.live_every > base.live_every:
            yield _from_to("live_every", base.live_every, change.live_every)


def gate_loosened(changes: Sequence[str]) -> str:
    return f"This change loosens the [gate] that judged it: {listed(changes, 10)}."


def _allows_more(before: str | float, now: str | float | None) -> bool:
    try:
        was, limit = Limit.parse(before), Limit.parse("" if now is None else now)
    except ValueError:
        return now is None
    return was._replace(size=limit.size) != limit or limit.size > was.size


def _from_to(key: str, before: object, now: object) -> str:
    before, now = ("unset" if value is None else value for value in (before, now))
    return f"{key} from {before} to {now}"
