"""Patch the HTTP libraries, to see model requests without changing what their callers get.

Each patch is above the library's transport, so it works beside tools that
replace or wrap that. The patches stay in the process, and do nothing outside `seeing`.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from inspect import signature
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from nofluke.formats.prices import has_list_price
from nofluke.wire.endpoints import model_request
from nofluke.wire.exchange import Exchange
from nofluke.wire.hooks import when_imported
from nofluke.wire.origins import follow_heirs
from nofluke.wire.watch import begin_exchange, take_unplaced

# nofluke's own aiohttp sessions, whose requests it reads itself.
unwatched: WeakSet[Any] = WeakSet()

_seeing: list[None] = []
# Set while a request is sent, since one library may pass it on to another, or to itself.
_is_sending: ContextVar[bool] = ContextVar("nofluke_is_sending", default=False)


@contextmanager
def seeing() -> Iterator[None]:
    """See the model requests of the whole process."""
    _patch_libraries()
    if not _seeing:
        take_unplaced()  # What an earlier run left behind is no part of this one.
    _seeing.append(None)
    try:
        yield
    finally:
        _seeing.pop()


def load_prices() -> None:
    """Load the price list, if it may be needed, before it could add to a trial's time."""
    if _seeing and any(map(sys.modules.get, ("httpx", "httpx2", "urllib3"))):
        has_list_price("")


@cache
def _patch_libraries() -> None:
    follow_heirs()
    when_imported("httpx", _patch_httpx)
    when_imported("httpx2", _patch_httpx)
    when_imported("urllib3", _patch_urllib3)
    when_imported("aiohttp", _patch_aiohttp)


def _exchange(method: str, url: Any, body: Any) -> Exchange | None:
    if not _seeing or _is_sending.get():
        return None
    try:
        request = model_request(method, str(url), body)
    except ValueError:  # The library has its own error for a bad address.
        return None
    return request and begin_exchange(request)


@contextmanager
def _sending(exchange: Exchange) -> Iterator[None]:
    token = _is_sending.set(True)
    try:
        with exchange.waiting():
            yield
    finally:
        _is_sending.reset(token)


