"""Word an audit as blocks of plain text, and show them in a terminal or as Markdown.

The names of workflows, jobs and steps are untrusted, so each block is escaped when it is shown.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from nofluke.audit.triage.audit import (
    ALL_CLEAN,
    BROKEN,
    CLEAN,
    FAILED_ONCE,
    FEW_ATTEMPTS,
    FLAKY,
    Audit,
    NextStep,
    RatedJob,
)
from nofluke.audit.triage.injection import FlaggedText
from nofluke.audit.triage.scope import ALL_BRANCHES, AuditScope, ResolvedScope
from nofluke.audit.triage.tally import OTHER, SETUP, TESTS, UNKNOWN_WORKFLOW, JobTally
from nofluke.formats.escape import markdown, plain
from nofluke.model.words import counted, listed, percent, shortened

_PHASES = {SETUP: "set-up", TESTS: "tests", OTHER: "not clearly set-up or tests"}
_MOST_FLAGGED = 10
_MOST_RUNNING = 50
_HEADINGS = {
    FLAKY: "Flaky jobs",
    BROKEN: "Consistently broken jobs",
    FAILED_ONCE: "Jobs that failed in their only run",
}

_STYLES = {"heading": "bold underline", "warning": "yellow"}


class AuditBlock(NamedTuple):
    kind: Literal["heading", "text", "warning", "item", "commands"]
    text: str
    lines: Sequence[str] = ()


def scope_blocks(resolved: ResolvedScope) -> Iterator[AuditBlock]:
    yield from _scope(resolved.scope, has_window=True)
    yield from _remarks(resolved.flagged, resolved.notes)


def audit_blocks(audit: Audit) -> Iterator[AuditBlock]:
    yield from _scope(audit.scope, has_window=audit.runs is not None)
    read = "a table of counts" if audit.runs is None else counted(audit.runs, "run")
    yield AuditBlock("item", f"Read: {read} from {audit.source}")
    for gap in audit.gaps:
        yield AuditBlock("warning", f"Incomplete: {gap}")
    yield from _remarks(audit.flagged, audit.notes)
    for classification, title in _HEADINGS.items():
        if jobs := audit.classed(classification):
            yield AuditBlock("heading", f"{title} ({len(jobs):,})")
            yield from map(_job, jobs)
    yield from _clean(audit) if audit.jobs else _nothing(audit)
    yield from _apart(audit)
    yield from _next_steps(audit)


def print_blocks(blocks: Iterable[AuditBlock]) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for index, block in enumerate(blocks):
        if index and block.kind == "heading":
            console.print()
        indent = "" if block.kind == "heading" else "  "
        style = _STYLES.get(block.kind, "bold" if block.lines else "")
        console.print(Text.assemble(indent, (plain(block.text), style)))
        for line in block.lines:
            console.print(Text(f"    {plain(line)}"))


def as_markdown(blocks: Iterable[AuditBlock]) -> str:
    page, previous = "# Flaky job triage\n", ""
    for block in blocks:
        page += "" if block.kind == previous == "item" else "\n"
        page += _markdown_of(block) + "\n"
        previous = block.kind
    return page


def _markdown_of(block: AuditBlock) -> str:
    text = markdown(block.text).strip()
    match block.kind:
        case "heading":
            return f"## {text}"
        case "warning":
            return f"> {text}"
        case "commands":
            return "\n".join([f"**{text}**", "", "```sh", *block.lines, "```"])
        case "item" if block.lines:
            return "\n".join([f"- **{text}**", *(f"  - {markdown(line)}" for line in block.lines)])
        case "item":
            return f"- {text}"
        case _:
            return text


def _scope(scope: AuditScope, *, has_window: bool) -> Iterator[AuditBlock]:
    yield AuditBlock("heading", "Scope")
    yield AuditBlock("item", f"Repository: {scope.repository or 'not named'}")
    if has_window:
        names = {None: "the default branch", ALL_BRANCHES: "all branches"}
        yield AuditBlock("item", f"Branch: {names.get(scope.branch, scope.branch)}")
        yield AuditBlock("item", f"Window: {counted(scope.window_days, 'day')}")
    yield AuditBlock("item", f"Threshold: {percent(scope.threshold)} of attempts failing")
    if scope.include:
        yield AuditBlock("item", f"Only jobs matching: {', '.join(scope.include)}")
    if scope.exclude:
        yield AuditBlock("item", f"Without jobs matching: {', '.join(scope.exclude)}")


def _remarks(flagged: Sequence[FlaggedText], notes: Sequence[str]) -> Iterator[AuditBlock]:
    for one in flagged[:_MOST_FLAGGED]:
        where = "the request" if one.source == "request" else f"a {one.source} name"
        yield AuditBlock(
            "warning",
            f"Flagged: text in {where} looks like an attempt to give orders (prompt injection), "
            f'and had no effect: "{shortened(one.text, 200)}"',
        )
    if len(flagged) > _MOST_FLAGGED:
        yield AuditBlock("warning", f"Flagged: {len(flagged) - _MOST_FLAGGED:,} more; see --json.")
    for note in notes:
        yield AuditBlock("text", f"Note: {note}")


def _label(job: JobTally | NextStep) -> str:
    return job.name if job.workflow == UNKNOWN_WORKFLOW else f"{job.workflow} / {job.name}"


def _job(job: RatedJob) -> AuditBlock:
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
    return AuditBlock("item", f"{_label(job)}: {job.classification}", lines)


def _counted_apart(job: JobTally) -> str:
    counts = {"cancelled": job.cancelled, "skipped": job.skipped, "neutral": job.neutral}
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)


def _clean(audit: Audit) -> Iterator[AuditBlock]:
    clean = audit.classed(CLEAN)
    yield AuditBlock("heading", f"Clean jobs ({len(clean):,})")
    text = f"{len(clean):,} of {counted(len(audit.jobs), 'job')} stayed under the threshold."
    if audit.outcome == ALL_CLEAN:
        text = f"All clean: {text} No job shows signs of instability."
    elif audit.gaps:
        text += " That holds only for what could be read."
    if few := sum(job.few_runs for job in clean):
        text += f" For {few:,} of them the rate rests on few runs (under {FEW_ATTEMPTS} attempts)."
    yield AuditBlock("text", text)


def _nothing(audit: Audit) -> Iterator[AuditBlock]:
    yield AuditBlock("heading", "Nothing to classify")
    if audit.gaps:
        cause = "No job's result could be read"
    elif audit.runs == 0:
        cause = "There are no runs in this window on this branch"
    else:
        cause = "No job in scope passed or failed"
    fix = "" if audit.gaps else " Try a longer --window-days, --branch '*', or other patterns."
    yield AuditBlock("warning", f"{cause}, so nothing is known about any job.{fix}")


def _apart(audit: Audit) -> Iterator[AuditBlock]:
    if running := [job for job in (*audit.jobs, *audit.unrated) if job.running]:
        names = listed([_label(job) for job in running], _MOST_RUNNING)
        yield AuditBlock("text", f"Still running or waiting, and not yet counted: {names}.")
    if ended := [job for job in audit.unrated if _counted_apart(job) or not job.running]:
        names = listed([_label(job) for job in ended])
        yield AuditBlock("text", f"Not classified, since they never passed or failed: {names}.")
    often_cancelled = [
        f"{_label(job)} ({job.cancelled:,})"
        for job in (*audit.classed(CLEAN), *audit.unrated)
        if job.cancelled
        and job.cancelled >= audit.scope.threshold * (job.cancelled + job.successes + job.failures)
    ]
    if often_cancelled:
        yield AuditBlock(
            "text",
            f"Often cancelled: {listed(often_cancelled)}. GitHub also reports a job that overruns "
            "timeout-minutes as cancelled, and no rate counts that.",
        )
    if minutes := sum(job.rerun_minutes or 0 for job in audit.jobs):
        yield AuditBlock(
            "text", f"Runner time lost to re-runs, over all jobs: {minutes:,.1f} minutes."
        )


def _next_steps(audit: Audit) -> Iterator[AuditBlock]:
    if len(audit.classed(CLEAN)) == len(audit.jobs):
        return
    yield AuditBlock("heading", "Next steps")
    yield AuditBlock(
        "text",
        "These are signs of instability, drawn from job results alone. "
        "Read the logs of a failure to find its cause.",
    )
    for step in audit.next_steps:
        yield AuditBlock("commands", _label(step), step.commands)
