"""Turn a history or a table of counts into the audit that every report shows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from nofluke.audit.triage.classify import BROKEN, CLEAN, FAILED_ONCE, FLAKY, Rated, rate
from nofluke.audit.triage.history import History, Run
from nofluke.audit.triage.orders import Flagged, find_order
from nofluke.audit.triage.request import REPOSITORY
from nofluke.audit.triage.scope import Resolved, Scope
from nofluke.audit.triage.tally import JobTally, tally_jobs, workflow_names
from nofluke.model.words import counted, listed

FINDINGS, ALL_CLEAN, INCOMPLETE, NO_DATA = "findings", "all_clean", "incomplete", "no_data"
_ORDER = (FLAKY, BROKEN, FAILED_ONCE, CLEAN)


class NextStep(Struct, frozen=True):
    workflow: str
    name: str
    commands: list[str]


class Audit(Struct, frozen=True):
    """What `--json` prints. `unrated` jobs never passed or failed, so they have no class."""

    scope: Scope
    source: str
    outcome: str
    runs: int | None
    gaps: list[str]
    notes: list[str]
    flagged: list[Flagged]
    jobs: list[Rated]
    unrated: list[JobTally]
    next_steps: list[NextStep]

    def classed(self, classification: str) -> list[Rated]:
        return [job for job in self.jobs if job.classification == classification]

    @property
    def is_trusted(self) -> bool:
        return bool(self.jobs) and not self.gaps


def make_audit(
    resolved: Resolved, found: History | list[JobTally], source: str, host: str | None = None
) -> Audit:
    """`host` is that of an Enterprise server, for the `gh` commands."""
    scope = resolved.scope
    history = found if isinstance(found, History) else History([], [])
    tallies = tally_jobs(found.runs) if isinstance(found, History) else found
    covered = [tally for tally in tallies if scope.covers(tally.workflow, tally.name)]
    jobs = [rate(tally, scope.threshold) for tally in covered if tally.successes + tally.failures]
    jobs.sort(key=_worst_first)
    suspects = [job for job in jobs if job.classification != CLEAN]
    notes = [*resolved.notes, *history.notes, *_notes_on_runs(history.runs)]
    if left_out := len(tallies) - len(covered):
        notes.append(f"The include and exclude patterns left out {counted(left_out, 'job')}.")
    return Audit(
        scope=scope,
        source=source,
        outcome=FINDINGS if suspects else _without_suspects(jobs, history),
        runs=len(history.runs) if isinstance(found, History) else None,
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


def _worst_first(job: Rated) -> tuple[int, float, int, str, str]:
    position = _ORDER.index(job.classification)
    return position, -job.failure_rate, -job.failures, job.workflow, job.name


def _without_suspects(jobs: Sequence[Rated], history: History) -> str:
    if history.gaps:
        return INCOMPLETE
    if not jobs:
        return NO_DATA
    return FINDINGS if any(run.failed_to_start for run in history.runs) else ALL_CLEAN


def _notes_on_runs(runs: Sequence[Run]) -> Iterator[str]:
    if unfinished := sum(run.unfinished for run in runs):
        yield f"{counted(unfinished, 'run')} had not ended; only finished jobs are counted."
    names = workflow_names(runs)
    if jobless := Counter(names[run.id] for run in runs if run.failed_to_start):
        yield (
            f"{counted(jobless.total(), 'run')} failed before any job started, as with an invalid "
            f"workflow file, and no job's rate shows that: {listed(sorted(jobless))}."
        )


def _flagged_names(tallies: Sequence[JobTally], runs: Sequence[Run]) -> list[Flagged]:
    names = [Flagged("workflow", run.workflow) for run in runs if run.workflow]
    for tally in tallies:
        names += [Flagged("workflow", tally.workflow), Flagged("job", tally.name)]
        names += [Flagged("step", step.name) for step in tally.failing_steps]
    return [name for name in dict.fromkeys(names) if find_order(name.text) is not None]


def _commands(job: Rated, repository: str | None, host: str | None) -> list[str]:
    """People paste these into a shell, so they hold numbers and a checked name, and no more."""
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