def _copied(exchange: Exchange, chunks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        while True:
            with exchange.waiting():
                chunk = next(chunks, None)
            if chunk is None:
                exchange.end()
                return
            exchange.feed(chunk)
            yield chunk
    finally:
        exchange.end(is_read_whole=False)


async def _copied_async(exchange: Exchange, chunks: Any) -> AsyncIterator[bytes]:
    try:
        while True:
            with exchange.waiting():
                chunk = await anext(chunks, None)
            if chunk is None:
                exchange.end()
                return
            exchange.feed(chunk)
            yield chunk
    finally:
        exchange.end(is_read_whole=False)
        await chunks.aclose()


def _patch_httpx(httpx: Any) -> None:
    send, send_async = httpx.Client.send, httpx.AsyncClient.send
    unread: WeakKeyDictionary[Any, Exchange] = WeakKeyDictionary()

    def begin(client: Any, request: Any) -> Exchange | None:
        # A test client calls the user's own app in this process, and the app calls the model.
        if request.method != "POST" or hasattr(getattr(client, "_transport", None), "app"):
            return None
        body = None
        with suppress(httpx.RequestNotRead):
            body = request.content
        return _exchange(request.method, request.url, body)

    def follow(exchange: Exchange, response: Any) -> Any:
        with exchange.following():
            exchange.respond(response.status_code, response.headers)
            try:
                exchange.feed(response.content)
            except httpx.ResponseNotRead:
                unread[response] = exchange
            else:
                exchange.end()
        return response

    @wraps(send)
    def seen(client: Any, request: Any, **options: Any) -> Any:
        if (exchange := begin(client, request)) is None:
            return send(client, request, **options)
        with _sending(exchange):
            response = send(client, request, **options)
        return follow(exchange, response)

    @wraps(send_async)
    async def seen_async(client: Any, request: Any, **options: Any) -> Any:
        if (exchange := begin(client, request)) is None:
            return await send_async(client, request, **options)
        with _sending(exchange):
            response = await send_async(client, request, **options)
        return follow(exchange, response)

    def copying(iterate: Callable[..., Any], copied: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(iterate)
        def chunks(response: Any, *arguments: Any, **options: Any) -> Any:
            found, exchange = iterate(response, *arguments, **options), unread.pop(response, None)
            return copied(exchange, found) if exchange else found

        return chunks

    httpx.Client.send, httpx.AsyncClient.send = seen, seen_async
    # Every way to read a decoded body goes through one of these two.
    httpx.Response.iter_bytes = copying(httpx.Response.iter_bytes, _copied)
    httpx.Response.aiter_bytes = copying(httpx.Response.aiter_bytes, _copied_async)


def _patch_urllib3(urllib3: Any) -> None:
    urlopen = urllib3.HTTPConnectionPool.urlopen

    @wraps(urlopen)
    def seen(pool: Any, method: str, url: str, body: Any = None, *more: Any, **options: Any) -> Any:
        address = f"{pool.scheme}://{pool.host}:{pool.port}{url}" if url[:1] == "/" else url
        if (exchange := _exchange(method, address.replace(":443/", "/", 1), body)) is None:
            return urlopen(pool, method, url, body, *more, **options)
        with _sending(exchange):
            response = urlopen(pool, method, url, body, *more, **options)
        with exchange.following():
            exchange.respond(response.status, response.headers)
            # OpenTelemetry's instrumentation passes every argument by position.
            given = signature(urlopen).bind(pool, method, url, body, *more).arguments | options
            if given.get("preload_content", True):
                exchange.feed(response.data or b"")
                exchange.end()
            elif not exchange.is_over:
                _copy_reads(exchange, response)
        return response

    urllib3.HTTPConnectionPool.urlopen = seen


def _copy_reads(exchange: Exchange, response: Any) -> None:
    """urllib3's ways to read call one another, so only the outermost call is copied."""

    def read(name: str, real: Any, amt: int | None = None, *more: Any, **options: Any) -> Any:
        if exchange.is_waiting:
            return real(amt, *more, **options)
        with exchange.waiting():
            chunk = real(amt, *more, **options)
        exchange.feed(chunk or b"")
        if (name == "read" and amt is None) or (amt != 0 and not chunk):
            exchange.end()
        return chunk

    def iterate(name: str, real: Any, *arguments: Any, **options: Any) -> Any:
        chunks = real(*arguments, **options)
        return chunks if exchange.is_waiting else _copied(exchange, chunks)

    ways: dict[str, Any] = {"read": read, "read1": read, "stream": iterate, "read_chunked": iterate}
    for name in filter(partial(hasattr, response), ways):
        setattr(response, name, partial(ways[name], name, getattr(response, name)))


def _patch_aiohttp(aiohttp: Any) -> None:
    request = aiohttp.ClientSession._request

    @wraps(request)
    async def seen(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        body = options.get("json") or options.get("data")
        exchange = None if session in unwatched else _exchange(method, str_or_url, body)
        if exchange is None:
            return await request(session, method, str_or_url, **options)
        with _sending(exchange):
            response = await request(session, method, str_or_url, **options)
        with exchange.following():
            exchange.respond(response.status, response.headers)
            if not exchange.is_over:
                response.content = _CopyingReader(exchange, response.content)
        return response

    aiohttp.ClientSession._request = seen


class _CopyingReader:
    """Stands for aiohttp's `StreamReader`, and passes for one."""

    def __init__(self, exchange: Exchange, reader: Any) -> None:
        self._exchange, self._reader = exchange, reader

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._reader)

    def __aiter__(self) -> Any:
        return type(self._reader).__aiter__(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("iter_"):  # These iterate through the `read` methods of what they get.
            return partial(getattr(type(self._reader), name), self)
        found = getattr(self._reader, name)
        if name == "read_nowait":
            return lambda *arguments: self._copy(found(*arguments))
        return partial(self._read, found) if name.startswith("read") else found

    async def _read(self, read: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with self._exchange.waiting():
            found = await read(*arguments, **options)
        return self._copy(found)

    def _copy(self, found: Any) -> Any:
        self._exchange.feed(found[0] if isinstance(found, tuple) else found)
        if self._reader.at_eof():
            self._exchange.end()
        return found
