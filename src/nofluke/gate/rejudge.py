"""Judging a stored run again does not lose a regression for want of the baseline that showed it,
as in a job with no history, or after `run --baseline`."""

from msgspec.structs import replace

from nofluke.gate.causes import StoredFindingsStand
from nofluke.gate.messages import warning_for
from nofluke.gate.verdict import verdict_of
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import FAILING_RULES, Reason, Summary


def with_stored_findings(judged: Summary, stored: Summary) -> Summary:
    """They stand until the team accepts a drop, or quarantines their cases."""
    if _accepted_since(stored, judged):
        return judged
    judged = _with_stored_limits(judged, stored)
    active, found = judged.active.keys(), {reason.rule for reason in _findings(judged)}
    kept = [r for r in _findings(stored) if r.rule not in found and active & r.cases]
    if not kept or "regression" in found:
        return judged
    reasons = sorted([*kept, *judged.reasons], key=lambda reason: reason.rule not in FAILING_RULES)
    return replace(
        judged,
        verdict=verdict_of(reasons),
        reasons=tuple(reasons),
        baseline=stored.baseline,
        regressions=tuple(r for r in stored.regressions if r.case in active),
        unsettled=judged.unsettled or tuple(name for name in stored.unsettled if name in active),
        warnings=tuple(dict.fromkeys((warning_for(StoredFindingsStand()), *judged.warnings))),
    )


def _with_stored_limits(judged: Summary, stored: Summary) -> Summary:
    """Also keeps the changes that have no baseline now. A limit's first case moved most."""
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
    warnings = (warning_for(StoredFindingsStand()), *judged.warnings)
    reasons = (*kept, *judged.reasons)
    return replace(judged, verdict="fail", reasons=reasons, metrics=metrics, warnings=warnings)


def _has_no_baseline(change: MetricChange | None) -> bool:
    return change is not None and change.baseline is None


def _accepted_since(stored: Summary, judged: Summary) -> bool:
    then, now = stored.baseline, judged.baseline
    if then is None or now is None:
        return False
    # `--baseline` records no acceptances. Each is a run's id, which starts with its time.
    earliest = stored.run_id if then.source == "run" else ""
    return any(reset >= earliest for reset in {*now.acceptances} - {*then.acceptances})


def _findings(run: Summary) -> list[Reason]:
    unsettled = {*run.unsettled}
    return [
        reason
        for reason in run.reasons
        if reason.rule == "regression"
        or (reason.rule == "incomplete" and reason.cases and unsettled.issuperset(reason.cases))
        or (reason.rule == "no_baseline" and {*run.outside_changes}.issuperset(reason.cases))
    ]
