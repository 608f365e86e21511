"""Finish a run that was stopped. Only trials with no grade are taken."""

import dataclasses

from msgspec.structs import replace

from nofluke.api.lifecycle.options import RunOptions
from nofluke.api.lifecycle.owner import RunOwner
from nofluke.api.suite_run.executors import executor_for
from nofluke.api.suite_run.planning import Plan, asked_of, plan_suite, suite_file_of
from nofluke.api.suite_run.running import finish
from nofluke.api.suite_run.sampling import Sampler
from nofluke.formats.text import shown
from nofluke.model.errors import UsageError
from nofluke.model.summary import MISSING, Summary
from nofluke.model.trial import TrialRequest
from nofluke.model.words import counted
from nofluke.retry.ledger import MemoryLedger
from nofluke.runner.child import lost_trial
from nofluke.store.find import find_run
from nofluke.store.journal import TRIALS_FILE, note_side_effect, read_side_effects, read_trials
from nofluke.store.runs import StoredRun, write_summary
from nofluke.suite.fingerprint import changed_parts
from nofluke.suite.loading import load_suite

FORGIVEN = "retries_before_resume"


def plan_again(
    stored: StoredRun, options: RunOptions, *, whole: bool = False
) -> tuple[Plan, RunOptions]:
    """The plan of a stored run, from today's files. With `whole`, of all its shards together."""
    run = stored.summary
    if run.origin != "run" or not (stored.folder / TRIALS_FILE).exists():
        fix = "Give the whole folder of a run that `nofluke run` made."
        raise UsageError("cannot be continued", place=shown(stored.folder), fix=fix)
    shard = None if whole else run.shard
    options = dataclasses.replace(
        options, against=run.against, shard=shard, **asked_of(run, options)
    )
    plan = plan_suite(load_suite(suite_file_of(run), options.overrides), options)
    if changed := changed_parts(run.fingerprint, plan.run.fingerprint):
        raise UsageError(
            f"the {changed} changed since this run began",
            place=shown(stored.folder),
            fix="Trials of two versions are not one sample. Undo the change, or start a new run.",
        )
    return plan, options


def resume_run(run_name: str, options: RunOptions) -> StoredRun:
    stored = find_run(run_name)
    plan, options = plan_again(stored, options)
    before, folder = stored.summary, stored.folder
    plan = _as_continuation(plan, before)
    recording = RunOwner(plan.run, baseline=options.baseline, pool=options.pool, resumed_in=folder)
    for trial in read_trials(folder):
        recording.tally.add(trial)
    unsafe = _settle_side_effects(recording)
    sampler = Sampler(plan, recording, options, skip=unsafe)
    ledger, forgiven = _ledger(
        plan, recording, has_work=sampler.has_planned_trials(), was_crossed=before.retries.crossed
    )
    plan.run.config["run"][FORGIVEN] = forgiven

    def on_write(request: TrialRequest) -> None:
        note_side_effect(folder, request)

    with executor_for(plan, options.executor, ledger, on_write) as executor:
        write_summary(folder, recording.unfinished())
        sampler.sample(executor)
    notes = [f"Resumed; {counted(sampler.taken, 'trial')} more were taken."]
    if forgiven:
        notes.append(f"The retry budget was renewed after {counted(forgiven, 'retry', 'retries')}.")
    return finish(plan, recording, sampler, ledger, notes=notes, forgiven=forgiven)


def _as_continuation(plan: Plan, before: Summary) -> Plan:
    kept = ("run_id", "started_at", "seconds", "commit", "tree", "dirty", "branch", "ci")
    run = replace(plan.run, **{name: getattr(before, name) for name in kept})
    if before.dirty is False and (plan.run.dirty or plan.run.tree != before.tree):
        # What no fingerprint covers may have changed, so this is no longer that commit's run.
        run = replace(run, dirty=True)
    failed_before = (flag for flag in before.flags if flag.rule == "must_pass")
    run = replace(run, flags=(*run.flags, *failed_before))
    run.config["run"][FORGIVEN] = before.config["run"].get(FORGIVEN, 0)
    job = dataclasses.replace(plan.job, run_id=before.run_id)
    return dataclasses.replace(plan, run=run, job=job)


def _settle_side_effects(recording: RunOwner) -> set[TrialRequest]:
    """A trial that may have written something and has no result becomes an error."""
    cases = recording.plan.cases
    started = read_side_effects(recording.folder)
    unsafe = {request for request in started if cases[request.case].side_effects != "idempotent"}
    for request in sorted(unsafe):
        if recording.tally.outcome_of(request) in (MISSING, None):
            message = "The run stopped during this trial, which may have written something."
            recording.add(lost_trial(request, message))
    return unsafe


def _ledger(
    plan: Plan, recording: RunOwner, *, has_work: bool, was_crossed: bool
) -> tuple[MemoryLedger, int]:
    """What is left of the budget, or a new one where it was blown and trials remain."""
    policy, tally = plan.run.policies.retry, recording.tally
    total, forgiven = tally.retries_by_class.total(), plan.run.config["run"][FORGIVEN]
    if has_work and (
        tally.retry_refused
        or total - forgiven > policy.budget_for(max(plan.whole_trials, tally.requests))
    ):
        forgiven, tally.retry_refused = total, False
    ledger = MemoryLedger(policy, plan.whole_trials)
    ledger.note(tally.requests, total - forgiven)
    if tally.retry_refused and (was_crossed or not forgiven):
        ledger.refuse()
    return ledger, forgiven
