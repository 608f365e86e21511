"""What GitHub Actions and GitLab CI say about the job that is running."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.model.summary import Ci

_PULL_REF = re.compile(r"refs/pull/(\d+)/|refs/heads/gh-readonly-queue/.+/pr-(\d+)-")
# With these events the ref is the default branch, whatever code the job goes on to check out.
_OWN_CODE_EVENTS = (None, "push", "schedule")


class CiJob(NamedTuple):
    """`commit` and `branch` are what the job was started for, which it may not have checked out.

    `head` is a pull request's own commit. `is_proposal` marks code that is not merged: a pull
    request or a merge queue. `is_own_code` says that another checkout is still this repository's.
    `merges_first` says that `commit` is a test merge. `base` is the commit that a queue's group or
    a merge request's diff starts from, `target` the tip of the branch to merge into, and
    `before` what the branch was before this push.
    """

    ci: Ci
    commit: str | None = None
    head: str | None = None
    branch: str | None = None
    default_branch: str | None = None
    is_proposal: bool = False
    is_tag: bool = False
    is_own_code: bool = True
    is_queued: bool = False
    merges_first: bool = False
    base: str | None = None
    target: str | None = None
    before: str | None = None


def ci_job() -> CiJob | None:
    if _variable("GITHUB_ACTIONS") or _variable("GITHUB_RUN_ID"):
        return _github()
    if _variable("GITLAB_CI") or _variable("CI_PIPELINE_ID"):
        return _gitlab()
    return CiJob(Ci()) if os.environ.get("CI", "").lower() in ("true", "1") else None


def _variable(*names: str) -> str | None:
    found = next(filter(None, map(os.environ.get, names)), None)
    return found and found.encode(errors="replace").decode()


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,15}", text) else None


def _commit(text: str | None) -> str | None:
    """Zeros stand for no commit."""
    return text if text and re.fullmatch(r"[0-9a-f]{40,64}", text) and text.strip("0") else None


class _Event:
    """The webhook payload. A missing or broken one says nothing."""

    def __init__(self) -> None:
        try:
            self._payload = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        except (KeyError, OSError, ValueError, RecursionError):
            self._payload = None

    def get(self, path: str) -> Any:
        value = self._payload
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def text(self, path: str) -> str | None:
        value = self.get(path)
        return str(value) if value and isinstance(value, str | int) else None


def _github() -> CiJob:
    event, name = _Event(), _variable("GITHUB_EVENT_NAME")
    ref = _variable("GITHUB_REF") or ""
    is_tag = ref.startswith("refs/tags/") or _variable("GITHUB_REF_TYPE") == "tag"
    own = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
    own = own if ref else _variable("GITHUB_REF_NAME")
    number = _github_pull_request(event, ref)
    head_branch = _variable("GITHUB_HEAD_REF") or event.text("pull_request.head.ref")
    queued_for = event.text("merge_group.base_ref")
    base = _variable("GITHUB_BASE_REF") or event.text("pull_request.base.ref") or queued_for
    return CiJob(
        Ci(
            _variable("GITHUB_RUN_ID"),
            _number(_variable("GITHUB_RUN_ATTEMPT")),
            number,
            base and base.removeprefix("refs/heads/"),
        ),
        commit=_variable("GITHUB_SHA"),
        # pull_request_target checks out the base, which must not be passed off as the head.
        head=None if name == "pull_request_target" else event.text("pull_request.head.sha"),
        branch=head_branch or own,
        # A schedule runs on the default branch, and its payload may not name the repository.
        default_branch=own if name == "schedule" else event.text("repository.default_branch"),
        is_proposal=bool(number or head_branch)
        or (name or "").startswith(("pull_request", "merge_group")),
        is_tag=is_tag,
        is_own_code=name in _OWN_CODE_EVENTS,
        is_queued=name == "merge_group",
        merges_first=ref.endswith("/merge"),
        base=_commit(event.text("merge_group.base_sha")),
        target=_commit(event.text("pull_request.base.sha")),
        before=_commit(event.text("before")) if name in (None, "push") else None,
    )


def _github_pull_request(event: _Event, ref: str) -> int | None:
    if in_ref := _PULL_REF.match(ref):
        return _number(in_ref[1] or in_ref[2])
    commented_on = event.text("issue.number") if event.get("issue.pull_request") else None
    return _number(event.text("pull_request.number") or commented_on)


def _gitlab() -> CiJob:
    def of_request(field: str) -> str | None:
        return _variable(f"CI_MERGE_REQUEST_{field}", f"CI_EXTERNAL_PULL_REQUEST_{field}")

    number, retries = _number(of_request("IID")), _number(_variable("CI_JOB_RETRY_COUNT"))
    attempt = None if retries is None else retries + 1
    source = _variable("CI_PIPELINE_SOURCE") or ""
    return CiJob(
        Ci(_variable("CI_PIPELINE_ID"), attempt, number, of_request("TARGET_BRANCH_NAME")),
        commit=_variable("CI_COMMIT_SHA"),
        head=of_request("SOURCE_BRANCH_SHA"),
        branch=of_request("SOURCE_BRANCH_NAME")
        or _variable("CI_COMMIT_BRANCH", "CI_COMMIT_REF_NAME"),
        default_branch=_variable("CI_DEFAULT_BRANCH"),
        is_proposal=number is not None or source.endswith("request_event"),
        is_tag=bool(_variable("CI_COMMIT_TAG")),
        is_queued=of_request("EVENT_TYPE") == "merge_train",
        merges_first=of_request("EVENT_TYPE") == "merged_result",
        base=_commit(of_request("DIFF_BASE_SHA")),
        target=_commit(of_request("TARGET_BRANCH_SHA")),
        before=_commit(_variable("CI_COMMIT_BEFORE_SHA")),
    )
