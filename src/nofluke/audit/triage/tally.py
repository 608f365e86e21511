"""Count what each job did over a history. A job that ran once is counted once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from nofluke.audit.triage.history import Job, Run
from nofluke.audit.triage.steps import failing_step

UNKNOWN_WORKFLOW = "(unknown workflow)"
_SKEW = timedelta(seconds=2)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_FAILURES_KEPT = 3
# For other events the head commit does not say what was tested: a pull request is merged into a
# base that moves, and `workflow_run` or `issue_comment` give the default branch's commit.
_EVENTS_THAT_TEST_THEIR_COMMIT = {None, "push", "schedule", "workflow_dispatch", "merge_group"}


class FailingStep(Struct, frozen=True):
    name: str
    phase: str
    failures: int


class FailedRun(Struct, frozen=True):
    run_id: int
    attempt: int | None = None


class Streak(Struct, frozen=True):
    """The commits around a job's only streak of failures."""

    last_passed: str | None
    first_failed: str
    passed_again: str | None


class JobTally(Struct, frozen=True, kw_only=True):
    """None stands for what a table of counts cannot tell.

    One recovery may follow several failures, so `recovered_failures` can be the larger. `runs` are
    those in which the job passed or failed, and `running` its executions that have not ended.
    """

    workflow: str
    name: str
    successes: int
    failures: int
    rerun_recoveries: int
    recovered_failures: int
    cancelled: int | None = None
    skipped: int | None = None
    neutral: int | None = None
    running: int | None = None
    runs: int | None = None
    latest_failed_runs: int | None = None
    rerun_minutes: float | None = None
    streak: Streak | None = None
    failing_steps: tuple[FailingStep, ...] = ()
    failed_runs: tuple[FailedRun, ...] = ()


class _Execution(NamedTuple):
    run: Run
    job: Job


def tally_jobs(runs: Sequence[Run]) -> list[JobTally]:
    ordered = sorted(runs, key=lambda run: (run.created or _LONG_AGO, run.id))
    workflows = workflow_names(ordered)
    by_job: dict[tuple[str, str], list[_Execution]] = defaultdict(list)
    running = Counter[tuple[str, str]]()
    for run in ordered:
        for job in _executed(run.jobs or ()):
            by_job[workflows[run.id], job.name].append(_Execution(run, job))
        running.update((workflows[run.id], job.name) for job in _running(run.jobs or ()))
    return [_tally(*key, by_job[key], running[key]) for key in dict.fromkeys([*by_job, *running])]


def workflow_names(runs: Sequence[Run]) -> dict[int, str]:
    """A workflow is its file: `run-name` can name each run anew, and two files can share a name."""
    names: dict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        if run.path:
            names[run.path][run.workflow or run.path] += 1
    usual = {path: _usual_name(path, counts) for path, counts in names.items()}
    uses = Counter(usual.values())
    labels = {
        path: name if uses[name] == 1 else f"{name} ({path.rpartition('/')[2]})"
        for path, name in usual.items()
    }
    return {
        run.id: labels[run.path] if run.path else run.workflow or UNKNOWN_WORKFLOW for run in runs
    }


def _usual_name(path: str, counts: Counter[str]) -> str:
    name, uses = counts.most_common(1)[0]
    return name if uses * 2 >= counts.total() else path


def _executed(jobs: Sequence[Job]) -> Iterator[Job]:
    """The finished jobs, without the copies that a partial re-run lists again."""
    earlier: dict[str, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.attempt):
        if job.conclusion and not any(_is_copy(job, other) for other in earlier[job.name]):
            earlier[job.name].append(job)
            yield job


def _running(jobs: Sequence[Job]) -> list[Job]:
    """Saved replies may show one job several times, before and after it ended."""
    ended = {job.id for job in jobs if job.conclusion and job.id is not None}
    waiting = (job for job in jobs if not job.conclusion and job.id not in ended)
    return list({(job.id, job.name, job.attempt): job for job in waiting}.values())


def _is_copy(job: Job, original: Job) -> bool:
    """Compares a job with its own earlier times, which no skew between clocks can upset."""
    if job.id is not None and job.id == original.id:
        return job.conclusion == original.conclusion
    if job.attempt == original.attempt or job.conclusion != original.conclusion:
        return False
    if job.completed and original.completed and job.completed <= original.completed:
        return True
    leeway = max(_SKEW, timedelta(minutes=original.minutes / 2))
    return bool(job.started and original.started and job.started <= original.started + leeway)


