"""GitLab CI: its job, its merge requests and its pipeline file."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from nofluke.hosts.host import (
    CiJob,
    CommentApi,
    Host,
    NoComment,
    as_commit,
    as_number,
    setting,
    variable,
)
from nofluke.model.summary import Ci

if TYPE_CHECKING:
    from nofluke.hosts.workflows import WorkflowPlan

_TOKENS = ("NOFLUKE_GITLAB_TOKEN", "GITLAB_TOKEN")
_HOW_TO_ALLOW = (
    f"Put a personal or project access token with the api scope in the variable {_TOKENS[0]}, "
    "masked and not protected."
)

_PIPELINE, _INCLUDED = ".gitlab-ci.yml", ".gitlab/nofluke.yml"
_NEXT = """\
Next: under Settings > CI/CD > Variables, add your provider's key and NOFLUKE_GITLAB_TOKEN, which
pushes history and comments: a personal access token, or on a paid plan a project access token
(Developer; scopes api and write_repository).
Mask them, but they must not be protected: merge request pipelines get no protected variable.
Then commit."""
_INCLUDE = f"""\
{_PIPELINE} was left alone. Add this to it:
  include:
    - local: {_INCLUDED}
The job joins the pipelines that you have, in the .post stage, and makes none of its own. It
comments only in merge request pipelines, which `workflow: rules` can switch on for every job."""
_UNKNOWN_SOURCE = (
    "This copy of nofluke does not say where it came from, so also set the variable NOFLUKE_SOURCE "
    "to its git URL."
)


class GitLab(Host):
    job_variables = ("GITLAB_CI", "CI_PIPELINE_ID")
    api_variables = ("CI_API_V4_URL",)

    def job(self) -> CiJob:
        def of_request(field: str) -> str | None:
            return variable(f"CI_MERGE_REQUEST_{field}", f"CI_EXTERNAL_PULL_REQUEST_{field}")

        number, retries = as_number(of_request("IID")), as_number(variable("CI_JOB_RETRY_COUNT"))
        attempt = None if retries is None else retries + 1
        source = variable("CI_PIPELINE_SOURCE") or ""
        commit, head = variable("CI_COMMIT_SHA"), of_request("SOURCE_BRANCH_SHA")
        merges_first = of_request("EVENT_TYPE") == "merged_result"
        return CiJob(
            Ci(variable("CI_PIPELINE_ID"), attempt, number, of_request("TARGET_BRANCH_NAME")),
            commit=commit,
            head=head,
            # GitLab names the request's own commit separately only when it tests a merge.
            pushed=head or (None if merges_first else commit),
            branch=of_request("SOURCE_BRANCH_NAME")
            or variable("CI_COMMIT_BRANCH", "CI_COMMIT_REF_NAME"),
            default_branch=variable("CI_DEFAULT_BRANCH"),
            is_proposal=number is not None or source.endswith("request_event"),
            is_tag=bool(variable("CI_COMMIT_TAG")),
            has_secrets=variable("CI_COMMIT_REF_PROTECTED") == "true",
            is_unprompted=source in ("schedule", "web"),
            is_queued=of_request("EVENT_TYPE") == "merge_train",
            merges_first=merges_first,
            base=as_commit(of_request("DIFF_BASE_SHA")),
            target=as_commit(of_request("TARGET_BRANCH_SHA")),
            before=as_commit(variable("CI_COMMIT_BEFORE_SHA")),
        )

    def comment_api(self, number: int) -> CommentApi:
        from nofluke.hosts.rest import Endpoint, api_url, checked_token, web_link

        name = next(filter(setting, _TOKENS), None)
        if name is None:
            raise NoComment(f"There is no token, and the job's own cannot comment. {_HOW_TO_ALLOW}")
        # A fork's pipeline runs in the fork, but the merge request belongs to the parent project.
        project = setting("CI_MERGE_REQUEST_PROJECT_ID", "CI_PROJECT_ID")
        if not (project.isdecimal() and setting("CI_API_V4_URL")):
            raise NoComment("CI_PROJECT_ID and CI_API_V4_URL do not say where the project is.")
        token = checked_token(setting(name), name)
        url = api_url("CI_API_V4_URL", "Give one such as https://HOST/api/v4.")
        request = f"projects/{project}/merge_requests/{number}"
        home = setting("CI_MERGE_REQUEST_PROJECT_URL", "CI_PROJECT_URL")
        page = f"{home}/-/merge_requests/{number}"
        return CommentApi(
            Endpoint(url, token, {"PRIVATE-TOKEN": token}),
            request=request,
            comments=f"{request}/notes",
            one_comment=f"{request}/notes",
            edit_method="PUT",
            head_keys=("sha",),
            author_keys=("author", "username"),
            link=lambda note: f"{page}#note_{note['id']}" if home else None,
            how_to_allow=_HOW_TO_ALLOW,
            log_url=web_link(setting("CI_JOB_URL")),
        )

    def workflow_files(self, root: Path) -> list[Path]:
        return [root / (_INCLUDED if (root / _PIPELINE).exists() else _PIPELINE)]

    def workflows(self, plan: "WorkflowPlan") -> tuple[dict[Path, str], str]:
        from nofluke.hosts.workflows import template_text

        (file,), requirement = self.workflow_files(plan.root), plan.source.pip_requirement
        values = plan._asdict() | {
            "is_included": file.name != _PIPELINE,
            "source": requirement,
            "requirement": shlex.quote(requirement) if requirement else '"git+$NOFLUKE_SOURCE"',
            "folder": shlex.quote(plan.path),
            "setup": plan.setup and shlex.quote(plan.setup),
            "command": plan.command or f"nofluke run {shlex.quote(plan.path)}",
        }
        steps = [_NEXT] if file.name == _PIPELINE else [_INCLUDE, _NEXT]
        if not requirement:
            steps.append(_UNKNOWN_SOURCE)
        return {file: template_text("gitlab/nofluke.yml", values)}, "\n".join(steps)


HOST = GitLab()
