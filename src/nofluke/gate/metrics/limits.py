"""When a move crosses a limit."""

from nofluke.model.metrics import Limit
from nofluke.model.policy import GatePolicy
from nofluke.stats.means import Shift

# The two versions run in different processes, so a smaller gap in time could be nofluke's doing.
_OUR_OWN_SECONDS = 0.005
_ROUNDING = 1e-5
_STANDARD_ERRORS_TO_CLEAR = 0.8


def limits_of(gate: GatePolicy) -> dict[str, Limit]:
    limits = {metric: Limit.parse(written) for metric, written in gate.limits.items()}
    if "seconds" in limits:
        limits["seconds"] = limits["seconds"]._replace(always_allowed=_OUR_OWN_SECONDS)
    return limits


def alpha_of(gate: GatePolicy) -> float:
    """One limit's share of the false-alarm rate."""
    return gate.false_alarm_rate / max(1, len(gate.limits))


def is_past(limit: Limit, moved: Shift | None, *, errors: float = 0.0, share: float = 1.0) -> bool:
    """Whether the estimated move, plus so many standard `errors`, exceeds a `share` of the
    limit."""
    if moved is None:
        return False
    worse = moved.difference if limit.direction == "higher" else -moved.difference
    worse += errors * moved.means.error if moved.means else 0
    allowed = limit.size * (abs(moved.before) if limit.relative else 1)
    return worse > share * max(allowed, limit.always_allowed) * (1 + _ROUNDING)


def crosses(limit: Limit, moved: Shift | None, alpha: float) -> bool:
    """Whether the move is more than chance explains, and its estimate is past the limit."""
    return moved is not None and is_past(limit, moved) and moved.chance(limit.direction) <= alpha


def is_cleared(limit: Limit, moved: Shift | None) -> bool:
    """Whether a limit that was crossed is met again. Landing just inside it is not enough."""
    if moved is None:
        return False
    if not limit.size:
        return not crosses(limit, moved, 0.2)
    return not (
        is_past(limit, moved, errors=_STANDARD_ERRORS_TO_CLEAR) and is_past(limit, moved, share=0.5)
    )
