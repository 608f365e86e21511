"""Which commit, branch and CI job a run came from.

A run enters the baseline when its `branch` is its `default_branch`, so the two are equal only for
code that is known to be merged.
"""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from nofluke.formats.digest import short_digest
from nofluke.hosts.host import CiJob
from nofluke.hosts.registry import ci_job
from nofluke.model.summary import Ci
from nofluke.store.accepted import ACCEPTED_FILE
from nofluke.store.git import ask_git, repository_of

_USUAL_DEFAULTS = ("main", "master", "trunk")


class Provenance(NamedTuple):
    """Where a run came from.

    `tree` is what was checked out. In a pull request, `commit` is the request's own commit and not
    the test merge.
    """

    commit: str | None = None
    tree: str | None = None
    dirty: bool | None = None
    branch: str | None = None
    default_branch: str | None = None
    ci: Ci | None = None
    edits: str | None = None


def provenance(folder: Path, inputs: Collection[Path] = ()) -> Provenance:
    """Describe the checkout in `folder`, and the CI job if there is one.

    `inputs` are the files that the run reads. An untracked file makes the checkout dirty only if it
    is one of them.
    """
    checkout, job = _checkout(folder, inputs), ci_job()
    return checkout if job is None else _in_job(checkout, job)


def _checkout(folder: Path, inputs: Collection[Path]) -> Provenance:
    if not (repository_of(folder) or "GIT_DIR" in os.environ):
        return Provenance()
    asked = ("HEAD", "HEAD^{tree}", "--symbolic-full-name", "HEAD", "--show-toplevel")
    # Without this setting, a tag that is called HEAD would hide the branch.
    head = ask_git(folder, "-c", "core.warnAmbiguousRefs=false", "rev-parse", *asked)
    if head is None:
        return Provenance()
    commit, tree, ref, top = head.split("\n", 3)
    branch = None if ref == "HEAD" else ref.removeprefix("refs/heads/")
    dirty = _is_dirty(Path(top), inputs)
    edits = edits_since(folder, commit) if dirty else None
    return Provenance(commit, tree, dirty, branch, default_branch(folder), edits=edits)


def edits_since(folder: Path, commit: str) -> str | None:
    """A digest of how the commit's files differ today, or None if they do not.

    It stays the same when those edits are committed. New files are left out, since runs write
    some, and so are the accepted counts.
    """
    options = ("--patch", "--full-index", "--no-renames", "--diff-filter=a")
    patch = ask_git(
        folder, "diff-index", *options, commit, "--", ":/", f":(top,exclude)*{ACCEPTED_FILE}"
    )
    return short_digest(patch) if patch else None


def _in_job(checkout: Provenance, job: CiJob) -> Provenance:
    """Add what the CI job says, trusting it only for the commit that it was started for."""
    as_started = None in (checkout.commit, job.commit) or checkout.commit in (job.commit, job.head)
    commit = (job.head if as_started else None) or checkout.commit or job.commit
    branch = (job.branch if as_started or job.is_proposal else None) or checkout.branch
    default = job.default_branch or checkout.default_branch
    if default is None and branch in _USUAL_DEFAULTS and not job.is_proposal:
        default = branch
    if job.is_tag:
        branch = None
    elif branch and branch == default and (job.is_proposal or not (as_started or job.is_own_code)):
        branch = f"unmerged:{branch}"  # no real branch has a colon in its name
    return checkout._replace(commit=commit, branch=branch, default_branch=default, ci=job.ci)


def _is_dirty(top: Path, inputs: Collection[Path]) -> bool:
    if ask_git(top, "status", "--porcelain", "--untracked-files=no"):
        return True
    others = ask_git(top, "ls-files", "-z", "--others", "--exclude-standard") if inputs else None
    untracked = {top / name for name in (others or "").split("\0")}
    return any(path.resolve() in untracked for path in inputs)


def default_branch(folder: Path) -> str | None:
    """The default branch, as far as the clone can tell without the network."""
    if remote := ask_git(folder, "symbolic-ref", "-q", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("refs/remotes/origin/")
    places = ("refs/heads", "refs/remotes/origin")
    wanted = {f"{place}/{name}": name for name in _USUAL_DEFAULTS for place in places}
    refs = (ask_git(folder, "for-each-ref", "--format=%(refname)", *wanted) or "").split()
    return next((name for ref, name in wanted.items() if ref in refs), None)
