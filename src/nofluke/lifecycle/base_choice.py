"""Choose a run's base commit, and note what git alone can tell about the change."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from nofluke.formats.secrets import mask_config
from nofluke.formats.text import decoded
from nofluke.gate.baseline.settings import judge_of
from nofluke.gate.counts import planned_trials
from nofluke.gate.policy_changes import loosened_keys, loosened_replay
from nofluke.hosts.host import CiJob
from nofluke.hosts.registry import ci_job
from nofluke.lifecycle.lineage import target_branches
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.renames import accepted_for, under_todays_ids
from nofluke.model.criteria import AcceptedCase
from nofluke.model.errors import UsageError
from nofluke.model.policy import USUAL_CONFIRM_BUDGET, GatePolicy, ReplayPolicy
from nofluke.model.summary import AUTO, NO_BASE, BaseCommit, Choice, Doubt, Summary
from nofluke.store.accepted import ACCEPTED_FILE, AcceptedSuites, key_in
from nofluke.store.git import (
    ancestry,
    ask_git,
    deepened,
    fetch,
    is_refused_for_its_owner,
    is_shallow,
    parents_of,
    project_root,
    repository_of,
    run_git,
)
from nofluke.store.index import IndexEntry, entries_like, summaries
from nofluke.store.worktree import resolve_commit
from nofluke.suite.config import CONFIG_FILE, JudgeConfig

_MOST_COMMITS_BACK = 100
_DEPTHS_TO_FETCH = (100, 2000)
_TARGET_REF = "refs/nofluke/target"
_FROM_THEN_ON = "and the next change is judged against that commit"


class ChosenBase(NamedTuple):
    commit: str
    choice: Choice


class NoBaseFound(Exception):
    """The message completes "There is no base commit to run: "."""


class NotCommitted(NoBaseFound):
    """The suite is in no commit yet."""


def with_base(plan: Summary, options: RunOptions) -> Summary:
    """The plan with its base commit, if one is wanted. A resumed run keeps the one it has."""
    if plan.base is None and (wanted := _wanted(plan, options)):
        plan = _with_new_base(plan, wanted)
    if plan.base is not None:
        return plan
    gate = {"confirm_budget": USUAL_CONFIRM_BUDGET, **plan.config.get("gate", {})}
    return replace(plan, config=plan.config | {"gate": gate})


def joined_bases(parts: Sequence[BaseCommit]) -> BaseCommit:
    """The first, with all that the others learned of the same commit."""
    lists = ("doubts", "lacking", "unchanged", "added", "redefined", "removed")
    joined = {n: tuple(dict.fromkeys(x for part in parts for x in getattr(part, n))) for n in lists}
    return replace(parts[0], **joined)


def _wanted(plan: Summary, options: RunOptions) -> str | None:
    """A git ref, "auto", or None for a run with no base."""
    if plan.origin not in ("run", "pytest", "exec") or options.record:
        return None
    wanted = options.against or (NO_BASE if options.baseline else _configured(plan))
    return None if wanted == NO_BASE or (wanted == AUTO and options.baseline) else wanted


def _configured(plan: Summary) -> str:
    """A configured ref that is the commit under test means "auto".

    `against = "main"` also runs on main, where a commit would otherwise excuse its own failures.
    """
    wanted = plan.policies.gate.against
    if wanted in (AUTO, NO_BASE) or (plan.dirty and plan.ci is None):
        return wanted
    root = project_root()
    return AUTO if resolve_commit(root, wanted) == resolve_commit(root, "HEAD") else wanted


def with_todays_loosenings(plan: Summary) -> Summary:
    """Compare `[gate]` with the base's again, since it may have been edited before a resume."""
    if plan.against is None or plan.base is None:
        return plan
    loosened = _loosened(_config_at_base(plan), plan)
    return replace(plan, base=replace(plan.base, loosened=loosened))


def _with_new_base(plan: Summary, wanted: str) -> Summary:
    root = project_root()
    try:
        if wanted == AUTO:
            base = _choose_base(plan, root)
        else:
            base = ChosenBase(resolve_commit(root, wanted), "given")
    except NoBaseFound as why:
        absent = BaseCommit(absent=str(why), awaits_commit=isinstance(why, NotCommitted))
        return replace(plan, base=absent)
    plan = replace(plan, against=base.commit)
    config = _config_at_base(plan)
    accepted, accepted_metrics = _accepted_since_base(plan)
    known = BaseCommit(
        base.choice,
        merged=_is_merged(root, base, plan),
        doubts=tuple(_changed_judge(config, plan)),
        accepted=accepted,
        accepted_metrics=accepted_metrics,
        loosened=_loosened(config, plan),
    )
    return replace(plan, base=known)


