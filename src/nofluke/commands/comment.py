"""`comment`: choose the runs to comment on, and post each. A host's refusal only skips it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nofluke.hosts.comments import CommentKeeper, CommentOutcome, topic_of
from nofluke.hosts.host import CiJob, NoComment
from nofluke.hosts.registry import ci_job, host_for_comments
from nofluke.hosts.rest import Clock, NotFetched, connect
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.report.comment import is_worth_a_comment
from nofluke.store.index import all_entries, find_run, readable, summaries
from nofluke.store.shared_history import was_pulled


class CommentOptions(NamedTuple):
    always: bool = False
    job: str | None = None
    author: str | None = None
    number: int | None = None
    clock: Clock = Clock()


def runs_to_tell(names: Sequence[str]) -> list[Summary]:
    """The runs that are named, or else the latest run of each suite that this job made."""
    if names:
        return [find_run(name).summary for name in names]
    own = [entry for entry in all_entries() if not was_pulled(entry.folder)]
    if own and own[0].problem:
        find_run(own[0].name)  # raises the problem, since an earlier run must not stand in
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
) -> list[CommentOutcome]:
    async def post_all() -> list[CommentOutcome]:
        return list(await asyncio.gather(*(_post(run, options, say) for run in runs)))

    return asyncio.run(post_all())


async def _post(
    run: Summary, options: CommentOptions, say: Callable[[str], None]
) -> CommentOutcome:
    job = ci_job()
    try:
        api = host_for_comments().comment_api(_request_number(run, job, options))
    except NoComment as why:
        return CommentOutcome(run.suite, "skipped", reason=str(why))
    head = job.pushed if job and job.ci.pull_request is not None else None
    async with connect(api.endpoint, options.clock, say) as client:
        keeper = CommentKeeper(client, api, run, options.job, options.author)
        try:
            return await keeper.post(head, may_create=options.always or is_worth_a_comment(run))
        except NotFetched as refusal:
            reason = f"The comment could not be posted: {refusal}. The verdict is in the job's log."
            if refusal.status in (401, 403, 404):
                reason = f"The token may not comment here ({refusal}). {api.how_to_allow}"
            return CommentOutcome(run.suite, "skipped", reason=reason)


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
