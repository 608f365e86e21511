"""Keep one comment for each topic on a pull or merge request, holding the newest run.

No host can update a comment atomically, and jobs may race. So a job whose commit is no longer the
request's newest writes nothing, and takes back what it wrote before it knew. Any other reads again
after each write, and all work towards the same result: the oldest comment stays, with the newest
text among them.
"""

import re
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from nofluke.formats.digest import short_digest
from nofluke.hosts.host import CommentApi, value_at
from nofluke.hosts.rest import NotFetched, RateLimited, RestClient, UncertainWrite
from nofluke.model.summary import Summary
from nofluke.report.comment import comment_text

_MOST_READS = 6
# After a write, wait this long for the write of any job that read just before it.
_SECONDS_TO_SETTLE = 2
_REPLACED = "This result has moved to an earlier comment."
_OUT_OF_DATE = (
    "### Evals: see the checks\n\nCommit {} was pushed while an earlier commit's job was writing "
    "here, so that result was taken back. The new commit's checks have its verdict."
)
_MARKER = re.compile(r"<!-- nofluke (\w+) (\d{1,20}) (\d{1,20}) (\d{1,20}) -->")


class CommentMarker(NamedTuple):
    """The hidden first line of a comment, which says what it is about and how new it is.

    `pipeline` is the CI run's id, or 0 if unknown. `started` is in microseconds.
    """

    topic: str
    pipeline: int
    attempt: int
    started: int

    def __str__(self) -> str:
        return f"<!-- nofluke {' '.join(map(str, self))} -->"

    def is_newer_than(self, other: "CommentMarker") -> bool:
        """Compare by pipeline if both have one, since a re-run of an old commit starts late."""
        if self.pipeline and other.pipeline:
            return self[1:] > other[1:]
        return self.started > other.started


class CommentOutcome(Struct, frozen=True):
    """What became of one suite's comment. `reason` says why it was skipped."""

    suite: str
    action: Literal["created", "updated", "skipped"]
    url: str | None = None
    reason: str | None = None


class _Comment(NamedTuple):
    id: int
    marker: CommentMarker
    body: str
    url: str | None