def _tally(workflow: str, name: str, executions: list[_Execution], running: int) -> JobTally:
    graded = [one for one in executions if one.job.passed or one.job.failed]
    failures = [one for one in graded if one.job.failed]
    recoveries, recovered = _recoveries(graded)
    conclusions = Counter(one.job.conclusion for one in executions)
    steps = Counter(filter(None, (failing_step(one.job.steps) for one in failures)))
    latest = dict.fromkeys(FailedRun(run.id, job.attempt) for run, job in reversed(failures))
    return JobTally(
        workflow=workflow,
        name=name,
        successes=len(graded) - len(failures),
        failures=len(failures),
        rerun_recoveries=recoveries,
        recovered_failures=len(recovered),
        cancelled=conclusions["cancelled"],
        skipped=conclusions["skipped"],
        neutral=len(executions) - len(graded) - conclusions["cancelled"] - conclusions["skipped"],
        running=running,
        runs=len({one.run.id for one in graded}),
        latest_failed_runs=_latest_failed_runs(graded, {one.run.id for one in recovered}),
        rerun_minutes=round(_rerun_minutes(executions), 1),
        streak=None if recoveries else _streak(graded),
        failing_steps=tuple(FailingStep(*step, count) for step, count in steps.most_common()),
        failed_runs=tuple(latest)[:_FAILURES_KEPT],
    )


def _recoveries(graded: list[_Execution]) -> tuple[int, list[_Execution]]:
    """How many attempts passed after a failure on the same code, and the failures before them."""
    by_code: dict[str | int, list[list[_Execution]]] = defaultdict(list)
    for _, group in groupby(graded, lambda one: (one.run.id, one.job.attempt)):
        attempt = list(group)
        run = attempt[0].run
        is_comparable = run.commit and run.event in _EVENTS_THAT_TEST_THEIR_COMMIT
        by_code[run.commit if run.commit and is_comparable else run.id].append(attempt)
    recoveries, recovered = 0, []
    for attempts in by_code.values():
        waiting: list[_Execution] = []
        for attempt in _in_order_of_time(attempts):
            # Jobs can share a name. A namesake's pass in the same attempt recovers nothing.
            if failed := [one for one in attempt if one.job.failed]:
                waiting += failed
            elif waiting:
                recoveries += 1
                recovered += waiting
                waiting = []
    return recoveries, recovered


def _in_order_of_time(attempts: list[list[_Execution]]) -> list[list[_Execution]]:
    """An old run can be re-run after a newer run of the same commit."""
    if attempts[0][0].run is attempts[-1][0].run or not all(a[0].job.started for a in attempts):
        return attempts
    return sorted(attempts, key=lambda attempt: attempt[0].job.started or _LONG_AGO)


def _latest_failed_runs(graded: list[_Execution], recovered_runs: set[int]) -> int:
    """How many of the latest runs in a row failed with no recovery."""
    count = 0
    for run_id, group in groupby(reversed(graded), lambda one: one.run.id):
        if run_id in recovered_runs or not any(one.job.failed for one in group):
            break
        count += 1
    return count


def _rerun_minutes(executions: list[_Execution]) -> float:
    """The time of every execution after a job's first in the same run."""
    first_attempts: dict[int, int] = {}
    ran = [one for one in executions if one.job.conclusion != "skipped"]
    for run, job in ran:
        first_attempts.setdefault(run.id, job.attempt)
    return sum((job.minutes for run, job in ran if job.attempt > first_attempts[run.id]), 0.0)


def _streak(graded: list[_Execution]) -> Streak | None:
    """Order means something only within a branch, and one failure is no streak."""
    branches = {one.run.branch for one in graded if one.job.failed}
    if len(branches) != 1:
        return None
    line = [one for one in graded if one.run.branch in branches]
    failed = [index for index, one in enumerate(line) if one.job.failed]
    first, last = failed[0], failed[-1]
    commit = line[first].run.commit
    if first == last or last - first + 1 != len(failed) or commit is None:
        return None
    return Streak(
        last_passed=line[first - 1].run.commit if first else None,
        first_failed=commit,
        passed_again=line[last + 1].run.commit if last + 1 < len(line) else None,
    )