def _is_merged(root: Path, base: ChosenBase, plan: Summary) -> bool:
    """Whether the default branch has the base commit."""
    default = plan.default_branch
    if default is None:
        return False
    if base.choice != "given" and plan.ci and plan.ci.base_branch:
        return plan.ci.base_branch == default
    if base.choice == "branch_point" or (base.choice != "given" and plan.branch == default):
        return True
    return any(
        ask_git(root, "merge-base", "--is-ancestor", base.commit, ref) is not None
        for ref in (f"refs/heads/{default}", f"refs/remotes/origin/{default}")
    )


def _file_at_base(plan: Summary, name: str) -> str | None:
    path = PurePosixPath(plan.suite_dir or ".", name)
    shown = run_git(project_root(), "show", f"{plan.against}:./{path}")
    return decoded(shown.stdout, "replace") if shown.returncode == 0 else None


def _config_at_base(plan: Summary) -> dict[str, Any] | None:
    """The suite's configuration at the base commit, or None if it has none that can be read."""
    with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
        if (text := _file_at_base(plan, plan.asked.file or CONFIG_FILE)) is not None:
            return tomllib.loads(text)
        text = _file_at_base(plan, "pyproject.toml") or ""
        return dict(tomllib.loads(text)["tool"]["nofluke"])
    return None


def _loosened(config: dict[str, Any] | None, plan: Summary) -> tuple[str, ...]:
    with suppress(msgspec.ValidationError, ValueError):
        if config is not None:
            before = msgspec.convert(config.get("gate", {}), GatePolicy)
            replay = msgspec.convert(config.get("replay", {}), ReplayPolicy)
            return (
                *loosened_keys(before, plan.policies.gate, planned_trials(plan.cases)),
                *loosened_replay(replay, plan.policies.replay),
            )
    return ()


def _changed_judge(config: dict[str, Any] | None, plan: Summary) -> Iterator[Doubt]:
    judged = tuple(name for name, case in plan.cases.items() if case.score)
    if config is None or not judged:
        return
    before = None
    with suppress(ValueError, KeyError):
        before = JudgeConfig.model_validate(config["judge"]).model_dump(
            mode="json", exclude_none=True
        )
    if judge_of(mask_config({"judge": before})) != judge_of(plan.config):
        yield Doubt("settings", "the judge", judged)


def _accepted_since_base(plan: Summary) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The cases accepted with a reason after the base commit: for their rates, and for metrics."""
    today = accepted_for(plan)
    before = _accepted_at_base(plan) if any(case.last_reset for case in today.values()) else {}
    rates, metrics = [], []
    for name, case in today.items():
        old = before.get(name)
        if case.reset and case.reset != (old and old.reset):
            rates.append(name)
        if case.metrics_reset and case.metrics_reset != (old and old.metrics_reset):
            metrics.append(name)
    return tuple(rates), tuple(metrics)


def _accepted_at_base(plan: Summary) -> dict[str, AcceptedCase]:
    with suppress(ValueError, KeyError, TypeError, UsageError):
        file = msgspec.json.decode(_file_at_base(plan, ACCEPTED_FILE) or "")
        suites = msgspec.convert(file["suites"], AcceptedSuites)
        return under_todays_ids(suites[key_in(suites, plan)], plan)
    return {}


def _choose_base(run: Summary, root: Path) -> ChosenBase:
    """What `against = "auto"` means here. See "Which base" in docs/baselines.md."""
    head = ask_git(root, "rev-parse", "--verify", "-q", "HEAD")
    if head is None and is_refused_for_its_owner(root):
        raise NoBaseFound(
            "git refuses this clone, since another user owns it. Add it to safe.directory"
        )
    if head is None:
        step = "Commit" if repository_of(root) else "Run `git init`, commit"
        raise NotCommitted(f"this folder has no git commit. {step} the suite, {_FROM_THEN_ON}")
    if run.ci is None and _is_untracked(run, root):
        raise NotCommitted(f"this suite is not committed yet. Commit it, {_FROM_THEN_ON}")
    stored = entries_like(run)
    base = _of_first_attempt(run, stored) or _for_checkout(run, root, head, stored)
    if not _has_commit(root, base.commit):
        raise NoBaseFound(f"git could not fetch commit {base.commit[:8]} into this clone")
    return base


def _is_untracked(run: Summary, root: Path) -> bool:
    """Straight after `init` the suite is uncommitted, and a base would only double the bill."""
    file = f"{run.suite_dir or '.'}/{run.asked.file or CONFIG_FILE}"
    status = ask_git(root, "--literal-pathspecs", "status", "--porcelain", "-uall", "--", file)
    return (status or "").startswith(("??", "A"))


def _of_first_attempt(run: Summary, stored: list[IndexEntry]) -> ChosenBase | None:
    """A re-run reuses its first attempt's base, since a newer one might contain the regression."""
    if run.ci is None or run.ci.run_id is None:
        return None
    for past in summaries(reversed([e for e in stored if e.in_ci and e.tree == run.tree])):
        choice = past.base and past.base.choice
        is_same_job = past.ci is not None and past.ci.run_id == run.ci.run_id
        if is_same_job and past.against and choice and choice != "given":
            return ChosenBase(past.against, choice)
    return None


