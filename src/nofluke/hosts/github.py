"""GitHub Actions: its job, its pull requests, its step summary and outputs, and its workflows."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nofluke.formats.escape import markdown, plain
from nofluke.hosts.host import (
    CiJob,
    CommentApi,
    Host,
    NoComment,
    as_commit,
    as_number,
    setting,
    value_at,
    variable,
)
from nofluke.model.errors import UsageError
from nofluke.model.summary import Ci

if TYPE_CHECKING:
    from yarl import URL

    from nofluke.hosts.rest import Endpoint
    from nofluke.hosts.workflows import WorkflowPlan
    from nofluke.store.runs import StoredRun

_PUBLIC_API = "https://api.github.com"
# GitHub allows 900 requests a minute on the servers that it runs.
_SECONDS_BETWEEN_REQUESTS = 60 / 800

_PULL_REF = re.compile(r"refs/pull/(\d+)/|refs/heads/gh-readonly-queue/.+/pr-(\d+)-")
# For other events the ref may be the default branch while the job checks out a fork's code.
_OWN_CODE_EVENTS = (None, "push", "schedule")

# GitHub drops the whole of a step summary that is larger than this.
SUMMARY_BYTES = 1024 * 1024
# A long report leaves this much free, so that later runs in the step can state their verdicts.
_SPARE_BYTES = 64 * 1024
_SHORT_REPORT_BYTES = 512
_WORST_FIRST = ("fail", "untrusted", "pass")

_NEXT = (
    "Next: add your provider's key to the repository's secrets, check `setup` and `env` in "
    "nofluke.yml, and commit."
)
_UNKNOWN_SOURCE = """\
The workflows cannot install nofluke yet: this copy does not say which git URL it came from.
Set the repository variable NOFLUKE_SOURCE to that URL, or delete the two workflows and run
`nofluke init --github --source URL`."""


class GitHub(Host):
    job_variables = ("GITHUB_ACTIONS", "GITHUB_RUN_ID")

    def job(self) -> CiJob:
        event, name = _WebhookEvent(), variable("GITHUB_EVENT_NAME")
        ref = variable("GITHUB_REF") or ""
        is_tag = ref.startswith("refs/tags/") or variable("GITHUB_REF_TYPE") == "tag"
        own = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
        own = own if ref else variable("GITHUB_REF_NAME")
        number = _pull_request_number(event, ref)
        head_branch = variable("GITHUB_HEAD_REF") or event.text("pull_request.head.ref")
        queued_for = event.text("merge_group.base_ref")
        base = variable("GITHUB_BASE_REF") or event.text("pull_request.base.ref") or queued_for
        # pull_request_target checks out the base, which must not be taken for the request's head.
        head = None if name == "pull_request_target" else event.text("pull_request.head.sha")
        source = event.text("pull_request.head.repo.full_name")
        is_own_branch = name in ("push", "schedule", "workflow_dispatch") or (
            source is not None and source == variable("GITHUB_REPOSITORY")
        )
        return CiJob(
            Ci(
                variable("GITHUB_RUN_ID"),
                as_number(variable("GITHUB_RUN_ATTEMPT")),
                number,
                base and base.removeprefix("refs/heads/"),
            ),
            commit=variable("GITHUB_SHA"),
            head=head,
            pushed=head,
            branch=head_branch or own,
            # A schedule runs on the default branch, and its payload may not name the repository.
            default_branch=own if name == "schedule" else event.text("repository.default_branch"),
            is_proposal=bool(number or head_branch)
            or (name or "").startswith(("pull_request", "merge_group")),
            is_tag=is_tag,
            has_secrets=is_own_branch and variable("GITHUB_ACTOR") != "dependabot[bot]",
            is_unprompted=name in ("schedule", "workflow_dispatch"),
            is_own_code=name in _OWN_CODE_EVENTS,
            is_queued=name == "merge_group",
            merges_first=ref.endswith("/merge"),
            target=as_commit(event.text("pull_request.base.sha")),
            before=as_commit(event.text("before")) if name in (None, "push") else None,
        )

    def comment_api(self, number: int) -> CommentApi:
        from nofluke.hosts.rest import web_link

        repository = setting("GITHUB_REPOSITORY")
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
            raise NoComment("GITHUB_REPOSITORY does not name the repository as OWNER/REPO.")
        endpoint = find_endpoint()
        if endpoint.token is None:
            raise NoComment("There is no token. Give this step `GH_TOKEN: ${{ github.token }}`.")
        server, run_id = setting("GITHUB_SERVER_URL"), setting("GITHUB_RUN_ID")
        return CommentApi(
            endpoint,
            request=f"repos/{repository}/pulls/{number}",
            comments=f"repos/{repository}/issues/{number}/comments",
            one_comment=f"repos/{repository}/issues/comments",
            edit_method="PATCH",
            head_keys=("head", "sha"),
            author_keys=("user", "login"),
            link=lambda comment: comment.get("html_url"),
            how_to_allow="That is usual for a pull request from a fork. Any other needs "
            "`permissions: pull-requests: write`.",
            log_url=web_link(f"{server}/{repository}/actions/runs/{run_id}") if run_id else None,
            job_author="github-actions[bot]",
        )

    def workflow_files(self, root: Path) -> list[Path]:
        return [root / ".github/workflows" / name for name in ("nofluke.yml", "nofluke-weekly.yml")]

    def workflows(self, plan: "WorkflowPlan") -> tuple[dict[Path, str], str]:
        from nofluke.hosts.workflows import template_text

        files = self.workflow_files(plan.root)
        texts = {file: template_text(f"github/{file.name}", plan._asdict()) for file in files}
        return texts, _NEXT if plan.source.is_known else f"{_NEXT}\n{_UNKNOWN_SOURCE}"

    def publish(self, runs: Sequence["StoredRun"]) -> list[str]:
        lines = _append("GITHUB_OUTPUT", lambda path: _outputs(runs, path))
        lines += _append("GITHUB_STEP_SUMMARY", lambda path: _summary(runs, _room(path)))
        if _in_actions():
            from nofluke.report.annotations import annotations

            lines += annotations([run.summary for run in runs])
        return lines

    def publish_warnings(self, warnings: Sequence[str]) -> list[str]:
        if not _in_actions():
            return []
        from nofluke.report.annotations import annotation

        text = "".join(f"- **Warning:** {markdown(warning)}\n" for warning in warnings)
        size = len(text.encode())
        lines = _append("GITHUB_STEP_SUMMARY", lambda path: text if size < _room(path) else "")
        return lines + [annotation("warning", warning, title="nofluke") for warning in warnings]


HOST = GitHub()


class _WebhookEvent:
    """The payload of the event that started the job. A missing or broken one reads as empty."""

    def __init__(self) -> None:
        try:
            self._payload = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        except (KeyError, OSError, ValueError, RecursionError):
            self._payload = None

    def get(self, path: str) -> Any:
        return value_at(self._payload, path.split("."))

    def text(self, path: str) -> str | None:
        value = self.get(path)
        return str(value) if value and isinstance(value, str | int) else None


def _pull_request_number(event: _WebhookEvent, ref: str) -> int | None:
    if in_ref := _PULL_REF.match(ref):
        return as_number(in_ref[1] or in_ref[2])
    commented_on = event.text("issue.number") if event.get("issue.pull_request") else None
    return as_number(event.text("pull_request.number") or commented_on)


def find_endpoint() -> "Endpoint":
    """The REST API's address, and a token from the environment or from `gh`."""
    from nofluke.hosts.rest import api_url, checked_token

    fix = "Unset it for github.com, or give one such as https://HOST/api/v3."
    url = api_url("GITHUB_API_URL", fix, _PUBLIC_API)
    if name := next(filter(setting, ("GH_TOKEN", "GITHUB_TOKEN")), None):
        return endpoint_at(url, checked_token(setting(name), name))
    token = _token_from_gh(_web_host(url))
    return endpoint_at(url, checked_token(token, "gh auth token") if token else None)


