"""Keep one comment for each topic on a pull or merge request, holding the newest run.

No host can update a comment atomically, and jobs may race. So a job whose commit is no longer the
request's newest writes nothing. Any other reads again after each write, and all work towards the
same result: the oldest comment stays, with the newest text among them.
"""

import re
from typing import Any, Literal, NamedTuple

import aiohttp
import msgspec

from nofluke.formats.digest import short_digest
from nofluke.hosts.host import CommentApi, value_at
from nofluke.hosts.rest import (
    LONGEST_WAIT,
    TIMEOUT,
    Clock,
    NotFetched,
    RateLimited,
    RestClient,
    rate_limit_wait,
)
from nofluke.model.summary import Summary
from nofluke.model.words import counted

Action = Literal["created", "updated", "skipped"]

_MOST_READS = 6
# After a write, wait this long for the write of any job that read just before it.
_SECONDS_TO_SETTLE = 2
_REPLACED = "This result has moved to an earlier comment."

_SECONDS_AFTER_A_FAULT = 1

_MARKER = re.compile(r"<!-- nofluke (\w+) (\d{1,20}) (\d{1,20}) (\d{1,20}) -->")


class Marker(NamedTuple):
    """The hidden first line of a comment, which says what it is about and how new it is.

    `pipeline` is the CI run's id, or 0 if unknown. `started` is in microseconds.
    """

    topic: str
    pipeline: int
    attempt: int
    started: int

    def __str__(self) -> str:
        return f"<!-- nofluke {' '.join(map(str, self))} -->"

    def is_newer_than(self, other: "Marker") -> bool:
        """Compare by pipeline if both have one, since a re-run of an old commit starts late."""
        if self.pipeline and other.pipeline:
            return self[1:] > other[1:]
        return self.started > other.started


class Draft(NamedTuple):
    """A comment to post. `body` starts with `marker`, and `head` is the commit it is about."""

    marker: Marker
    body: str
    head: str | None
    may_create: bool


class CommentOutcome(NamedTuple):
    action: Action
    url: str | None = None
    reason: str | None = None


class Comment(NamedTuple):
    id: int
    marker: Marker
    body: str
    url: str | None


class _UncertainWrite(Exception):
    """A write may or may not have taken effect, so the comments must be read again first."""


class CommentThread:
    """One request's comments. `author` is the token's user name, or None to ask the host."""

    def __init__(self, client: RestClient, api: CommentApi, author: str | None) -> None:
        self._client, self._api, self._author = client, api, author

    async def head(self) -> str | None:
        """The request's newest commit, if the host will say."""
        try:
            found = value_at(await self._client.get(self._api.request), self._api.head_keys)
        except RateLimited:
            raise
        except NotFetched:
            return None
        return found if isinstance(found, str) else None

    async def ours(self, topic: str) -> list[Comment]:
        """Our comments on a topic, oldest first. Anyone can paste a marker, so authors count."""
        found = {}
        async for page in self._client.pages(self._api.comments):
            if not isinstance(page, list):
                raise NotFetched("the reply was not a list of comments")
            for row in page:
                comment = self._comment(row)
                if comment and comment.marker.topic == topic and await self._is_ours(row):
                    found[comment.id] = comment
        return [found[number] for number in sorted(found)]

    async def create(self, body: str) -> Comment:
        row = await self._write("POST", self._api.comments, body)
        self._author = value_at(row, self._api.author_keys) or self._author
        if (comment := self._comment(row)) is None:
            raise NotFetched("the reply was not the new comment")
        return comment

    async def edit(self, comment: Comment, body: str) -> None:
        await self._write(self._api.edit_method, f"{self._api.one_comment}/{comment.id}", body)

    async def delete(self, comment: Comment) -> None:
        await self._write("DELETE", f"{self._api.one_comment}/{comment.id}", None)

    async def _is_ours(self, row: Any) -> bool:
        if self._author is None:
            try:
                self._author = value_at(await self._client.get("user"), self._api.author_keys[1:])
            except NotFetched as refusal:
                if refusal.status not in (401, 403, 404) or self._api.job_author is None:
                    raise
            self._author = self._author or self._api.job_author
        return self._author is not None and value_at(row, self._api.author_keys) == self._author

    def _comment(self, row: Any) -> Comment | None:
        number, body = value_at(row, ["id"]), value_at(row, ["body"])
        if not (isinstance(number, int) and isinstance(body, str) and (marker := _marker_in(body))):
            return None
        return Comment(number, marker, body, self._api.link(row))

    async def _write(self, method: str, path: str, body: str | None) -> Any:
        url, sent = self._api.endpoint.url / path, None if body is None else {"body": body}
        try:
            async with self._client.session.request(method, url, TIMEOUT, json=sent) as reply:
                status, headers, data = reply.status, reply.headers, await reply.read()
        except (aiohttp.ClientError, TimeoutError):
            await self._client.clock.sleep(_SECONDS_AFTER_A_FAULT)
            raise _UncertainWrite("the connection failed") from None
        if status < 300:
            try:
                return msgspec.json.decode(data)
            except ValueError:
                return None
        refusal = self._client.refusal(status, data)
        wait = rate_limit_wait(
            status, headers, data.decode(errors="replace"), self._client.clock.now()
        )
        if wait is not None:
            if wait > LONGEST_WAIT:
                raise RateLimited(
                    f"the rate limit lasts {counted(round(wait / 60), 'more minute')}"
                )
            self._client.say(f"Rate limit reached: waiting {counted(round(wait), 'second')}.")
        elif status < 500 or status == 501:
            raise NotFetched(refusal, status)
        await self._client.clock.sleep(_SECONDS_AFTER_A_FAULT if wait is None else wait)
        raise _UncertainWrite(refusal)