def _for_checkout(run: Summary, root: Path, head: str, stored: list[IndexEntry]) -> ChosenBase:
    """A merge queue's base is where it leaves its target. GitHub also names a base, but that is
    the entry before this one, whose regression would be merged together with it."""
    job = ci_job()
    if job and job.is_proposal and not job.is_queued and (base := _of_proposal(job, root, head)):
        return base
    is_merged_into = run.branch == run.default_branch or run.branch in target_branches(run, stored)
    if (job and job.is_proposal) or not (run.branch and is_merged_into):
        target = (run.ci and run.ci.base_branch) or run.default_branch
        if target is None:
            if run.dirty:
                return ChosenBase(head, "uncommitted")
            raise NoBaseFound(
                "git knows no default branch here (main, master, trunk or origin/HEAD)"
            )
        start = _branch_point(root, head, target, job)
        if start != head:
            return ChosenBase(start, "merge_queue" if job and job.is_queued else "branch_point")
    # A job's set-up steps may edit tracked files, and its commit must be judged all the same.
    if run.dirty and (job is None or not parents_of(root, head)):
        return ChosenBase(head, "uncommitted")
    return _on_default_branch(run, root, head, stored, job)


def _of_proposal(job: CiJob, root: Path, head: str) -> ChosenBase | None:
    """The base of a pull or merge request, or None if git must find where it branched off."""
    parents = parents_of(root, head)
    is_as_started = job.commit in (None, head)
    is_test_merge = head != job.head and (
        job.head in parents[1:] or (job.merges_first and is_as_started)
    )
    # A fast-forward makes no merge commit, so only the host knows what it was rebased onto.
    if is_test_merge and (onto := parents[0] if parents[1:] else job.target):
        return ChosenBase(onto, "merge_target")
    if job.base and job.base != head and is_as_started:
        return ChosenBase(job.base, "branch_point")
    return None


def _branch_point(root: Path, head: str, target: str, job: CiJob | None) -> str:
    tips = [job.target] if job and job.target and _has_commit(root, job.target) else []
    refs = (f"refs/remotes/origin/{target}", f"refs/heads/{target}")
    known = ask_git(root, "rev-list", "--no-walk=unsorted", "--ignore-missing", *refs) or ""
    tips += known.split()
    for depth in (None, *_DEPTHS_TO_FETCH):
        if depth is not None and (is_shallow(root) or not tips):
            fetch(root, head, *tips[:1], depth=depth)
            if fetch(root, f"+refs/heads/{target}:{_TARGET_REF}", depth=depth):
                tips.append(_TARGET_REF)
        if tips and (start := ask_git(root, "merge-base", head, *tips)):
            return start
    raise NoBaseFound(f"git cannot find where this branch left {target}. Fetch that branch")


def _on_default_branch(
    run: Summary, root: Path, head: str, stored: list[IndexEntry], job: CiJob | None
) -> ChosenBase:
    if passed := _passed_commits(run, stored):
        deepened(root, head, ancestry(root, head))
        line = ask_git(root, "rev-list", "--first-parent", f"-{_MOST_COMMITS_BACK}", head) or ""
        behind = [*line.split()[1:], *parents_of(root, head)[:1]]
        if commit := next((commit for commit in behind if commit in passed), None):
            return ChosenBase(commit, "last_pass")
    if job and job.before and job.before != head and _has_commit(root, job.before):
        return ChosenBase(job.before, "before_push")
    if parents := parents_of(root, head):
        return ChosenBase(parents[0], "parent")
    raise NoBaseFound("this is the first commit. The next change will be judged against it")


def _passed_commits(run: Summary, stored: list[IndexEntry]) -> set[str]:
    """The commits whose latest run passed on a branch that changes are merged into.

    One job of a matrix goes by the runs with its own settings. If there are none, all must pass.
    """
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
