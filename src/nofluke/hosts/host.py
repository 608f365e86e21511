"""What a CI host must provide, and helpers for reading its variables.

Every run imports each host's module, so those import HTTP, templates and reports only on use.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nofluke.model.summary import Ci

if TYPE_CHECKING:
    from nofluke.hosts.rest import Endpoint
    from nofluke.hosts.workflows import WorkflowPlan
    from nofluke.store.runs import StoredRun


class CiJob(NamedTuple):
    """What a host says about the running job. "Request" means a pull or merge request."""

    ci: Ci
    commit: str | None = None  # what the job was started for, which it may not have checked out
    head: str | None = None  # the request's own commit, if the host names it apart from `commit`
    pushed: str | None = None  # the request's newest commit when the job started
    branch: str | None = None
    default_branch: str | None = None
    is_proposal: bool = False  # the code is not merged yet: a request, or a merge queue
    is_tag: bool = False
    has_secrets: bool = False  # it is known to get them, unlike a fork's or Dependabot's job
    is_unprompted: bool = False  # a schedule or a person started it, and no push
    is_own_code: bool = True  # whatever the job checks out is this repository's, not a fork's
    is_queued: bool = False
    merges_first: bool = False  # `commit` is a test merge of the request into its target
    base: str | None = None  # where the request's diff starts
    target: str | None = None  # the tip of the branch to merge into, or the train's car before
    before: str | None = None  # what the branch pointed at before this push


class CommentApi(NamedTuple):
    """Where one request and its comments are. Paths are under the endpoint's address."""

    endpoint: "Endpoint"
    request: str
    comments: str
    one_comment: str  # followed by a comment's id
    edit_method: str
    head_keys: tuple[str, ...]  # the keys that lead to the newest commit in a request's JSON
    author_keys: tuple[str, str]  # the keys that lead to the author's name in a comment's JSON
    link: Callable[[dict[str, Any]], str | None]  # a comment's web page, from its JSON
    how_to_allow: str  # advice for when the token may not comment
    log_url: str | None
    job_author: str | None = None  # who writes with a token that belongs to no user


class NoComment(Exception):
    """Says why no comment is posted. That never fails the job."""


class Host(ABC):
    """All that is particular to one CI host."""

    # If any of these is set, the job runs on this host.
    job_variables: tuple[str, ...]
    # Further variables that choose this host for `nofluke comment` outside a job.
    api_variables: tuple[str, ...] = ()

    @abstractmethod
    def job(self) -> CiJob:
        """Read the running job from the host's variables."""

    @abstractmethod
    def comment_api(self, number: int) -> CommentApi:
        """Locate the request with this number. Raises `NoComment` if that cannot be done."""

    @abstractmethod
    def workflow_files(self, root: Path) -> list[Path]:
        """The files that `init` would write in this repository."""

    @abstractmethod
    def workflows(self, plan: "WorkflowPlan") -> tuple[dict[Path, str], str]:
        """The text of each of those files, and what the user should do next."""

    def publish(self, runs: Sequence["StoredRun"]) -> list[str]:
        """Show the verdicts on the job's page, and return any lines to print in its log.

        Every host is asked, so do nothing unless this one's variables are set. Never raise, since
        that would change the exit code.
        """
        return []

    def publish_warnings(self, warnings: Sequence[str]) -> list[str]:
        """Like `publish`, for warnings that came after the verdict."""
        return []


def variable(*names: str) -> str | None:
    """The first of these variables that is set, as text that can be stored in a summary."""
    found = next(filter(None, map(os.environ.get, names)), None)
    return found and found.encode(errors="replace").decode()


def setting(*names: str) -> str:
    """The first of these variables that is not blank, without the spaces that pasting adds."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def as_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,15}", text) else None


def as_commit(text: str | None) -> str | None:
    """The text if it is a commit's id. Hosts write zeros for no commit."""
    return text if text and re.fullmatch(r"[0-9a-f]{40,64}", text) and text.strip("0") else None


def value_at(value: Any, keys: Sequence[str]) -> Any:
    """The value under these nested keys of parsed JSON, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