def marker_of(run: Summary, job: str | None) -> Marker:
    pipeline = (run.ci and run.ci.run_id) or ""
    return Marker(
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


async def keep(thread: CommentThread, draft: Draft, clock: Clock) -> CommentOutcome:
    """Create or update the comment, unless a newer run or commit makes this one out of date."""
    written: CommentOutcome | None = None
    trouble = "other jobs kept changing the comment"
    for _ in range(_MOST_READS):
        try:
            ours = await thread.ours(draft.marker.topic)
            if written is None and (reason := await _reason_to_skip(thread, draft, ours)):
                return CommentOutcome("skipped", ours[0].url if ours else None, reason)
            if ours:
                written, has_changed = await _converge(thread, draft, ours, written)
                if not has_changed:
                    return written
            elif written:
                return written  # the list is not up to date yet, or someone deleted the comment
            else:
                written = CommentOutcome("created", (await thread.create(draft.body)).url)
        except _UncertainWrite as fault:
            trouble = str(fault)
        except NotFetched:
            if written is None:
                raise
            return written
        else:
            await clock.sleep(_SECONDS_TO_SETTLE)
    if written is None:
        raise NotFetched(trouble)
    return written


async def _reason_to_skip(thread: CommentThread, draft: Draft, ours: list[Comment]) -> str | None:
    if not (ours or draft.may_create):
        return "The run passed, and there is no earlier comment to correct. --always adds one."
    if any(comment.marker.is_newer_than(draft.marker) for comment in ours):
        return "The comment is from a newer run."
    if draft.head and (head := await thread.head()) and head != draft.head:
        return f"Commit {head[:8]} was pushed since this job started, and its own job will comment."
    return None


async def _converge(
    thread: CommentThread, draft: Draft, ours: list[Comment], written: CommentOutcome | None
) -> tuple[CommentOutcome, bool]:
    """Leave only the oldest comment, with the newest text. Also says if it wrote anything."""
    kept, *extra = ours
    newest: Draft | Comment = draft
    for comment in ours:
        newest = comment if comment.marker.is_newer_than(newest.marker) else newest
    # Hosts trim a comment's text, so once this job has written, compare only the markers.
    differs = kept.marker != newest.marker or not (
        written or kept.body.strip() == draft.body.strip()
    )
    if differs:
        await thread.edit(kept, newest.body)
    for comment in extra:
        await _remove(thread, comment)
    is_own = written is not None and written.action == "created" and not extra
    return CommentOutcome("created" if is_own else "updated", kept.url), differs or bool(extra)


async def _remove(thread: CommentThread, comment: Comment) -> None:
    try:
        await thread.delete(comment)
    except RateLimited:
        raise
    except NotFetched as refusal:
        if refusal.status != 404:  # a 404 means that another job deleted it first
            await thread.edit(comment, _REPLACED)


def _marker_in(body: str) -> Marker | None:
    found = _MARKER.match(body)
    return Marker(found[1], *map(int, found.groups()[1:])) if found else None
