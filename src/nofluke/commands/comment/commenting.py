"""Choose the runs to comment on, and post each. What the host refuses is only skipped."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct

from nofluke.audit.triage.client import Clock, NotFetched
from nofluke.formats.http import Session
from nofluke.hosts.comments.hosts import Host, NoComment, find_host, is_gitlab
from nofluke.hosts.comments.keeping import Action, Draft, Outcome, keep
from nofluke.hosts.comments.marker import marker_of, topic_of
from nofluke.hosts.comments.thread import Thread
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.report.comment import comment_text
from nofluke.store.ci_job import CiJob, ci_job
from nofluke.store.find import find_run
from nofluke.store.index import all_entries, readable, summaries
from nofluke.store.shared import was_pulled


class CommentOptions(NamedTuple):
    always: bool = False
    job: str | None = None
    author: str | None = None
    number: int | None = None
    clock: Clock = Clock()


class Posted(Struct, frozen=True):
    """`reason` says why a comment was skipped."""

    suite: str
    action: Action
    url: str | None
    reason: str | None


def runs_to_tell(names: Sequence[str]) -> list[Summary]:
    """With no names: the latest run made here, and this job's latest of each other suite."""
    if names:
        return [find_run(name).summary for name in names]
    own = [entry for entry in all_entries() if not was_pulled(entry.folder)]
    if own and own[0].problem:
        find_run(own[0].name)  # raises, since an earlier run is no answer
    runs = summaries(readable(own))
    if (latest := next(runs, None)) is None:
        raise UsageError("there is no run to comment on", fix="Run the evals first, in this job.")
    job = ci_job()
    if job and job.ci.run_id and latest.ci and latest.ci.run_id and _is_elsewhere(latest, job):
        raise UsageError(
            f"the latest run here, {latest.run_id}, is not this pull request's",
            fix="Run the evals first, in this job, or name the run.",
        )
    chosen = {topic_of(latest, None): latest}
    for run in runs if latest.ci and latest.ci.run_id else ():
        if run.ci != latest.ci:
            break
        chosen.setdefault(topic_of(run, None), run)
    return list(reversed(chosen.values()))


def _is_elsewhere(run: Summary, job: CiJob) -> bool:
    own = run.ci and run.ci.pull_request
    return None not in (own, job.ci.pull_request) and own != job.ci.pull_request


def comment(
    runs: Sequence[Summary], options: CommentOptions, say: Callable[[str], None]
) -> list[Posted]:
    async def post_all() -> list[Outcome]:
        return list(await asyncio.gather(*(_post(run, options, say) for run in runs)))

    outcomes = asyncio.run(post_all())
    return [Posted(run.suite, *outcome) for run, outcome in zip(runs, outcomes, strict=True)]


async def _post(run: Summary, options: CommentOptions, say: Callable[[str], None]) -> Outcome:
    job = ci_job()
    try:
        host = find_host(_request_number(run, job, options))
    except NoComment as why:
        return Outcome("skipped", reason=str(why))
    marker = marker_of(run, options.job)
    text = comment_text(run, job=options.job, log_url=host.log_url)
    draft = Draft(marker, f"{marker}\n{text}", _head(job), options.always or run.verdict != "pass")
    async with Session(host.endpoint.url, {"User-Agent": "nofluke", **host.headers}) as session:
        thread = Thread(session, host, options.author, options.clock, say)
        try:
            return await keep(thread, draft, options.clock)
        except NotFetched as refusal:
            return Outcome("skipped", reason=_why_refused(refusal, host))


def _request_number(run: Summary, job: CiJob | None, options: CommentOptions) -> int:
    if run.shard:
        raise NoComment("A shard has no verdict. Comment after `nofluke merge`.")
    if run.origin in ("measure", "oracle"):
        raise NoComment("This run was not judged.")
    if options.number:
        return options.number
    if job and job.is_queued:
        raise NoComment("This job is a merge queue's, which tests other changes too.")
    if number := (job and job.ci.pull_request) or (run.ci and run.ci.pull_request):
        return number
    raise NoComment("This job is not for a pull or merge request.")


def _head(job: CiJob | None) -> str | None:
    """GitLab names the head apart only where it tests a merge."""
    if job is None or job.ci.pull_request is None:
        return None
    return job.head or (job.commit if is_gitlab() and not job.merges_first else None)


def _why_refused(refusal: NotFetched, host: Host) -> str:
    if refusal.status in (401, 403, 404):
        return f"The token may not comment here ({refusal}). {host.how_to_allow}"
    return f"The comment could not be posted: {refusal}. The verdict is in the job's log."