class CommentKeeper:
    """Keeps one run's comment on one request.

    `job` names the CI job. `author` is the token's user name, or None to ask the host.
    """

    def __init__(
        self, client: RestClient, api: CommentApi, run: Summary, job: str | None, author: str | None
    ) -> None:
        self._client, self._api, self._author = client, api, author
        self._suite, self._marker = run.suite, _marker_of(run, job)
        self._body = f"{self._marker}\n{comment_text(run, job=job, log_url=api.log_url)}"
        self._sent: set[CommentMarker] = set()  # of each text that this job may have written

    async def post(self, head: str | None, *, may_create: bool) -> CommentOutcome:
        """Create or update the comment, unless `head` is no longer the request's newest commit."""
        written: CommentOutcome | None = None
        trouble = "other jobs kept changing the comment"
        for _ in range(_MOST_READS):
            try:
                ours = await self._our_comments()
                reason = await self._give_way(ours, head)
                if reason or (written is None and (reason := self._why_skip(ours, may_create))):
                    return CommentOutcome(
                        self._suite, "skipped", ours[0].url if ours else None, reason
                    )
                if ours:
                    written, has_changed = await self._converge(ours, written)
                    if not has_changed:
                        return written
                elif written:
                    return written  # the list is not up to date yet, or someone deleted the comment
                else:
                    written = CommentOutcome(self._suite, "created", (await self._create()).url)
            except UncertainWrite as fault:
                trouble = str(fault)
            except NotFetched:
                if written is None:
                    raise
                return written
            else:
                await self._client.clock.sleep(_SECONDS_TO_SETTLE)
        if written is None:
            raise NotFetched(trouble)
        return written

    def _why_skip(self, ours: list[_Comment], may_create: bool) -> str | None:
        if not (ours or may_create):
            return "The run passed, and there is no earlier comment to correct. --always adds one."
        if any(comment.marker.is_newer_than(self._marker) for comment in ours):
            return "The comment is from a newer run."
        return None

    async def _give_way(self, ours: list[_Comment], head: str | None) -> str | None:
        """If `head` is no longer the newest commit, take back this job's text and say why.

        A slow write may have landed on the newer commit's result after that job had ended.
        """
        newest = head and await self._newest_commit()
        if not newest or newest == head:
            return None
        for comment in (each for each in ours if each.marker in self._sent):
            if comment is ours[0]:
                notice = f"{comment.marker}\n{_OUT_OF_DATE.format(newest[:8])}"
                await self._change(self._api.edit_method, comment, notice)
            else:
                await self._remove(comment)
        return (
            f"Commit {newest[:8]} was pushed since this job started, and its own job will comment."
        )

    async def _converge(
        self, ours: list[_Comment], written: CommentOutcome | None
    ) -> tuple[CommentOutcome, bool]:
        """Leave only the oldest comment, with the newest text. Also says if it wrote anything."""
        kept, *extra = ours
        marker, body = self._marker, self._body
        for comment in ours:
            if comment.marker.is_newer_than(marker):
                marker, body = comment.marker, comment.body
        # Hosts trim a comment's text, so once this job has written, compare only the markers.
        differs = kept.marker != marker or not (written or kept.body.strip() == self._body.strip())
        if differs:
            self._sent.add(marker)
            await self._change(self._api.edit_method, kept, body)
        for comment in extra:
            await self._remove(comment)
        is_own = written is not None and written.action == "created" and not extra
        posted = CommentOutcome(self._suite, "created" if is_own else "updated", kept.url)
        return posted, differs or bool(extra)

    async def _create(self) -> _Comment:
        self._sent.add(self._marker)
        row = await self._client.write("POST", self._api.comments, {"body": self._body})
        self._author = value_at(row, self._api.author_keys) or self._author
        if (comment := self._comment(row)) is None:
            raise NotFetched("the reply was not the new comment")
        return comment

    async def _remove(self, comment: _Comment) -> None:
        try:
            await self._change("DELETE", comment)
        except RateLimited:
            raise
        except NotFetched as refusal:
            if refusal.status != 404:  # a 404 means that another job deleted it first
                await self._change(self._api.edit_method, comment, _REPLACED)

    async def _change(self, method: str, comment: _Comment, body: str | None = None) -> None:
        path = f"{self._api.one_comment}/{comment.id}"
        await self._client.write(method, path, {"body": body} if body else None)

    async def _newest_commit(self) -> str | None:
        """The request's newest commit, if the host will say."""
        try:
            found = value_at(await self._client.get(self._api.request), self._api.head_keys)
        except RateLimited:
            raise
        except NotFetched:
            return None
        return found if isinstance(found, str) else None

    async def _our_comments(self) -> list[_Comment]:
        """Our comments on the topic, oldest first. Anyone can paste a marker, so check who did."""
        found = {}
        async for page in self._client.pages(self._api.comments):
            if not isinstance(page, list):
                raise NotFetched("the reply was not a list of comments")
            for row in page:
                comment = self._comment(row)
                if (
                    comment
                    and comment.marker.topic == self._marker.topic
                    and await self._is_ours(row)
                ):
                    found[comment.id] = comment
        return [found[number] for number in sorted(found)]

    async def _is_ours(self, row: Any) -> bool:
        if self._author is None:
            try:
                self._author = value_at(await self._client.get("user"), self._api.author_keys[1:])
            except NotFetched as refusal:
                if refusal.status not in (401, 403, 404) or self._api.job_author is None:
                    raise
            self._author = self._author or self._api.job_author
        return self._author is not None and value_at(row, self._api.author_keys) == self._author

    def _comment(self, row: Any) -> _Comment | None:
        number, body = value_at(row, ["id"]), value_at(row, ["body"])
        if not (
            isinstance(number, int) and isinstance(body, str) and (found := _MARKER.match(body))
        ):
            return None
        marker = CommentMarker(found[1], *map(int, found.groups()[1:]))
        return _Comment(number, marker, body, self._api.link(row))


def _marker_of(run: Summary, job: str | None) -> CommentMarker:
    pipeline = (run.ci and run.ci.run_id) or ""
    return CommentMarker(
        topic_of(run, job),
        int(pipeline) if re.fullmatch(r"[0-9]{1,20}", pipeline) else 0,
        (run.ci and run.ci.attempt) or 1,
        max(0, round(run.started_at.timestamp() * 1e6)),
    )


def topic_of(run: Summary, job: str | None) -> str:
    """Identify what a comment is about: the suite, how it was run, and the job.

    The fingerprint is left out, so that a push that changes the model still replaces its own
    comment.
    """
    asked = run.asked
    suite = [run.suite, run.suite_dir, asked.file]
    return short_digest([*suite, run.label, asked.set, asked.cases, asked.tags, job])
