"""The classes, and how strong the evidence for each is. Pure functions of a tally."""

from msgspec.structs import asdict

from nofluke.audit.triage.tally import JobTally, Streak
from nofluke.model.words import counted

FLAKY, BROKEN, CLEAN = "FLAKY", "CONSISTENTLY-BROKEN", "CLEAN"
FAILED_ONCE = "FAILED-ONCE"
BROKEN_RATE = 0.70
BROKEN_LATEST_RUNS = 5
FEW_ATTEMPTS = 20


class Rated(JobTally, frozen=True, kw_only=True):
    classification: str
    failure_rate: float
    few_runs: bool
    evidence: str


def rate(tally: JobTally, threshold: float) -> Rated:
    """`tally` has at least one attempt that passed or failed."""
    attempts = tally.failures + tally.successes
    failure_rate = tally.failures / attempts
    classification = _classify(tally, failure_rate, threshold)
    return Rated(
        **asdict(tally),
        classification=classification,
        failure_rate=failure_rate,
        few_runs=attempts < FEW_ATTEMPTS,
        evidence=_evidence(tally, classification),
    )


def _classify(tally: JobTally, failure_rate: float, threshold: float) -> str:
    if failure_rate >= BROKEN_RATE and tally.rerun_recoveries == 0:
        runs = tally.failures if tally.runs is None else tally.runs
        return BROKEN if runs > 1 else FAILED_ONCE
    if (tally.latest_failed_runs or 0) >= BROKEN_LATEST_RUNS:
        return BROKEN
    if failure_rate < threshold or tally.failures == 0:
        return CLEAN
    return FLAKY


def _evidence(tally: JobTally, classification: str) -> str:
    if classification == CLEAN:
        return "Under the threshold." if tally.failures else "No failure."
    if classification == FAILED_ONCE:
        return "It has run only once, which cannot tell a broken job from a flaky one."
    if classification == BROKEN:
        latest = tally.latest_failed_runs or 0
        cause = "No failure recovered on re-run."
        if latest >= BROKEN_LATEST_RUNS:
            cause = f"Its latest {latest:,} runs all failed, with no recovery."
        return f"{cause} {_breakage(tally.streak)}" if tally.streak else cause
    if tally.recovered_failures >= tally.failures:
        return "Strongest evidence of flakiness: every failure recovered on re-run."
    if tally.rerun_recoveries:
        share = f"{tally.recovered_failures:,} of {counted(tally.failures, 'failure')}"
        return f"Good evidence of flakiness: {share} recovered on re-run."
    if tally.streak:
        return f"No recovery, and the failures form one unbroken streak. {_breakage(tally.streak)}"
    return "Weak evidence of flakiness: no failure recovered on re-run, so each may be real."


def _breakage(streak: Streak) -> str:
    failed = streak.first_failed[:7]
    if streak.last_passed is None:
        where = f"at or before {failed}"
    elif streak.last_passed == streak.first_failed:
        where = f"outside the repository ({failed} had passed before)"
    else:
        where = f"between {streak.last_passed[:7]} and {failed}"
    mended = f" It passed again at {streak.passed_again[:7]}." if streak.passed_again else ""
    return f"This looks like a breakage {where}, not like flakiness.{mended}"
