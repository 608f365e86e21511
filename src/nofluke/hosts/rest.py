"""Talk to a host's REST API, within its rate limits and never to another address."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
from yarl import URL

from nofluke.formats.http import Session
from nofluke.formats.secrets import MASK, mask_text
from nofluke.hosts.host import setting
from nofluke.model.errors import UsageError
from nofluke.model.words import counted, shortened

_LONGEST_WAIT = 300
_TRIES = 4
_SECONDS_AFTER_A_FAULT = 1
_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=10)
_MOST_PAGES = 200
_REDIRECTS = (301, 302, 307, 308)


@dataclass(frozen=True)
class Endpoint:
    """An API's address, and the headers for every request. `token` is masked in messages."""

    url: URL
    token: str | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    seconds_between_requests: float = 0
    rate_limit_hint: str = ""


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep


class NotFetched(Exception):
    """A request gave nothing that can be used."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


class RateLimited(NotFetched):
    """The rate limit lasts too long to wait for, so no further request is sent."""


class UncertainWrite(Exception):
    """A write may or may not have taken effect, so read again before repeating it."""


class _RestReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: URL | None


def rate_limit_wait(status: int, headers: Mapping[str, str], body: str, now: float) -> float | None:
    """Seconds to wait, or None if the reply is not about a rate limit."""
    if status not in (403, 429):
        return None
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds[:9])
    is_spent = headers.get("x-ratelimit-remaining") == "0"
    if is_spent and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
        return max(0.0, float(reset[:10]) - now) + 1
    return 60.0 if is_spent or seconds or status == 429 or "rate limit" in body.lower() else None


class RestClient:
    """Requests to one endpoint. Reads that fail in transit are retried."""

    def __init__(
        self, session: Session, endpoint: Endpoint, clock: Clock, say: Callable[[str], None]
    ) -> None:
        self._endpoint = endpoint
        self._session, self.clock, self._say = session, clock, say
        self._turn = asyncio.Lock()
        self._waits = 0
        self._given_up: RateLimited | None = None

    async def get(self, path: str) -> Any:
        return _parsed(await self._fetch(self._endpoint.url / path))

    async def pages(self, path: str, **query: str) -> AsyncIterator[Any]:
        url = (self._endpoint.url / path).with_query(query | {"per_page": "100"})
        for _ in range(_MOST_PAGES):
            reply = await self._fetch(url)
            yield _parsed(reply)
            if reply.next_page is None:
                return
            url = reply.next_page
        raise NotFetched(f"the list went on past {_MOST_PAGES} pages")

    async def write(self, method: str, path: str, sent: Any) -> Any:
        """Send a change once. It is never retried, since it may already have taken effect."""
        url = self._endpoint.url / path
        try:
            async with self._session.request(method, url, _TIMEOUT, json=sent) as reply:
                status, headers, data = reply.status, reply.headers, await reply.read()
        except (aiohttp.ClientError, TimeoutError):
            await self.clock.sleep(_SECONDS_AFTER_A_FAULT)
            raise UncertainWrite("the connection failed") from None
        if status < 300:
            try:
                return json.loads(data)
            except (ValueError, RecursionError):
                return None
        refusal = self._refusal(status, data)
        wait = rate_limit_wait(status, headers, data.decode(errors="replace"), self.clock.now())
        if wait is not None:
            if wait > _LONGEST_WAIT:
                minutes = counted(round(wait / 60), "more minute")
                raise RateLimited(f"the rate limit lasts {minutes}")
            self._say(f"Rate limit reached: waiting {counted(round(wait), 'second')}.")
        elif status < 500 or status == 501:
            raise NotFetched(refusal, status)
        await self.clock.sleep(_SECONDS_AFTER_A_FAULT if wait is None else wait)
        raise UncertainWrite(refusal)

    async def _fetch(self, url: URL) -> _RestReply:
        for tries in range(1, _TRIES + 1):
            waits = await self._take_turn()
            try:
                reply = await self._send(url)
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = NotFetched(self._masked(str(error)) or "the request timed out")
            else:
                if reply.status == 200:
                    return reply
                body = reply.body.decode(errors="replace")
                wait = rate_limit_wait(reply.status, reply.headers, body, self.clock.now())
                if wait is not None:
                    await self._wait_out(wait, waits, is_last_try=tries == _TRIES)
                    continue
                problem = NotFetched(self._refusal(reply.status, reply.body), reply.status)
                if reply.status < 500:
                    raise problem
            if tries == _TRIES:
                raise problem
            await self.clock.sleep(2**tries / 4)
        raise NotFetched("the rate limit did not lift")

    async def _send(self, url: URL) -> _RestReply:
        """Send one request. Follow a redirect, as for a renamed repository, on this host only."""
        for _ in range(5):
            if not url.absolute or url.user or url.origin() != self._endpoint.url.origin():
                raise NotFetched(f"the reply pointed to another host ({url.host}), not followed")
            async with self._session.request("GET", url, _TIMEOUT) as reply:
                body = await reply.read()
                if reply.status not in _REDIRECTS or "location" not in reply.headers:
                    return _RestReply(reply.status, reply.headers, body, _next_page(url, reply))
                url = url.join(URL(reply.headers["location"]))
        raise NotFetched("too many redirects")

    async def _take_turn(self) -> int:
        """Wait until a request may be sent. Returns how many rate limits have been waited out."""
        async with self._turn:
            if self._given_up:
                raise self._given_up
            if pause := self._endpoint.seconds_between_requests:
                await self.clock.sleep(pause)
            return self._waits

    async def _wait_out(self, seconds: float, waits_before: int, *, is_last_try: bool) -> None:
        """Hold back every request for a while. Requests that met the same limit share one wait."""
        async with self._turn:
            if self._given_up is None and (seconds > _LONGEST_WAIT or is_last_try):
                end = datetime.fromtimestamp(self.clock.now() + seconds, UTC)
                hint = self._endpoint.rate_limit_hint
                self._given_up = RateLimited(f"the rate limit lasts until {end:%H:%M} UTC{hint}")
            if self._given_up:
                raise self._given_up
            if self._waits == waits_before:
                self._say(f"Rate limit reached: waiting {counted(round(seconds), 'second')}.")
                await self.clock.sleep(seconds)
                self._waits += 1

    def _refusal(self, status: int, body: bytes) -> str:
        try:
            message = self._masked(str(json.loads(body)["message"]))
        except (ValueError, LookupError, TypeError):
            return f"HTTP {status}"
        return f"HTTP {status}: {shortened(message, 200)}"

    def _masked(self, text: str) -> str:
        return mask_text(text.replace(self._endpoint.token, MASK) if self._endpoint.token else text)


@asynccontextmanager
async def connect(
    endpoint: Endpoint, clock: Clock, say: Callable[[str], None]
) -> AsyncIterator[RestClient]:
    async with Session(endpoint.url, {"User-Agent": "nofluke", **endpoint.headers}) as session:
        yield RestClient(session, endpoint, clock, say)


def api_url(variable: str, fix: str, default: str = "") -> URL:
    """The address in an environment variable. `fix` is the advice for one that cannot be used."""
    with suppress(ValueError):
        url = URL((setting(variable) or default).rstrip("/"))
        if url.scheme in ("http", "https") and url.host and not (url.user or url.password):
            return url
    raise UsageError("is not an http or https address without a user name", place=variable, fix=fix)


def checked_token(token: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError("holds characters that no token has", place=source, fix="Set it again.")
    return token


def web_link(url: str) -> str | None:
    """The address made safe for a Markdown link, or None if it is not a web address."""
    return quote(url, safe=":/%")[:500] if url.startswith(("https://", "http://")) else None


def _next_page(url: URL, reply: aiohttp.ClientResponse) -> URL | None:
    """The next page's address. A page number is preferred, since a proxy may change the host."""
    if (number := reply.headers.get("x-next-page", "")).isdecimal():
        return url.update_query(page=number)
    link = reply.links.get("next")
    return URL(link["url"]) if link else None


def _parsed(reply: _RestReply) -> Any:
    try:
        return json.loads(reply.body)
    except (ValueError, RecursionError):
        raise NotFetched("the reply was not JSON") from None
