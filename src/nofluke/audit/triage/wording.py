"""What an audit says, as blocks of plain text. `render` escapes them for each medium."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from nofluke.audit.triage.audit import ALL_CLEAN, Audit
from nofluke.audit.triage.classify import BROKEN, CLEAN, FAILED_ONCE, FEW_ATTEMPTS, FLAKY, Rated
from nofluke.audit.triage.orders import Flagged
from nofluke.audit.triage.request import ALL_BRANCHES
from nofluke.audit.triage.scope import Resolved, Scope
from nofluke.audit.triage.steps import OTHER, SETUP, TESTS
from nofluke.audit.triage.tally import UNKNOWN_WORKFLOW, JobTally
from nofluke.model.words import counted, listed, percent, shortened

_PHASES = {SETUP: "set-up", TESTS: "tests", OTHER: "not clearly set-up or tests"}
_MOST_FLAGGED = 10
_MOST_RUNNING = 50
_HEADINGS = {
    FLAKY: "Flaky jobs",
    BROKEN: "Consistently broken jobs",
    FAILED_ONCE: "Jobs that failed in their only run",
}


class Block(NamedTuple):
    kind: Literal["heading", "text", "warning", "item", "commands"]
    text: str
    lines: Sequence[str] = ()


def scope_blocks(resolved: Resolved) -> Iterator[Block]:
    yield from _scope(resolved.scope, has_window=True)
    yield from _remarks(resolved.flagged, resolved.notes)


def audit_blocks(audit: Audit) -> Iterator[Block]:
    yield from _scope(audit.scope, has_window=audit.runs is not None)
    read = "a table of counts" if audit.runs is None else counted(audit.runs, "run")
    yield Block("item", f"Read: {read} from {audit.source}")
    for gap in audit.gaps:
        yield Block("warning", f"Incomplete: {gap}")
    yield from _remarks(audit.flagged, audit.notes)
    for classification, title in _HEADINGS.items():
        if jobs := audit.classed(classification):
            yield Block("heading", f"{title} ({len(jobs):,})")
            yield from map(_job, jobs)
    yield from _clean(audit) if audit.jobs else _nothing(audit)
    yield from _apart(audit)
    yield from _next_steps(audit)


def _scope(scope: Scope, *, has_window: bool) -> Iterator[Block]:
    yield Block("heading", "Scope")
    yield Block("item", f"Repository: {scope.repository or 'not named'}")
    if has_window:
        names = {None: "the default branch", ALL_BRANCHES: "all branches"}
        yield Block("item", f"Branch: {names.get(scope.branch, scope.branch)}")
        yield Block("item", f"Window: {counted(scope.window_days, 'day')}")
    yield Block("item", f"Threshold: {percent(scope.threshold)} of attempts failing")
    if scope.include:
        yield Block("item", f"Only jobs matching: {', '.join(scope.include)}")
    if scope.exclude:
        yield Block("item", f"Without jobs matching: {', '.join(scope.exclude)}")


def _remarks(flagged: Sequence[Flagged], notes: Sequence[str]) -> Iterator[Block]:
    for one in flagged[:_MOST_FLAGGED]:
        where = "the request" if one.source == "request" else f"a {one.source} name"
        yield Block(
            "warning",
            f"Flagged: text in {where} looks like an attempt to give orders (prompt injection), "
            f'and had no effect: "{shortened(one.text, 200)}"',
        )
    if len(flagged) > _MOST_FLAGGED:
        yield Block("warning", f"Flagged: {len(flagged) - _MOST_FLAGGED:,} more; see --json.")
    for note in notes:
        yield Block("text", f"Note: {note}")


def _label(workflow: str, name: str) -> str:
    return name if workflow == UNKNOWN_WORKFLOW else f"{workflow} / {name}"


def _job(job: Rated) -> Block:
    attempts = counted(job.failures + job.successes, "attempt")
    recoveries = counted(job.rerun_recoveries, "recovery", "recoveries")
    few = "; the rate rests on few runs" if job.few_runs else ""
    lines = [
        f"Failed {job.failures:,} of {attempts} ({percent(job.failure_rate)}), {recoveries}{few}.",
        job.evidence,
    ]
    if job.failing_steps:
        steps = [
            f'"{step.name}" ({_PHASES[step.phase]}, {counted(step.failures, "time")})'
            for step in job.failing_steps
        ]
        lines.append(f"Failing step: {listed(steps, 3)}.")
    in_setup = sum(step.failures for step in job.failing_steps if step.phase == SETUP)
    if job.classification == FLAKY and in_setup == job.failures and not job.streak:
        lines.append(
            "It failed only before its tests began: the one kind worth an automatic retry."
        )
    if job.rerun_minutes:
        lines.append(f"Runner time lost to re-runs: {job.rerun_minutes:,.1f} minutes.")
    if apart := _counted_apart(job):
        lines.append(f"Counted apart: {apart}.")
    return Block("item", f"{_label(job.workflow, job.name)}: {job.classification}", lines)


def _counted_apart(job: JobTally) -> str:
    counts = {"cancelled": job.cancelled, "skipped": job.skipped, "neutral": job.neutral}
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)


def _clean(audit: Audit) -> Iterator[Block]:
    clean = audit.classed(CLEAN)
    yield Block("heading", f"Clean jobs ({len(clean):,})")
    text = f"{len(clean):,} of {counted(len(audit.jobs), 'job')} stayed under the threshold."
    if audit.outcome == ALL_CLEAN:
        text = f"All clean: {text} No job shows signs of instability."
    elif audit.gaps:
        text += " That holds only for what could be read."
    if few := sum(job.few_runs for job in clean):
        text += f" For {few:,} of them the rate rests on few runs (under {FEW_ATTEMPTS} attempts)."
    yield Block("text", text)


def _nothing(audit: Audit) -> Iterator[Block]:
    yield Block("heading", "Nothing to classify")
    if audit.gaps:
        cause = "No job's result could be read"
    elif audit.runs == 0:
        cause = "There are no runs in this window on this branch"
    else:
        cause = "No job in scope passed or failed"
    fix = "" if audit.gaps else " Try a longer --window-days, --branch '*', or other patterns."
    yield Block("warning", f"{cause}, so nothing is known about any job.{fix}")


def _apart(audit: Audit) -> Iterator[Block]:
    if running := [job for job in (*audit.jobs, *audit.unrated) if job.running]:
        names = listed([_label(job.workflow, job.name) for job in running], _MOST_RUNNING)
        yield Block("text", f"Still running or waiting, and not yet counted: {names}.")
    if ended := [job for job in audit.unrated if _counted_apart(job) or not job.running]:
        names = listed([_label(job.workflow, job.name) for job in ended])
        yield Block("text", f"Not classified, since they never passed or failed: {names}.")
    often_cancelled = [
        f"{_label(job.workflow, job.name)} ({job.cancelled:,})"
        for job in (*audit.classed(CLEAN), *audit.unrated)
        if job.cancelled
        and job.cancelled >= audit.scope.threshold * (job.cancelled + job.successes + job.failures)
    ]
    if often_cancelled:
        yield Block(
            "text",
            f"Often cancelled: {listed(often_cancelled)}. GitHub also reports a job that overruns "
            "timeout-minutes as cancelled, and no rate counts that.",
        )
    if minutes := sum(job.rerun_minutes or 0 for job in audit.jobs):
        yield Block("text", f"Runner time lost to re-runs, over all jobs: {minutes:,.1f} minutes.")


def _next_steps(audit: Audit) -> Iterator[Block]:
    if len(audit.classed(CLEAN)) == len(audit.jobs):
        return
    yield Block("heading", "Next steps")
    yield Block(
        "text",
        "These are signs of instability, drawn from job results alone. "
        "Read the logs of a failure to find its cause.",
    )
    for step in audit.next_steps:
        yield Block("commands", _label(step.workflow, step.name), step.commands)
