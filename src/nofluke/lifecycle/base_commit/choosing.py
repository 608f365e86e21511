"""Which commit `against = "auto"` means."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from nofluke.lifecycle.lineage import target_branches
from nofluke.model.base_commit import Choice
from nofluke.model.summary import Summary
from nofluke.store.ancestry import ancestry, deepened, fetch, parents_of
from nofluke.store.ci_job import CiJob, ci_job
from nofluke.store.git import ask_git, is_refused_for_its_owner, is_shallow, repository_of
from nofluke.store.index import Entry, entries, summaries
from nofluke.suite.config import CONFIG_FILE

_MOST_COMMITS_BACK = 100
_DEPTHS_TO_FETCH = (100, 2000)
_TARGET_REF = "refs/nofluke/target"
_FROM_THEN_ON = "and the next change is judged against that commit"


class Base(NamedTuple):
    commit: str
    choice: Choice


class NoBase(Exception):
    """The message reads on from "There is no base commit to run: "."""


class NotCommitted(NoBase):
    """The suite is in no commit yet."""


def choose_base(run: Summary, root: Path) -> Base:
    head = ask_git(root, "rev-parse", "--verify", "-q", "HEAD")
    if head is None and is_refused_for_its_owner(root):
        raise NoBase("git refuses this clone, since another user owns it. Add it to safe.directory")
    if head is None:
        step = "Commit" if repository_of(root) else "Run `git init`, commit"
        raise NotCommitted(f"this folder has no git commit. {step} the suite, {_FROM_THEN_ON}")
    if run.ci is None and _is_untracked(run, root):
        raise NotCommitted(f"this suite is not committed yet. Commit it, {_FROM_THEN_ON}")
    stored = entries(run.suite)
    base = _of_first_attempt(run, stored) or _for_checkout(run, root, head, stored)
    if not _has_commit(root, base.commit):
        raise NoBase(f"git could not fetch commit {base.commit[:8]} into this clone")
    return base


def _is_untracked(run: Summary, root: Path) -> bool:
    """As straight after `init`, when a base would only double the bill for the same code."""
    file = f"{run.suite_dir or '.'}/{run.asked.file or CONFIG_FILE}"
    status = ask_git(root, "--literal-pathspecs", "status", "--porcelain", "-uall", "--", file)
    return (status or "").startswith(("??", "A"))


def _of_first_attempt(run: Summary, stored: list[Entry]) -> Base | None:
    """Or a re-run could be judged against the very fall that it was red for."""
    if run.ci is None or run.ci.run_id is None:
        return None
    for past in summaries(reversed([e for e in stored if e.in_ci and e.tree == run.tree])):
        choice = past.base and past.base.choice
        is_same_job = past.ci is not None and past.ci.run_id == run.ci.run_id
        if is_same_job and past.against and choice and choice != "given":
            return Base(past.against, choice)
    return None


def _for_checkout(run: Summary, root: Path, head: str, stored: list[Entry]) -> Base:
    job = ci_job()
    if job and job.is_proposal and (base := _of_proposal(job, root, head)):
        return base
    is_merged_into = run.branch == run.default_branch or run.branch in target_branches(run, stored)
    if (job and job.is_proposal) or not (run.branch and is_merged_into):
        target = (run.ci and run.ci.base_branch) or run.default_branch
        if target is None:
            if run.dirty:
                return Base(head, "uncommitted")
            raise NoBase("git knows no default branch here (main, master, trunk or origin/HEAD)")
        start = _branch_point(root, head, target, job)
        if start != head:
            return Base(start, "branch_point")
    # A job's set-up steps may edit tracked files, and its commit must be judged all the same.
    if run.dirty and (job is None or not parents_of(root, head)):
        return Base(head, "uncommitted")
    return _on_default_branch(run, root, head, stored, job)


def _of_proposal(job: CiJob, root: Path, head: str) -> Base | None:
    """None where the job checked out the change's own commit, and no merge of it."""
    parents = parents_of(root, head)
    is_as_started = job.commit in (None, head)
    if job.is_queued and is_as_started and (base := job.base if job.head is None else None):
        return Base(base, "merge_queue")
    is_test_merge = job.head in parents[1:] or (job.merges_first and is_as_started)
    if head != job.head and parents and (job.is_queued or (is_test_merge and parents[1:])):
        return Base(parents[0], "merge_queue" if job.is_queued else "merge_target")
    if job.base and not job.is_queued and job.base != head and is_as_started:
        return Base(job.base, "branch_point")
    return None


def _branch_point(root: Path, head: str, target: str, job: CiJob | None) -> str:
    tips = [job.target] if job and job.target and _has_commit(root, job.target) else []
    for ref in (f"refs/remotes/origin/{target}", f"refs/heads/{target}"):
        tips += filter(None, [ask_git(root, "rev-parse", "--verify", "-q", ref)])
    for depth in (None, *_DEPTHS_TO_FETCH):
        if depth is not None and (is_shallow(root) or not tips):
            fetch(root, head, *tips[:1], depth=depth)
            if fetch(root, f"+refs/heads/{target}:{_TARGET_REF}", depth=depth):
                tips.append(_TARGET_REF)
        if tips and (start := ask_git(root, "merge-base", head, *tips)):
            return start
    raise NoBase(f"git cannot find where this branch left {target}. Fetch that branch")


def _on_default_branch(
    run: Summary, root: Path, head: str, stored: list[Entry], job: CiJob | None
) -> Base:
    if passed := _passed_commits(run, stored):
        deepened(root, head, ancestry(root, head))
        line = ask_git(root, "rev-list", "--first-parent", f"-{_MOST_COMMITS_BACK}", head) or ""
        behind = [*line.split()[1:], *parents_of(root, head)[:1]]
        if commit := next((commit for commit in behind if commit in passed), None):
            return Base(commit, "last_pass")
    if job and job.before and job.before != head and _has_commit(root, job.before):
        return Base(job.before, "before_push")
    if parents := parents_of(root, head):
        return Base(parents[0], "parent")
    raise NoBase("this is the first commit. The next change will be judged against it")


def _passed_commits(run: Summary, stored: list[Entry]) -> set[str]:
    """A matrix job goes by its own verdicts, where it has any. The latest of each counts."""
    verdicts: dict[str, dict[str | None, str | None]] = defaultdict(dict)
    branches = {run.default_branch, *target_branches(run, stored)}
    for entry in stored:
        if entry.is_sound and entry.pull_request is None and entry.branch in branches:
            verdicts[entry.commit or ""].setdefault(entry.settings, entry.verdict)
    own = run.fingerprint.settings
    return {
        commit
        for commit, each in verdicts.items()
        if (each[own] == "pass" if own in each else set(each.values()) == {"pass"})
    }


def _has_commit(root: Path, commit: str) -> bool:
    def is_here() -> bool:
        return ask_git(root, "cat-file", "-e", f"{commit}^{{commit}}") is not None

    return is_here() or (fetch(root, commit, depth=1) and is_here())
