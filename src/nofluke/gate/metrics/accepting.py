"""Which figures `accept` writes down."""

from collections.abc import Collection, Mapping

from nofluke.gate.metrics.baseline import accepted_figures
from nofluke.gate.metrics.change import clear_move, is_reported, only, planned_figures
from nofluke.gate.metrics.limits import alpha_of, crosses, limits_of
from nofluke.model.criteria import AcceptedCase
from nofluke.model.errors import UsageError
from nofluke.model.metrics import Moments
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.stats.means import shift


def figures_to_accept(
    run: Summary, names: Collection[str], before: Mapping[str, AcceptedCase], reason: str | None
) -> dict[str, dict[str, Moments]]:
    """By case. Without a reason, accepted figures stay until their metric clearly moves, so that
    noise does not rewrite the file, and a crossed limit is refused."""
    chosen, old, gate = set(names), accepted_figures(run, before), run.policies.gate
    limits, crossed = limits_of(gate), [m for m, change in run.metrics.items() if change.crossed]
    by_case: dict[str, dict[str, Moments]] = {}
    planned = planned_figures(run)
    for metric in dict.fromkeys((*planned, *old)):
        now, was = only(planned.get(metric, {}), chosen), only(old.get(metric, {}), chosen)
        moved = shift(was, now)
        if (
            metric != "seconds"
            and metric in limits
            and crosses(limits[metric], moved, alpha_of(gate))
        ):
            crossed.append(metric)
        if reason:
            taken = now
        else:
            is_deeper = sum(now[n].trials - 2 * was[n].trials for n in now.keys() & was.keys()) >= 0
            taken = was | now if is_deeper or clear_move(metric, moved) else now | was
        for name, moments in taken.items() if is_reported(metric, taken) else ():
            by_case.setdefault(name, {})[metric] = moments
    if crossed and not reason:
        raise UsageError(
            f"this would accept a move past the limit on {listed([*dict.fromkeys(crossed)])}",
            place=f"run {run.run_id}",
            fix="If the change is intended, say why with --reason.",
        )
    return by_case