def endpoint_at(url: "URL", token: str | None) -> "Endpoint":
    from nofluke.hosts.rest import Endpoint

    headers = {"Accept": "application/vnd.github+json"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    is_run_by_github = _web_host(url) == "github.com" or _web_host(url).endswith(".ghe.com")
    return Endpoint(
        url,
        token,
        headers,
        seconds_between_requests=_SECONDS_BETWEEN_REQUESTS if is_run_by_github else 0,
        rate_limit_hint="" if token else " (a token in GH_TOKEN raises it)",
    )


def enterprise_host(url: "URL") -> str | None:
    """The name of an Enterprise server, which `gh --repo` needs in front of OWNER/REPO."""
    host = _web_host(url)
    return host if url.scheme == "https" and host != "github.com" else None


def _web_host(url: "URL") -> str:
    host = url.host or ""
    return host.removeprefix("api.") if host.endswith((".github.com", ".ghe.com")) else host


def _token_from_gh(host: str) -> str:
    # Naming the host keeps the token for github.com from being sent to any other.
    command = ["gh", "auth", "token", "--hostname", host]
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else ""


def _in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS", "").lower() in ("true", "1")


def _append(name: str, text_for: Callable[[Path], str]) -> list[str]:
    """Append to the file that the variable `name` points at. Returns a warning if that fails."""
    if not (path := os.environ.get(name)):
        return []
    try:
        text = text_for(Path(path))
        with Path(path).open("ab") as file:
            # What another command wrote may end in mid-line.
            gap = "\n" if text and file.seekable() and file.tell() else ""
            file.write((gap + text).encode(errors="replace"))
    except Exception as error:  # even a bug in nofluke must not turn a verdict into exit 4
        return [plain(f"warning: ${name} was not written: {error}")]
    return []


def _room(path: Path) -> int:
    return SUMMARY_BYTES - 1 - (path.stat().st_size if path.exists() else 0)


def _summary(runs: Sequence["StoredRun"], room: int) -> str:
    """The runs' reports in at most `room` bytes, the worst verdict first."""
    from nofluke.report.markdown import markdown_report
    from nofluke.report.view import view_of

    parts = []
    ordered = sorted(runs, key=lambda run: _WORST_FIRST.index(run.summary.verdict))
    for number, run in enumerate(ordered):
        share = max((room - _SPARE_BYTES) // (len(runs) - number), room // (8 * len(runs)))
        parts.append(markdown_report(view_of(run), min(room, max(share, _SHORT_REPORT_BYTES))))
        room -= len(parts[-1].encode())
    if not any(parts):
        raise UsageError("the step's summary is already at GitHub's limit of 1 MiB")
    return "".join(parts)


def _outputs(runs: Sequence["StoredRun"], path: Path) -> str:
    """The step's outputs, or nothing if an earlier run in the step had a worse verdict.

    GitHub keeps the last value of an output, so writing again would hide that verdict.
    """
    from nofluke.gate.measure import pass_rate

    verdict = min((run.summary.verdict for run in runs), key=_WORST_FIRST.index)
    rate = pass_rate([case for run in runs for case in run.summary.active.values()]).mean
    run_ids = " ".join(plain(run.summary.run_id) for run in runs)
    written = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    before = dict(line.split("=", 1) for line in written.splitlines() if "=" in line)
    worse = _WORST_FIRST[: _WORST_FIRST.index(verdict)]
    if before.get("verdict") in worse and before.get("run_id", run_ids) != run_ids:
        return ""
    shown_rate = "" if rate is None else round(rate, 6)
    return f"verdict={verdict}\npass_rate={shown_rate}\nrun_id={run_ids}\n"
