"""`nofluke history pull`, `push` and `add`: share runs between machines."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nofluke.hosts.registry import ci_job
from nofluke.lifecycle.project import load_project
from nofluke.model.errors import UsageError
from nofluke.model.words import counted, listed
from nofluke.store.artifacts import add_runs
from nofluke.store.branch import Branch, GitRefused
from nofluke.store.git import project_root, repository_of
from nofluke.store.index import entries, summaries
from nofluke.store.shared_history import Sleep, Transfer, pull, push


class SyncResult(NamedTuple):
    transfer: Transfer
    message: str
    warnings: list[str]


def pull_history(folder: Path, remote: str, *, sleep: Sleep = time.sleep) -> SyncResult:
    """Fetch the history branch, or raise, since a run without history could pass unearned."""
    branch = Branch(_clone_for(folder), remote, load_project(folder).settings.history.branch)
    try:
        done = pull(branch, sleep)
    except GitRefused as refusal:
        fix = "Check the network, and that this clone's credentials may read the repository."
        raise UsageError(f"cannot be read: {refusal}", place=branch, fix=fix) from None
    message = (
        f"Pulled {counted(len(done.added), 'run')} of the {done.total:,} on {branch}."
        if done.total
        else f"{branch} has no run yet. `nofluke history push` adds the first."
    )
    return SyncResult(done, message, _skipped(done))


def push_history(folder: Path, remote: str, *, sleep: Sleep = time.sleep) -> SyncResult:
    """Push to the history branch. A pull request often may not, so there a refusal only warns."""
    settings = load_project(folder).settings.history
    branch = Branch(_clone_for(folder), remote, settings.branch)
    done = push(branch, settings.keep, sleep)
    if done.refusal is None:
        pruned = f" and pruned {len(done.pruned):,}" if done.pruned else ""
        message = f"Pushed {counted(len(done.added), 'run')}{pruned}; {branch} has {done.total:,}."
        return SyncResult(done, message, [*_skipped(done), *_left_out_as_dirty(done.added)])
    lost = counted(len(done.unsaved), "run") + f" ({listed(done.unsaved)})" * bool(done.unsaved)
    job = ci_job()
    if job is None or not job.is_proposal:
        raise UsageError(
            f"could not save {lost}: {done.refusal}",
            place=branch,
            fix="Let this job push the branch (on GitHub, `permissions: contents: write`). "
            "The runs are still stored here.",
        )
    warning = (
        f"Could not save {lost} to {branch}. That is usual for a pull request from a fork; any "
        "other should be allowed to push the branch. The verdict stands, but a re-run will not "
        f"count this attempt. git said: {done.refusal}"
    )
    return SyncResult(done, "Pushed 0 runs.", [warning, *_skipped(done)])


def add_history(paths: Sequence[Path]) -> SyncResult:
    done = Transfer()
    for path in paths:
        add_runs(path, done)
    if not done.total:
        raise UsageError(f"no run could be added: {listed(done.skipped, 3)}")
    known = done.total - len(done.added)
    message = f"Added {counted(len(done.added), 'run')}" + f"; {known:,} known" * bool(known)
    return SyncResult(done, f"{message}.", _skipped(done))


def _clone_for(folder: Path) -> Path:
    """The git repository to use. A job may have checked it out below its working folder."""
    return repository_of(project_root()) or repository_of(folder) or project_root()


def _skipped(done: Transfer) -> list[str]:
    more = [f"Left out {len(done.skipped) - 3:,} more."] if done.skipped[3:] else []
    return [f"Left out: {text}" for text in done.skipped[:3]] + more


def _left_out_as_dirty(run_ids: list[str]) -> list[str]:
    """Warn of dirty CI runs. A set-up step that edits a tracked file would otherwise keep the
    baseline empty without anyone noticing."""
    sent = [e for e in entries() if e.run_id in run_ids and not e.deepens_baseline]
    return [
        f"Run {run.run_id} does not enter the baseline: the checkout had uncommitted changes. "
        "See what `git status` lists after the job's set-up steps."
        for run in summaries(sent)
        if run.ci and run.dirty and run.branch and run.branch == run.default_branch
    ]
