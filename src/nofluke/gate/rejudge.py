"""Judging a stored run again does not lose a regression for want of the baseline that showed it,
as in a job with no history, or after `run --baseline`."""

from msgspec.structs import replace

from nofluke.gate.causes import StoredFindingsStand
from nofluke.gate.messages import warning_for
from nofluke.gate.verdict import verdict_of
from nofluke.model.summary import FAILING_RULES, Reason, Summary


def with_stored_findings(judged: Summary, stored: Summary) -> Summary:
    """They stand until the team accepts a drop, or quarantines their cases."""
    if _accepted_since(stored, judged):
        return judged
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
        warnings=(warning_for(StoredFindingsStand()), *judged.warnings),
    )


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
    ]
