"""`nofluke regrade`: grade a stored run's outputs by today's checks and judge.

The result is stored as a run that only measured, so it is never a baseline or an attempt.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nofluke.analysis.regrade import (
    Gradings,
    Moved,
    NotRegraded,
    Regrade,
    by_case,
    moved_rate,
    moved_score,
    rates,
)
from nofluke.formats.digest import digest
from nofluke.formats.text import shown
from nofluke.gate.baseline.settings import setting_differences
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.trial import Trial
from nofluke.model.words import counted, listed
from nofluke.sources.stored import grade_answers, planned_trials
from nofluke.sources.suite import evidence_of
from nofluke.sources.suite_plan import Plan, asked_of, plan_suite, suite_file_of
from nofluke.stats.rates import mean_of_known
from nofluke.store.index import find_run
from nofluke.store.lookup import CaseRecords
from nofluke.store.runs import StoredRun
from nofluke.suite.loader import Suite, load_suite
from nofluke.trial.stored import obstacle_in, transcript_of

# These describe the code that gave the outputs, which is not today's.
_FROM_THE_SOURCE = ("commit", "tree", "dirty", "branch", "code_files", "partial")
_FROM_TODAY = ("judge", "expect", "checks", "run")


def regrade_run(run_name: str | None, options: RunOptions) -> Regrade:
    source = find_run(run_name)
    if first := source.summary.asked.regraded:
        source = find_run(first)
    trials = planned_trials(source)
    suite = todays_suite(source.summary, options)
    plan = _planned(source.summary, suite, options)
    gradable, unanswered, obstacles = _sorted_out(source, trials, suite)
    owner, pairs = RunOwner(plan.run, options), [Gradings(each, each) for each in unanswered]
    before = {trial.request: trial for trial in gradable}

    def record(trial: Trial) -> None:
        # The time that it took to hand over a stored answer says nothing about the target.
        owner.add(replace(trial, seconds=None))
        pairs.append(Gradings(before[trial.request], trial))

    answers = {(trial.case, trial.repeat): transcript_of(trial) for trial in gradable}
    workload = dataclasses.replace(plan.workload, answers=answers)
    with owner.begun(), options.progress(suite.name) as show, owner.interruptible():
        grade_answers(workload, owner.ledger, record, show)
    owner.keep_evidence(map(evidence_of, plan.suite.cases.values()))
    for trial in unanswered:
        owner.add(_ungraded(trial))
    for trial, why in obstacles:
        if trial.case in suite.cases:
            message = f"Not graded again: {why}."
            owner.add(replace(_ungraded(trial), outcome="error", message=message))
    stop = owner.stopped
    stopped = f"{stop.message} {stop.reason(None).advice or ''}".strip() if stop else None
    return _result(source.summary, owner.finish(), pairs, obstacles, stopped, suite)


def todays_suite(run: Summary, options: RunOptions) -> Suite:
    """The run's suite as it is today, with the settings that the run was given."""
    return load_suite(suite_file_of(run), asked_of(run, options)["overrides"])


def _planned(source: Summary, suite: Suite, options: RunOptions) -> Plan:
    if not (shared := [name for name in source.cases if name in suite.cases]):
        raise UsageError(
            f"none of its cases is in {shown(suite.path)} any more",
            place=f"run {source.run_id}",
            fix="Name a later run, or run the suite again.",
        )
    repeats = max(case.planned for case in source.cases.values())
    asked = dataclasses.replace(options, repeats=repeats, overrides=suite.overrides, measure=True)
    plan = plan_suite(suite, dataclasses.replace(asked, cases=tuple(shared)))
    config = {key: value for key, value in source.config.items() if key not in _FROM_TODAY}
    config |= {key: value for key, value in plan.run.config.items() if key in _FROM_TODAY}
    run = replace(plan.run, **{name: getattr(source, name) for name in _FROM_THE_SOURCE})
    today = plan.run.fingerprint
    fingerprint = replace(today, code=source.fingerprint.code)
    if setting_differences(replace(run, config=config), run):
        fingerprint = replace(fingerprint, settings=digest([source.fingerprint, today.settings]))
    note = f"These are the outputs of run {source.run_id}, graded again. No target was called."
    run = replace(run, config=config, fingerprint=fingerprint, ci=None, flags=(), notes=(note,))
    run = run.with_asked(regraded=source.run_id, cases=source.asked.cases)
    return dataclasses.replace(plan, run=run)


def _sorted_out(
    source: StoredRun, trials: Sequence[Trial], suite: Suite
) -> tuple[list[Trial], list[Trial], list[tuple[Trial, str]]]:
    """The trials to grade, those that gave no answer and so stand, and the rest with the reason."""
    records = CaseRecords(source.folder, for_all=True)
    gradable, unanswered, obstacles = [], [], []
    for trial in trials:
        if (case := suite.cases.get(trial.case)) is None:
            obstacles.append((trial, "the suite no longer has this case"))
        elif trial.outcome != "pass" and not trial.checks:
            unanswered.append(trial)
        elif why := obstacle_in(trial, records.evidence(case.id), case, suite.config.judge):
            obstacles.append((trial, why))
        else:
            gradable.append(trial)
    return gradable, unanswered, obstacles


def _ungraded(trial: Trial) -> Trial:
    """What the trial did, without its grade and without what the first run paid for it."""
    kept = ("message", "raised", "output", "steps", "tool_calls")
    return Trial(trial.case, trial.repeat, trial.outcome, **{k: getattr(trial, k) for k in kept})


def _result(
    source: Summary,
    stored: StoredRun,
    pairs: Sequence[Gradings],
    obstacles: Sequence[tuple[Trial, str]],
    stopped: str | None,
    suite: Suite,
) -> Regrade:
    run, cases = stored.summary, by_case(pairs)
    changed = {name: m for name, each in cases.items() if (m := moved_rate(name, each))}
    rescored = (moved_score(name, each) for name, each in cases.items() if name not in changed)
    active = [rates(each) for name, each in cases.items() if not run.cases[name].quarantined]
    graded = [now for before, now in pairs if before.checks]
    left_out = Counter((trial.case, why) for trial, why in obstacles)
    return Regrade(
        run_id=run.run_id,
        folder=shown(stored.folder),
        regraded_from=source.run_id,
        trials=len(graded),
        errors=sum(trial.outcome == "error" for trial in graded),
        before=mean_of_known(before for before, _ in active),
        now=mean_of_known(now for _, now in active),
        changed=tuple(changed.values()),
        rescored=tuple(filter(None, rescored)),
        not_regraded=tuple(NotRegraded(name, n, why) for (name, why), n in left_out.items()),
        cost_usd=run.cost_usd,
        stopped=stopped,
        notes=tuple(_notes(source, run, changed, suite)),
    )


def _notes(
    source: Summary, run: Summary, changed: Mapping[str, Moved], suite: Suite
) -> Iterator[str]:
    new = [name for name in suite.cases if name not in source.cases]
    if new and not (source.partial or source.shard):
        yield f"The run has no output for {counted(len(new), 'new case')}: {listed(new)}."
    alike = [name for name in changed if source.cases[name].hash == run.cases[name].hash]
    if alike and source.asked.judge == run.asked.judge:
        yield (
            f"No check or judge setting of {listed(alike)} has changed. Unless code that a check "
            "calls has, the move is the grader's own noise."
        )
