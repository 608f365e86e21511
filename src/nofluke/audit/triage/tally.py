"""Count what each job did over a history, and tell in which phase it failed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from nofluke.audit.triage.history import FAILED, ActionsJob, ActionsRun, JobStep

UNKNOWN_WORKFLOW = "(unknown workflow)"
_SKEW = timedelta(seconds=2)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_FAILURES_KEPT = 3
# For other events the head commit does not say what was tested: a pull request is merged into a
# base that moves, and `workflow_run` or `issue_comment` give the default branch's commit.
_EVENTS_THAT_TEST_THEIR_COMMIT = {None, "push", "schedule", "workflow_dispatch", "merge_group"}

SETUP, TESTS, OTHER = "setup", "tests", "other"

_TEST_WORDS = (
    r"(?:\b|_)(?:(?:unit|py|vi|c|next)?test(?:s|ing)?|evals?|evaluat\w+|specs?|rspec|jest|e2e"
    r"|tox|nox|cypress|playwright|promptfoo|nofluke|benchmarks?|smoke)(?:\b|_)"
)
_TESTS = re.compile(_TEST_WORDS, re.IGNORECASE)
_GOES_ON_TO_TEST = re.compile(
    r"(?:\band\b|\bthen\b|&|,|;|\+) *(?:run\b|\w* ?(?:py)?test|eval)", re.I
)
_SETUP = re.compile(
    r"(?:run )?(?:set[ -]?up|install|check ?out|clone|restore|cache|download|fetch|pull|log ?in"
    r"|authenticate|initiali[sz]e|configure|prepare|provision|bootstrap|wait for)\b"
    r"|(?:run )?[\w.-]+/(?:checkout|cache|download-artifact|[\w.-]*(?:setup|login|install))"
    r"|(?:run )?(?:sudo |python3? -m |npx )?(?:[\w-]+ (?:pip )?(?:install|ci|sync)|apt(?:-get)? "
    r"|docker (?:pull|login)|nofluke (?:exec --setup|history pull))",
    re.IGNORECASE,
)
_AFTERWARDS = re.compile(r"(?:run actions/)?(?:post|upload|publish|show|stop|complete)\b", re.I)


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
    """One job's counts. A field is None if a table of counts cannot give it.

    One recovery may follow several failures, so `recovered_failures` can exceed `rerun_recoveries`.
    `runs` counts the runs in which the job passed or failed, and `running` its unfinished
    executions.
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


class _JobExecution(NamedTuple):
    run: ActionsRun
    job: ActionsJob


def tally_jobs(runs: Sequence[ActionsRun]) -> list[JobTally]:
    ordered = sorted(runs, key=lambda run: (run.created or _LONG_AGO, run.id))
    workflows = workflow_names(ordered)
    by_job: dict[tuple[str, str], list[_JobExecution]] = defaultdict(list)
    running = Counter[tuple[str, str]]()
    for run in ordered:
        for job in _executed(run.jobs or ()):
            by_job[workflows[run.id], job.name].append(_JobExecution(run, job))
        running.update((workflows[run.id], job.name) for job in _running(run.jobs or ()))
    return [_tally(*key, by_job[key], running[key]) for key in dict.fromkeys([*by_job, *running])]


def workflow_names(runs: Sequence[ActionsRun]) -> dict[int, str]:
    """A name for each run's workflow, by run id.

    A workflow is identified by its file, since `run-name` can rename every run and two files can
    share a name.
    """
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


def _executed(jobs: Sequence[ActionsJob]) -> Iterator[ActionsJob]:
    """The finished jobs, without the copies that a partial re-run lists again."""
    earlier: dict[str, list[ActionsJob]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.attempt):
        if job.conclusion and not any(_is_copy(job, other) for other in earlier[job.name]):
            earlier[job.name].append(job)
            yield job


def _running(jobs: Sequence[ActionsJob]) -> list[ActionsJob]:
    """The unfinished jobs. Saved replies may show one job both before and after it ended."""
    ended = {job.id for job in jobs if job.conclusion and job.id is not None}
    waiting = (job for job in jobs if not job.conclusion and job.id not in ended)
    return list({(job.id, job.name, job.attempt): job for job in waiting}.values())


