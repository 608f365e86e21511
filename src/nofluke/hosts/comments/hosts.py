"""Where the job's pull or merge request is, as GitHub and GitLab each lay it out."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from nofluke.audit.triage.endpoint import Endpoint, api_url, checked_token, find_endpoint

_GITLAB_TOKENS = ("NOFLUKE_GITLAB_TOKEN", "GITLAB_TOKEN")


class NoComment(Exception):
    """Why nothing is posted. That is never a failure of the job."""


@dataclass(frozen=True)
class Host:
    """The paths are under the API's address. A comment's own is `one_comment` and its id.

    `head_keys` and `author_keys` lead to those values in a reply. `job_author` is who writes with a
    token that has no user. `anchor`, with a comment's id, is its page where no reply gives that.
    """

    endpoint: Endpoint
    headers: Mapping[str, str] = field(repr=False)
    request: str
    comments: str
    one_comment: str
    edit_method: str
    head_keys: tuple[str, ...]
    author_keys: tuple[str, str]
    how_to_allow: str
    log_url: str | None
    job_author: str | None = None
    anchor: str | None = None


def is_gitlab() -> bool:
    on_github = _variable("GITHUB_ACTIONS", "GITHUB_RUN_ID")
    return not on_github and bool(_variable("GITLAB_CI", "CI_PIPELINE_ID", "CI_API_V4_URL"))


def find_host(number: int) -> Host:
    return _gitlab(number) if is_gitlab() else _github(number)


def _github(number: int) -> Host:
    repository = _variable("GITHUB_REPOSITORY")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise NoComment("GITHUB_REPOSITORY does not name the repository as OWNER/REPO.")
    endpoint = find_endpoint()
    if endpoint.token is None:
        raise NoComment("There is no token. Give this step `GH_TOKEN: ${{ github.token }}`.")
    server, run_id = _variable("GITHUB_SERVER_URL"), _variable("GITHUB_RUN_ID")
    return Host(
        endpoint,
        {"Accept": "application/vnd.github+json", "Authorization": f"Bearer {endpoint.token}"},
        request=f"repos/{repository}/pulls/{number}",
        comments=f"repos/{repository}/issues/{number}/comments",
        one_comment=f"repos/{repository}/issues/comments",
        edit_method="PATCH",
        head_keys=("head", "sha"),
        author_keys=("user", "login"),
        how_to_allow="That is usual for a pull request from a fork. Any other needs "
        "`permissions: pull-requests: write`.",
        log_url=_link(f"{server}/{repository}/actions/runs/{run_id}") if run_id else None,
        job_author="github-actions[bot]",
    )


def _gitlab(number: int) -> Host:
    allow = (
        f"Put a project access token with the api scope in the variable {_GITLAB_TOKENS[0]}, "
        "masked and not protected."
    )
    name = next(filter(_variable, _GITLAB_TOKENS), None)
    if name is None:
        raise NoComment(f"There is no token, and the job's own cannot comment. {allow}")
    # A fork's pipeline runs in the fork, and the request is the parent's.
    project = _variable("CI_MERGE_REQUEST_PROJECT_ID", "CI_PROJECT_ID")
    if not (project.isdecimal() and _variable("CI_API_V4_URL")):
        raise NoComment("CI_PROJECT_ID and CI_API_V4_URL do not say where the project is.")
    token = checked_token(_variable(name), name)
    request = f"projects/{project}/merge_requests/{number}"
    page = _variable("CI_MERGE_REQUEST_PROJECT_URL", "CI_PROJECT_URL")
    return Host(
        Endpoint(api_url("CI_API_V4_URL"), token),
        {"PRIVATE-TOKEN": token},
        request=request,
        comments=f"{request}/notes",
        one_comment=f"{request}/notes",
        edit_method="PUT",
        head_keys=("sha",),
        author_keys=("author", "username"),
        how_to_allow=allow,
        log_url=_link(_variable("CI_JOB_URL")),
        anchor=f"{page}/-/merge_requests/{number}#note_" if page else None,
    )


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _link(url: str) -> str | None:
    return quote(url, safe=":/%")[:500] if url.startswith(("https://", "http://")) else None
