"""Keep what a stored run's baseline showed when the run is judged again without that baseline.

Otherwise `gate` would turn a regression green in a job with no history, or after `run --baseline`.
"""

from msgspec.structs import replace

from nofluke.gate.verdict import failures_first, verdict_of
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import Reason, Summary

_STILL_STANDS = (
    "The baseline that first judged this run is not in use here, and what it showed still "
    "stands. To judge it afresh, give --baseline a run."
)


def with_stored_findings(judged: Summary, stored: Summary) -> Summary:
    """Add the stored verdict's findings to the new one, unless the team has since accepted a drop
    or quarantined their cases."""
    if _accepted_since(stored, judged):
        return judged
    judged = _with_stored_limits(judged, stored)
    active, found = judged.active.keys(), {reason.rule for reason in _findings(judged)}
    kept = [r for r in _findings(stored) if r.rule not in found and active & r.cases]
    if not kept or "regression" in found:
        return judged
    reasons = failures_first([*kept, *judged.reasons])
    return replace(
        judged,
        verdict=verdict_of(reasons),
        reasons=tuple(reasons),
        baseline=stored.baseline,
        regressions=tuple(r for r in stored.regressions if r.case in active),
        unsettled=judged.unsettled or tuple(name for name in stored.unsettled if name in active),
        warnings=tuple(dict.fromkeys((_STILL_STANDS, *judged.warnings))),
    )


def _with_stored_limits(judged: Summary, stored: Summary) -> Summary:
    """Keep each crossed limit while the case that moved most, which is listed first, is active.
    Also keep the stored change of each metric that now has no baseline."""
    kept = [
        r for r in stored.reasons if r.rule == "limit" and judged.active.keys() >= {*r.cases[:1]}
    ]
    if any(reason.rule == "limit" for reason in judged.reasons):
        kept = []
    metrics = judged.metrics | {
        metric: change
        for metric, change in stored.metrics.items()
        if (kept if change.crossed else _has_no_baseline(judged.metrics.get(metric)))
    }
    if not kept:
        return replace(judged, metrics=metrics)
    warnings = (_STILL_STANDS, *judged.warnings)
    reasons = (*kept, *judged.reasons)
    return replace(judged, verdict="fail", reasons=reasons, metrics=metrics, warnings=warnings)


def _has_no_baseline(change: MetricChange | None) -> bool:
    return change is not None and change.baseline is None


def _accepted_since(stored: Summary, judged: Summary) -> bool:
    then, now = stored.baseline, judged.baseline
    if then is None or now is None:
        return False
    # A run judged with `--baseline` recorded no acceptances, so go by time instead. An acceptance
    # is a run's id, and ids sort by time.
    earliest = stored.run_id if then.source == "run" else ""
    return any(reset >= earliest for reset in {*now.acceptances} - {*then.acceptances})


def _findings(run: Summary) -> list[Reason]:
    """The reasons that rest on a baseline."""
    unsettled = {*run.unsettled}
    return [
        reason
        for reason in run.reasons
        if reason.rule == "regression"
        or (reason.rule == "incomplete" and reason.cases and unsettled.issuperset(reason.cases))
        or (
            reason.rule == "no_baseline"
            and {*run.outside_changes, *run.fails_on_both} >= set(reason.cases)
        )
    ]
