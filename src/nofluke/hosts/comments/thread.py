"""One request's comments, over the host's REST API."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import aiohttp
import msgspec

from nofluke.audit.triage.client import (
    LONGEST_WAIT,
    TIMEOUT,
    Client,
    Clock,
    NotFetched,
    RateLimited,
    rate_limit_wait,
)
from nofluke.formats.http import Session
from nofluke.hosts.comments.hosts import Host
from nofluke.hosts.comments.marker import Marker, marker_in
from nofluke.model.words import counted

_SECONDS_AFTER_A_FAULT = 1


class Comment(NamedTuple):
    id: int
    marker: Marker
    body: str
    url: str | None


class LookAgain(Exception):
    """A write may or may not have been made, and time has passed. It must not just be repeated."""


class Thread:
    """`author` is our own name there. Without it the host is asked."""

    def __init__(
        self,
        session: Session,
        host: Host,
        author: str | None,
        clock: Clock,
        say: Callable[[str], None],
    ) -> None:
        self._session, self._host, self._author = session, host, author
        self._clock, self._say = clock, say
        self._reader = Client(session, host.endpoint, clock, say)

    async def head(self) -> str | None:
        """The request's newest commit, if the host will say."""
        try:
            found = _inside(await self._reader.get(self._host.request), self._host.head_keys)
        except RateLimited:
            raise
        except NotFetched:
            return None
        return found if isinstance(found, str) else None

    async def ours(self, topic: str) -> list[Comment]:
        """Oldest first. Anyone can paste a marker, so the author must be us too."""
        found = {}
        async for page in self._reader.pages(self._host.comments):
            if not isinstance(page, list):
                raise NotFetched("the reply was not a list of comments")
            for row in page:
                comment = self._comment(row)
                if comment and comment.marker.topic == topic and await self._is_ours(row):
                    found[comment.id] = comment
        return [found[number] for number in sorted(found)]

    async def create(self, body: str) -> Comment:
        row = await self._write("POST", self._host.comments, body)
        self._author = _inside(row, self._host.author_keys) or self._author
        if (comment := self._comment(row)) is None:
            raise NotFetched("the reply was not the new comment")
        return comment

    async def edit(self, comment: Comment, body: str) -> None:
        await self._write(self._host.edit_method, f"{self._host.one_comment}/{comment.id}", body)

    async def delete(self, comment: Comment) -> None:
        await self._write("DELETE", f"{self._host.one_comment}/{comment.id}", None)

    async def _is_ours(self, row: Any) -> bool:
        if self._author is None:
            try:
                self._author = _inside(await self._reader.get("user"), self._host.author_keys[1:])
            except NotFetched as refusal:
                if refusal.status not in (401, 403, 404) or self._host.job_author is None:
                    raise
            self._author = self._author or self._host.job_author
        return self._author is not None and _inside(row, self._host.author_keys) == self._author

    def _comment(self, row: Any) -> Comment | None:
        number, body = _inside(row, ["id"]), _inside(row, ["body"])
        if not (isinstance(number, int) and isinstance(body, str) and (marker := marker_in(body))):
            return None
        anchor = self._host.anchor
        return Comment(number, marker, body, f"{anchor}{number}" if anchor else row.get("html_url"))

    async def _write(self, method: str, path: str, body: str | None) -> Any:
        url, sent = self._host.endpoint.url / path, None if body is None else {"body": body}
        try:
            async with self._session.request(method, url, TIMEOUT, json=sent) as reply:
                status, headers, data = reply.status, reply.headers, await reply.read()
        except (aiohttp.ClientError, TimeoutError):
            await self._clock.sleep(_SECONDS_AFTER_A_FAULT)
            raise LookAgain("the connection failed") from None
        if status < 300:
            try:
                return msgspec.json.decode(data)
            except ValueError:
                return None
        refusal = self._reader.refusal(status, data)
        wait = rate_limit_wait(status, headers, data.decode(errors="replace"), self._clock.now())
        if wait is not None:
            if wait > LONGEST_WAIT:
                raise RateLimited(
                    f"the rate limit lasts {counted(round(wait / 60), 'more minute')}"
                )
            self._say(f"Rate limit reached: waiting {counted(round(wait), 'second')}.")
        elif status < 500 or status == 501:
            raise NotFetched(refusal, status)
        await self._clock.sleep(_SECONDS_AFTER_A_FAULT if wait is None else wait)
        raise LookAgain(refusal)


def _inside(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
