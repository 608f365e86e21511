"""Classify each job from its counts, and gather the audit that every report shows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from nofluke.audit.triage.history import ActionsHistory, ActionsRun
from nofluke.audit.triage.injection import FlaggedText, find_order
from nofluke.audit.triage.scope import REPOSITORY, AuditScope, ResolvedScope
from nofluke.audit.triage.tally import JobTally, Streak, tally_jobs, workflow_names
from nofluke.model.words import counted, listed

FINDINGS, ALL_CLEAN, INCOMPLETE, NO_DATA = "findings", "all_clean", "incomplete", "no_data"

FLAKY, BROKEN, CLEAN = "FLAKY", "CONSISTENTLY-BROKEN", "CLEAN"
FAILED_ONCE = "FAILED-ONCE"
_ORDER = (FLAKY, BROKEN, FAILED_ONCE, CLEAN)
BROKEN_RATE = 0.70
BROKEN_LATEST_RUNS = 5
FEW_ATTEMPTS = 20


class RatedJob(JobTally, frozen=True, kw_only=True):
    classification: str
    failure_rate: float
    few_runs: bool
    evidence: str


class NextStep(Struct, frozen=True):
    workflow: str
    name: str
    commands: list[str]


class Audit(Struct, frozen=True):
    """What `--json` prints. `unrated` jobs never passed or failed, so they have no class."""

    scope: AuditScope
    source: str
    outcome: str
    runs: int | None
    gaps: list[str]
    notes: list[str]
    flagged: list[FlaggedText]
    jobs: list[RatedJob]
    unrated: list[JobTally]
    next_steps: list[NextStep]

    def classed(self, classification: str) -> list[RatedJob]:
        return [job for job in self.jobs if job.classification == classification]

    @property
    def is_trusted(self) -> bool:
        return bool(self.jobs) and not self.gaps


def make_audit(
    resolved: ResolvedScope,
    found: ActionsHistory | list[JobTally],
    source: str,
    host: str | None = None,
) -> Audit:
    """Audit a history or a table of counts. `host` names an Enterprise server, for `gh`."""
    scope = resolved.scope
    history = found if isinstance(found, ActionsHistory) else ActionsHistory([], [])
    tallies = tally_jobs(found.runs) if isinstance(found, ActionsHistory) else found
    covered = [tally for tally in tallies if scope.covers(tally.workflow, tally.name)]
    jobs = [_rate(tally, scope.threshold) for tally in covered if tally.successes + tally.failures]
    jobs.sort(key=_worst_first)
    suspects = [job for job in jobs if job.classification != CLEAN]
    notes = [*resolved.notes, *history.notes, *_notes_on_runs(history.runs)]
    if left_out := len(tallies) - len(covered):
        notes.append(f"The include and exclude patterns left out {counted(left_out, 'job')}.")
    return Audit(
        scope=scope,
        source=source,
        outcome=FINDINGS if suspects else _without_suspects(jobs, history),
        runs=len(history.runs) if isinstance(found, ActionsHistory) else None,
        gaps=history.gaps,
        notes=notes,
        flagged=[*resolved.flagged, *_flagged_names(tallies, history.runs)],
        jobs=jobs,
        unrated=[tally for tally in covered if not tally.successes + tally.failures],
        next_steps=[
            NextStep(job.workflow, job.name, commands)
            for job in suspects
            if (commands := _commands(job, scope.repository, host))
        ],
    )


def _worst_first(job: RatedJob) -> tuple[int, float, int, str, str]:
    position = _ORDER.index(job.classification)
    return position, -job.failure_rate, -job.failures, job.workflow, job.name


def _without_suspects(jobs: Sequence[RatedJob], history: ActionsHistory) -> str:
    if history.gaps:
        return INCOMPLETE
    if not jobs:
        return NO_DATA
    return FINDINGS if any(run.failed_to_start for run in history.runs) else ALL_CLEAN


def _notes_on_runs(runs: Sequence[ActionsRun]) -> Iterator[str]:
    if unfinished := sum(run.unfinished for run in runs):
        yield f"{counted(unfinished, 'run')} had not ended; only finished jobs are counted."
    names = workflow_names(runs)
    if jobless := Counter(names[run.id] for run in runs if run.failed_to_start):
        yield (
            f"{counted(jobless.total(), 'run')} failed before any job started, as with an invalid "
            f"workflow file, and no job's rate shows that: {listed(sorted(jobless))}."
        )


def _flagged_names(tallies: Sequence[JobTally], runs: Sequence[ActionsRun]) -> list[FlaggedText]:
    names = [FlaggedText("workflow", run.workflow) for run in runs if run.workflow]
    for tally in tallies:
        names += [FlaggedText("workflow", tally.workflow), FlaggedText("job", tally.name)]
        names += [FlaggedText("step", step.name) for step in tally.failing_steps]
    return [name for name in dict.fromkeys(names) if find_order(name.text) is not None]


def _commands(job: RatedJob, repository: str | None, host: str | None) -> list[str]:
    """`gh` commands to look into a job. People paste them, so they hold no unchecked text."""
    target = ""
    if repository and re.fullmatch(REPOSITORY, repository):
        target = f" --repo {host}/{repository}" if host else f" --repo {repository}"
    if not job.failed_runs:
        return [f"gh run list{target} --status failure"] if target else []
    latest = job.failed_runs[0]
    attempt = f" --attempt {latest.attempt}" if latest.attempt else ""
    return [
        f"gh run view {latest.run_id}{target}{attempt} --log-failed",
        f"gh run download {latest.run_id}{target}",
    ]


def _rate(tally: JobTally, threshold: float) -> RatedJob:
    """Classify a job that passed or failed at least once."""
    attempts = tally.failures + tally.successes
    failure_rate = tally.failures / attempts
    classification = _classify(tally, failure_rate, threshold)
    return RatedJob(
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
