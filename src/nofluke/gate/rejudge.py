"""Keep what a stored run's baseline showed when the run is judged again without that baseline.

Otherwise `gate` would turn a regression green in a job with no history, or after `run --baseline`.
"""

from msgspec.structs import replace

from nofluke.gate.reasons import is_about_a_limit
from nofluke.gate.verdict import failures_first, verdict_of
from nofluke.model.criteria import AcceptedCases
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import Reason, Summary

_STILL_STANDS = (
    "The baseline that first judged this run is not in use here, and what it showed still "
    "stands. To judge it afresh, give --baseline a run."
)


def with_stored_findings(judged: Summary, stored: Summary, accepted: AcceptedCases) -> Summary:
    """Add the stored verdict's findings to the new one, unless the team has since accepted or
    quarantined their cases."""
    found = {reason.rule for reason in _findings(judged)}
    kept = [
        reason
        for reason in _findings(stored)
        if reason.rule not in found and _stands(reason, judged, stored, accepted)
    ]
    is_crossed = any(reason.rule == "limit" for reason in kept)
    metrics = judged.metrics | {
        metric: change
        for metric, change in stored.metrics.items()
        if (is_crossed if change.crossed else _has_no_baseline(judged.metrics.get(metric)))
    }
    if not kept or "regression" in found:
        return replace(judged, metrics=metrics)
    reasons, active = failures_first([*kept, *judged.reasons]), judged.active
    return replace(
        judged,
        verdict=verdict_of(reasons),
        reasons=tuple(reasons),
        metrics=metrics,
        baseline=stored.baseline,
        regressions=tuple(r for r in stored.regressions if r.case in active),
        unsettled=judged.unsettled or tuple(name for name in stored.unsettled if name in active),
        warnings=tuple(dict.fromkeys((_STILL_STANDS, *judged.warnings))),
    )


def _stands(reason: Reason, judged: Summary, stored: Summary, accepted: AcceptedCases) -> bool:
    """A limit stands with the case that moved most, and a reason that names none with most."""
    is_limit = reason.rule == "limit" or (is_about_a_limit(reason) and not stored.suite_fell)
    resets = {name: e.last_reset if is_limit else e.reset for name, e in accepted.items()}
    left = {name for name in judged.active if not _came_after(resets.get(name), stored)}
    if names := reason.cases[:1] if is_limit else reason.cases:
        return not left.isdisjoint(names)
    return 2 * len(left) > len(judged.active)


def _came_after(acceptance: str | None, run: Summary) -> bool:
    if acceptance is None or run.baseline is None:
        return False
    # A run judged with `--baseline` recorded no acceptances, so go by time instead. An acceptance
    # is a run's id, and ids sort by time.
    earliest = run.run_id if run.baseline.source == "run" else ""
    return acceptance not in run.baseline.acceptances and acceptance >= earliest


def _has_no_baseline(change: MetricChange | None) -> bool:
    return change is not None and change.baseline is None


def _findings(run: Summary) -> list[Reason]:
    """The reasons that rest on a baseline."""
    unsettled = {*run.unsettled}
    return [
        reason
        for reason in run.reasons
        if reason.rule in ("regression", "limit")
        or (reason.rule == "incomplete" and reason.cases and unsettled.issuperset(reason.cases))
        or (
            reason.rule == "no_baseline"
            and {*run.outside_changes, *run.fails_on_both} >= set(reason.cases)
        )
    ]
