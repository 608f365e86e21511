"""Which keys of `[gate]` a change makes more lenient."""

from collections.abc import Iterator

from nofluke.model.metrics import Limit
from nofluke.model.policy import GatePolicy

_LOOSER_WHEN_LOWER = ("min_pass_rate", "false_alarm_rate", "catch_chance")
_LOOSER_WHEN_HIGHER = ("max_error_share", "catch_drop")


def loosenings(old: GatePolicy, new: GatePolicy, planned: int) -> Iterator[str]:
    for key in (*_LOOSER_WHEN_LOWER, *_LOOSER_WHEN_HIGHER):
        before, now = getattr(old, key), getattr(new, key)
        sign = 1 if key in _LOOSER_WHEN_HIGHER else -1
        # A bar of 0 lets through the failures that have no baseline, which no bar does not.
        if sign * (now or 0) > sign * (before or 0) or (before, now) == (None, 0):
            yield _change(key, before, now)
    budgets = [policy.confirmation_trials(planned) for policy in (old, new)]
    if new.confirm_budget is not None and budgets[1] < budgets[0]:
        yield _change("confirm_budget", old.confirm_budget, new.confirm_budget)
    if (old.errors, new.errors) == ("fail", "ungraded"):
        yield _change("errors", old.errors, new.errors)
    if old.base_setup and not new.base_setup:
        yield "base_setup is no longer set"
    for tag in sorted({*old.coverage, *new.coverage}):
        if new.coverage.get(tag, 1) < old.coverage.get(tag, 1):
            yield _change(f"coverage.{tag}", old.coverage.get(tag, 1), new.coverage.get(tag, 1))
    for metric, limit in old.limits.items():
        if _allows_more(limit, new.limits.get(metric)):
            yield _change(f"limits.{metric}", limit, new.limits.get(metric))


def _allows_more(before: str | float, now: str | float | None) -> bool:
    try:
        old, new = Limit.parse(before), Limit.parse("" if now is None else now)
    except ValueError:
        return now is None
    return old._replace(size=new.size) != new or new.size > old.size


def _change(key: str, before: object, now: object) -> str:
    before, now = ("unset" if value is None else value for value in (before, now))
    return f"{key} from {before} to {now}"