def _is_copy(job: ActionsJob, original: ActionsJob) -> bool:
    """Whether a later attempt only lists this job again, without having run it.

    It compares the job's times with its own earlier ones, so a skew between clocks does not matter.
    """
    if job.id is not None and job.id == original.id:
        return job.conclusion == original.conclusion
    if job.attempt == original.attempt or job.conclusion != original.conclusion:
        return False
    if job.completed and original.completed and job.completed <= original.completed:
        return True
    leeway = max(_SKEW, timedelta(minutes=original.minutes / 2))
    return bool(job.started and original.started and job.started <= original.started + leeway)


def _tally(workflow: str, name: str, executions: list[_JobExecution], running: int) -> JobTally:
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


def _recoveries(graded: list[_JobExecution]) -> tuple[int, list[_JobExecution]]:
    """Count the passes that followed a failure on the same code, and list those failures."""
    by_code: dict[str | int, list[list[_JobExecution]]] = defaultdict(list)
    for _, group in groupby(graded, lambda one: (one.run.id, one.job.attempt)):
        attempt = list(group)
        run = attempt[0].run
        tested = run.commit if run.event in _EVENTS_THAT_TEST_THEIR_COMMIT else None
        by_code[tested or run.id].append(attempt)
    recoveries, recovered = 0, []
    for attempts in by_code.values():
        waiting: list[_JobExecution] = []
        for attempt in _in_order_of_time(attempts):
            # Two jobs can share a name, so a pass in the same attempt is not a recovery.
            if failed := [one for one in attempt if one.job.failed]:
                waiting += failed
            elif waiting:
                recoveries += 1
                recovered += waiting
                waiting = []
    return recoveries, recovered


def _in_order_of_time(attempts: list[list[_JobExecution]]) -> list[list[_JobExecution]]:
    """Sort attempts by start, since an old run can be re-run after a newer one of its commit."""
    if attempts[0][0].run is attempts[-1][0].run or not all(a[0].job.started for a in attempts):
        return attempts
    return sorted(attempts, key=lambda attempt: attempt[0].job.started or _LONG_AGO)


def _latest_failed_runs(graded: list[_JobExecution], recovered_runs: set[int]) -> int:
    """How many of the latest runs in a row failed with no recovery."""
    count = 0
    for run_id, group in groupby(reversed(graded), lambda one: one.run.id):
        if run_id in recovered_runs or not any(one.job.failed for one in group):
            break
        count += 1
    return count


def _rerun_minutes(executions: list[_JobExecution]) -> float:
    """The minutes that the job ran in attempts after its first, over all runs."""
    first_attempts: dict[int, int] = {}
    ran = [one for one in executions if one.job.conclusion != "skipped"]
    for run, job in ran:
        first_attempts.setdefault(run.id, job.attempt)
    return sum((job.minutes for run, job in ran if job.attempt > first_attempts[run.id]), 0.0)


def _streak(graded: list[_JobExecution]) -> Streak | None:
    """The streak, if the job's failures are at least two, consecutive and on one branch."""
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


def failing_step(steps: Sequence[JobStep]) -> tuple[str, str] | None:
    """The name and phase of the first step that failed, or that a timeout cut short."""
    for conclusions in (FAILED, {"cancelled"}):
        for index, step in enumerate(steps):
            if step.conclusion in conclusions:
                return step.name, _phase(steps, index)
    return None


def _phase(steps: Sequence[JobStep], index: int) -> str:
    """Whether a step is set-up or tests. Set-up justifies a retry, so any doubt gives `other`."""
    kind = _kind(steps[index].name)
    if kind != SETUP:
        return kind
    before = {_kind(step.name) for step in steps[:index] if step.conclusion != "skipped"}
    tests_were_ahead = any(_kind(step.name) == TESTS for step in steps[index + 1 :])
    return SETUP if TESTS not in before and (OTHER not in before or tests_were_ahead) else OTHER


def _kind(name: str) -> str:
    if _SETUP.match(name) and not _GOES_ON_TO_TEST.search(name):
        return SETUP
    return TESTS if _TESTS.search(name) and not _AFTERWARDS.match(name) else OTHER
