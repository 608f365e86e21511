"""Undo retry-until-pass: turn the attempts that a tool made at one result into honest trials."""

from collections.abc import Sequence
from typing import Any

from nofluke.importers.causes import Ending
from nofluke.importers.report import ListedCase, Report, safe_message
from nofluke.model.trial import Attempt, Outcome, Phase
from nofluke.retry.kinds import MISSING_KEY

MOST_ATTEMPTS = 10_000

# Classes of retry beside the transport faults.
AFTER_FAILURE, UNEXPLAINED = "failure", "unknown"

_RETRIED_AWAY = (
    "Failed attempts that the tool retried away count as failures ({n}). Rates come from first "
    "attempts, and the later ones are kept as extra trials."
)
_NO_CAUSE = (
    "The report does not say why some attempts were retried ({n}). "
    "None is taken for a transport fault, so the true rate may be higher."
)


def retry(fault: str, message: str | None = None) -> Attempt:
    return Attempt(fault, "retried_by_tool", safe_message(message) if message else None)


def add_attempts(
    report: Report,
    case: ListedCase,
    endings: Sequence[Ending],
    *,
    inner_retries: Sequence[Attempt] = (),
    **measures: Any,
) -> None:
    """Every ending but the last was retried, and is a trial unless it was a transport fault.

    Only the first is a planned trial. The rest were taken because it failed, so they are
    extra trials: in the rate they would lift it, since a case stops at its first pass.
    Where no attempt was ever graded they are all errors, so an outage puts no zeros in a baseline.
    `inner_retries` and `measures` belong to the last attempt.
    """
    *earlier, last = endings
    graded = any(ending.outcome in ("pass", "fail") for ending in endings)
    phase: Phase = "planned"
    faults: list[Attempt] = []
    for ending in earlier:
        if ending.fault:
            faults.append(retry(ending.fault, ending.message))
            continue
        attempts = (*faults, retry(AFTER_FAILURE if ending.outcome else UNEXPLAINED))
        outcome: Outcome = "fail" if graded else "error"
        report.add(case, outcome, phase=phase, message=ending.message, attempts=attempts)
        report.note(_RETRIED_AWAY, graded)
        report.note(_NO_CAUSE, ending.outcome is None)
        phase, faults = "confirmation", []
    faults += inner_retries
    if faults or last.fault:
        stops = last.fault == MISSING_KEY
        measures["attempts"] = (*faults, Attempt(last.fault, "stopped_run" if stops else None))
    report.add(case, last.outcome or "fail", phase=phase, message=last.message, **measures)


def worst(endings: Sequence[Ending]) -> Ending:
    """The one ending of an attempt that left several: a failure outranks an error."""
    return min(endings, key=lambda e: (e.outcome != "fail", e.outcome == "pass", bool(e.fault)))
