"""Finish a run that was stopped. Only trials with no grade are taken."""

import dataclasses

from msgspec.structs import replace

from nofluke.commands.suite_run.planning import Plan, asked_of, plan_suite, suite_file_of
from nofluke.commands.suite_run.sampling import sample
from nofluke.formats.text import shown
from nofluke.lifecycle.base_commit.planning import with_todays_loosenings
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.pinning import as_it_started
from nofluke.model.base_commit import NO_BASE, BaseCommit
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.words import counted
from nofluke.store.find import find_run
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.runs import StoredRun
from nofluke.suite.fingerprint import changed_parts
from nofluke.suite.loading import load_suite


def plan_again(
    stored: StoredRun, options: RunOptions, *, whole: bool = False
) -> tuple[Plan, RunOptions]:
    """The plan of a stored run, from today's files. With `whole`, of all its shards together."""
    run = stored.summary
    if run.origin not in ("run", "measure") or not (stored.folder / TRIALS_FILE).exists():
        fix = "Give the whole folder of a run that `nofluke run` made."
        raise UsageError("cannot be continued", place=shown(stored.folder), fix=fix)
    shard = None if whole else run.shard
    options = dataclasses.replace(options, against=None, shard=shard, **asked_of(run, options))
    plan = plan_suite(load_suite(suite_file_of(run), options.overrides), options)
    if changed := changed_parts(run.fingerprint, plan.run.fingerprint):
        raise UsageError(
            f"the {changed} changed since this run began",
            place=shown(stored.folder),
            fix="Trials of two versions are not one sample. Undo the change, or start a new run.",
        )
    # The run keeps the base commit that it has, or has none.
    return plan, dataclasses.replace(options, against=NO_BASE)


def reopen_run(stored: StoredRun, options: RunOptions) -> tuple[Plan, RunOwner]:
    plan, options = plan_again(stored, as_it_started(stored.summary, options))
    plan = _as_continuation(plan, stored.summary)
    return plan, RunOwner(plan.run, options, plan.whole_trials).reopen(stored)


def resume_run(run_name: str, options: RunOptions) -> StoredRun:
    plan, owner = reopen_run(find_run(run_name), options)
    sample(plan, owner)
    owner.remark(f"Resumed; {counted(owner.taken.total(), 'trial')} more were taken.")
    if forgiven := owner.ledger.forgiven:
        owner.remark(f"The retry budget was renewed after {counted(forgiven, 'retry', 'retries')}.")
    return owner.finish()


def _as_continuation(plan: Plan, before: Summary) -> Plan:
    kept = ("run_id", "started_at", "seconds", "commit", "tree", "dirty", "branch", "ci")
    run = replace(plan.run, **{name: getattr(before, name) for name in kept})
    witness = before.base or (BaseCommit("given") if before.against else None)
    run = with_todays_loosenings(replace(run, against=before.against, base=witness))
    if before.dirty is False and (plan.run.dirty or plan.run.tree != before.tree):
        # What no fingerprint covers may have changed, so this is no longer that commit's run.
        run = replace(run, dirty=True)
    failed_before = (flag for flag in before.flags if flag.rule == "must_pass")
    run = replace(run, flags=(*run.flags, *failed_before))
    run = run.with_asked(retries_before_resume=before.asked.retries_before_resume)
    job = dataclasses.replace(plan.job, run_id=before.run_id)
    return dataclasses.replace(plan, run=run, job=job)
