"""B's cost, time, scores and other metrics against A's."""

from collections.abc import Iterator, Mapping

from nofluke.gate.messages.metrics import amount
from nofluke.gate.metrics.change import change_between, has_moved, is_reported, planned_figures
from nofluke.gate.metrics.tally import in_order
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import Summary

_ADJECTIVES = {
    "cost_usd": ("more expensive", "cheaper"),
    "seconds": ("slower", "faster"),
}
_ACCURACY = {"better": "more accurate", "worse": "less accurate", "within_noise": "as accurate"}


def compare_metrics(a: Summary, b: Summary) -> dict[str, MetricChange]:
    before, after = planned_figures(a, b.active), planned_figures(b, a.active)
    sides = {m: (before.get(m, {}), after.get(m, {})) for m in in_order({*before, *after})}
    return {m: change_between(*both) for m, both in sides.items() if is_reported(m, *both)}


def metric_notes(a: Summary, b: Summary) -> Iterator[str]:
    old = [name for name, run in (("A", a), ("B", b)) if run.case_metrics is None]
    if old:
        yield (
            f"{' and '.join(old)} {'have' if old[1:] else 'has'} no metrics, being from an older "
            "nofluke, so cost, time and scores are not tested."
        )


def with_metrics(message: str, conclusion: str, metrics: Mapping[str, MetricChange]) -> str:
    """`message` is about the pass rate. Where a metric moved, it then ends on all of it."""
    moved = {metric: change for metric, change in metrics.items() if has_moved(metric, change)}
    if not moved:
        return message
    if "cost_usd" in moved:
        moved = {m: c for m, c in moved.items() if m not in ("input_tokens", "output_tokens")}
    parts = [_ACCURACY[conclusion], *(_phrase(metric, change) for metric, change in moved.items())]
    return f"{message.replace('B is', 'In pass rate, B is', 1)} In all, B is {', '.join(parts)}."


def _phrase(metric: str, change: MetricChange) -> str:
    before, now = change.baseline or 0.0, change.now or 0.0
    is_higher, share, where = change.conclusion == "higher", (now / before - 1) if before else 0, ""
    alone = [move.case for move in change.ran_away]
    if (now > before) != is_higher:
        share, where = change.typical or 0, " in the typical case"
        if alone or (share > 0) != is_higher:
            return f"far {change.conclusion} in {metric} on {', '.join(alone) or 'some cases'}"
    elif alone:
        where = f" (see {', '.join(alone)})"
    size = f"{abs(share):,.0%}" if abs(share) >= 0.01 else f"{abs(share):.2%}"
    if metric == "score" or before <= 0:
        size = amount(metric, abs(now - before))
    if metric in _ADJECTIVES:
        return f"{size} {_ADJECTIVES[metric][not is_higher]}{where}"
    return f"{size} {change.conclusion} in {metric}{where}"
