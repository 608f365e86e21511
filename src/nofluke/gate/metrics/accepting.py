"""Which figures `accept` writes down."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from nofluke.gate.metrics.baseline import accepted_figures
from nofluke.gate.metrics.change import (
    clear_move,
    described,
    has_moved,
    is_reported,
    only,
    planned_figures,
)
from nofluke.gate.metrics.limits import alpha_of, crosses, is_past, limits_of
from nofluke.gate.metrics.tally import in_order
from nofluke.model.criteria import AcceptedCase
from nofluke.model.errors import UsageError
from nofluke.model.metrics import MetricChange, Moments
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.stats.means import shift


class AcceptedFigures(NamedTuple):
    """`moved` are the metrics that are new to the file, or differ from what it had."""

    by_case: dict[str, dict[str, Moments]]
    moved: dict[str, MetricChange]


def figures_to_accept(
    run: Summary, names: Collection[str], before: Mapping[str, AcceptedCase], reason: str | None
) -> AcceptedFigures:
    """Accepted figures stay until their metric moves, so that noise does not rewrite the file.

    A move past a limit needs a reason, and so does leaving out a metric that the file has.
    """
    chosen, gate = set(names), run.policies.gate
    planned, old = planned_figures(run), accepted_figures(run, before)
    found, crossed = AcceptedFigures({}, {}), []
    for metric in in_order({*planned, *old}):
        now, was = only(planned.get(metric, {}), chosen), only(old.get(metric, {}), chosen)
        moved, limit = shift(was, now), limits_of(gate).get(metric)
        is_red = metric in run.metrics and run.metrics[metric].crossed
        if is_red or (limit and metric != "seconds" and crosses(limit, moved, alpha_of(gate))):
            crossed.append(metric)
        if reason and (is_red or was.keys() - now.keys() or (limit and is_past(limit, moved))):
            taken, is_news = now, True
        elif clear_move(metric, moved) or not was or (reason and limit and _was_told(run, metric)):
            taken, is_news = was | now, True
        else:
            deeper = {n: m for n, m in now.items() if n not in was or m.trials >= 2 * was[n].trials}
            taken, is_news = was | deeper, False
        if is_news and is_reported(metric, now, was):
            found.moved[metric] = described(moved, was, now)
        for name, moments in taken.items() if is_reported(metric, taken) else ():
            found.by_case.setdefault(name, {})[metric] = moments
    if crossed and not reason:
        raise UsageError(
            f"this would accept a move past the limit on {listed(crossed)}",
            place=f"run {run.run_id}",
            fix="If the change is intended, say why with --reason.",
        )
    return found


def _was_told(run: Summary, metric: str) -> bool:
    """The run may have moved from a history that is better than the accepted figures."""
    return metric in run.metrics and has_moved(metric, run.metrics[metric])
