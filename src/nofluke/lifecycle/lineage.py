"""The stored runs that a run builds on, in git's order and not the clock's."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nofluke.model.summary import Summary
from nofluke.store.git import ancestry, ask_git, deepened, project_root
from nofluke.store.index import IndexEntry

_MOST_PUSHES = 50


class Ancestors(NamedTuple):
    """`entries` is newest first. `by_clock` says that git could not place some of them."""

    entries: list[IndexEntry]
    by_clock: bool = False


def target_branches(run: Summary, earlier: Iterable[IndexEntry]) -> frozenset[str]:
    """The branches besides the default one that changes are merged into, such as a release's.

    For a pull request that is only its own target. Otherwise a branch that it was once stacked
    on could excuse its failures.
    """
    if run.ci and run.ci.pull_request is not None:
        names = {run.ci.base_branch}
    elif run.branch == run.default_branch:
        names = set()
    else:
        names = {entry.base_branch for entry in earlier}
    return frozenset(name for name in names if name and name != run.default_branch)


def checked_out(run: Summary) -> str | None:
    """The commit that really ran. A pull request's summary names its head commit, but its job may
    have checked out the test merge."""
    if run.ci is None or run.commit is None:
        return run.commit
    shown = ask_git(project_root(), "rev-parse", "HEAD", "HEAD^{tree}") or ""
    head, _, tree = shown.partition("\n")
    return head if tree == run.tree else run.commit


def ancestor_runs(tip: str | None, entries: Sequence[IndexEntry]) -> Ancestors:
    """Those of `entries` that ran on the commit `tip` or on one of its ancestors.

    A run whose commit git does not know counts only if it is older than all that git does know.
    """
    if tip is None or not entries:
        return Ancestors(list(entries))
    root = project_root()
    known = ancestry(root, tip)
    if any(known.place(entry.commit, entry.tree) is None for entry in entries):
        known = deepened(root, tip, known)
    places = {entry.name: known.place(entry.commit, entry.tree) for entry in entries}
    placed = sorted(
        (entry for entry in entries if places[entry.name] is not None),
        key=lambda entry: (places[entry.name], -entry.started),
    )
    first_run = _first_runs(entries)
    horizon = known.since
    if horizon is None:
        horizon = first_run[placed[-1].name] if placed else math.inf
    unplaced = (entry for entry in entries if places[entry.name] is None)
    older = sorted(
        (e for e in unplaced if e.commit is None or first_run[e.name] < horizon),
        key=lambda entry: (-first_run[entry.name], -entry.started),
    )
    return Ancestors([*placed, *older], by_clock=bool(older and known.edges))


def earlier_pushes(
    run: Summary, earlier: Sequence[IndexEntry], *, is_target: bool
) -> list[IndexEntry]:
    """The runs of this pull request or branch since its oldest recent red, oldest first.

    Commits are ordered by when they first ran, which neither a rebase nor a re-run changes. On a
    branch that changes are merged into (`is_target`), CI's runs are history already, so this
    gives only a developer's local runs.
    """
    number = run.ci.pull_request if run.ci else None

    def is_same_branch(entry: IndexEntry) -> bool:
        if is_target:
            return run.ci is None and not entry.in_ci and entry.branch == run.branch
        if None not in (number, entry.pull_request):
            return number == entry.pull_request
        return run.branch is not None and entry.branch == run.branch

    own = [entry for entry in earlier if entry.run_id != run.run_id and is_same_branch(entry)]
    first_run = _first_runs(own)
    now = min((e.started for e in own if e.commit and e.commit == run.commit), default=math.inf)
    pushes = sorted(
        (entry for entry in own if first_run[entry.name] <= now),
        key=lambda entry: (first_run[entry.name], entry.started),
    )[-_MOST_PUSHES:]
    reds = (place for place, entry in enumerate(pushes) if entry.verdict == "fail")
    return pushes[next(reds, len(pushes)) :]


def _first_runs(entries: Sequence[IndexEntry]) -> dict[str, float]:
    """For each entry, when its commit first ran."""
    first: dict[str, float] = {}
    for entry in sorted(entries, key=lambda entry: entry.started):
        first.setdefault(entry.commit or entry.name, entry.started)
    return {entry.name: first[entry.commit or entry.name] for entry in entries}
