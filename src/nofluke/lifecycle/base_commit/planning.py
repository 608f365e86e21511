"""Give a plan its base commit, with what git alone can tell about the change."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import replace

from nofluke.formats.secrets import mask_config
from nofluke.gate.against.loosening import loosenings
from nofluke.gate.baseline.for_base import judge_of
from nofluke.lifecycle.base_commit.choosing import Base, NoBase, NotCommitted, choose_base
from nofluke.lifecycle.options import RunOptions
from nofluke.model.base_commit import AUTO, NO_BASE, BaseCommit, Doubt
from nofluke.model.policy import USUAL_CONFIRM_BUDGET, GatePolicy
from nofluke.model.summary import Summary
from nofluke.store.accepted import ACCEPTED_FILE, accepted_path, read_accepted
from nofluke.store.git import ask_git, project_root
from nofluke.store.worktree import resolve_commit
from nofluke.suite.config import CONFIG_FILE, JudgeConfig


def with_base(plan: Summary, options: RunOptions) -> Summary:
    """A plan that has a witness keeps it, as a resumed run's does."""
    if plan.base is None and (wanted := _wanted(plan, options)):
        plan = _witnessed(plan, wanted)
    if plan.base is not None:
        return plan
    gate = {"confirm_budget": USUAL_CONFIRM_BUDGET, **plan.config.get("gate", {})}
    return replace(plan, config=plan.config | {"gate": gate})


def _wanted(plan: Summary, options: RunOptions) -> str | None:
    if plan.origin not in ("run", "pytest", "exec") or options.record:
        return None
    wanted = options.against or (NO_BASE if options.baseline else _configured(plan))
    return None if wanted == NO_BASE or (wanted == AUTO and options.baseline) else wanted


def _configured(plan: Summary) -> str:
    """`against = "main"` also runs on main, where a commit would excuse its own failures."""
    wanted = plan.policies.gate.against
    if wanted in (AUTO, NO_BASE) or (plan.dirty and plan.ci is None):
        return wanted
    root = project_root()
    return AUTO if resolve_commit(root, wanted) == resolve_commit(root, "HEAD") else wanted


def with_todays_loosenings(plan: Summary) -> Summary:
    """For a resumed run, since `[gate]` may have been edited meanwhile."""
    if plan.against is None or plan.base is None:
        return plan
    loosened = _loosened(_config_at(project_root(), plan.against, plan), plan)
    return replace(plan, base=replace(plan.base, loosened=loosened))


def _witnessed(plan: Summary, wanted: str) -> Summary:
    root = project_root()
    try:
        base = (
            choose_base(plan, root)
            if wanted == AUTO
            else Base(resolve_commit(root, wanted), "given")
        )
    except NoBase as why:
        witness = BaseCommit(absent=str(why), awaits_commit=isinstance(why, NotCommitted))
        return replace(plan, base=witness)
    config = _config_at(root, base.commit, plan)
    witness = BaseCommit(
        base.choice,
        merged=_is_merged(root, base, plan),
        doubts=tuple(_changed_judge(config, plan)),
        accepted=_accepted_since(root, base.commit, plan),
        loosened=_loosened(config, plan),
    )
    return replace(plan, against=base.commit, base=witness)


def _is_merged(root: Path, base: Base, plan: Summary) -> bool:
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


def _file_at(root: Path, commit: str, plan: Summary, name: str) -> str | None:
    return ask_git(root, "show", f"{commit}:./{PurePosixPath(plan.suite_dir or '.', name)}")


def _config_at(root: Path, commit: str, plan: Summary) -> dict[str, Any] | None:
    """None where the base has none that can be read."""
    with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
        if (text := _file_at(root, commit, plan, plan.asked.file or CONFIG_FILE)) is not None:
            return tomllib.loads(text.removeprefix("\ufeff"))
        text = _file_at(root, commit, plan, "pyproject.toml") or ""
        return dict(tomllib.loads(text)["tool"]["nofluke"])
    return None


def _loosened(config: dict[str, Any] | None, plan: Summary) -> tuple[str, ...]:
    with suppress(msgspec.ValidationError, ValueError):
        if config is not None:
            old = msgspec.convert(config.get("gate", {}), GatePolicy)
            planned = sum(case.planned for case in plan.cases.values())
            return tuple(loosenings(old, plan.policies.gate, planned))
    return ()


def _changed_judge(config: dict[str, Any] | None, plan: Summary) -> Iterator[Doubt]:
    judged = tuple(name for name, case in plan.cases.items() if case.score)
    if config is None or not judged:
        return
    old = None
    with suppress(ValueError, KeyError):
        old = JudgeConfig.model_validate(config["judge"]).model_dump(mode="json", exclude_none=True)
    if judge_of(mask_config({"judge": old})) != judge_of(plan.config):
        yield Doubt("settings", "the judge", judged)


def _accepted_since(root: Path, commit: str, plan: Summary) -> tuple[str, ...]:
    """The cases that were accepted with a reason after the base commit."""
    today = read_accepted(accepted_path(plan)).get(plan.suite, {})
    if not (resets := {name: entry.reset for name, entry in today.items() if entry.reset}):
        return ()
    before: dict[str, object] = {}
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        file = msgspec.json.decode(_file_at(root, commit, plan, ACCEPTED_FILE) or "")
        before = {name: entry.get("reset") for name, entry in file["suites"][plan.suite].items()}
    return tuple(name for name, reset in resets.items() if before.get(name) != reset)
