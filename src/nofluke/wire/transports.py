"""Patch the HTTP libraries, to see model requests without changing what their callers get.

Each patch is above the library's transport, so it works beside tools that
replace or wrap that. A recording is made and played further down, where no hook of the client's
can change the request any more. The patches stay in the process, and do nothing outside `seeing`.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, wraps
from inspect import signature
from time import sleep  # bound now, since a test under pytest may patch `time.sleep`
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from nofluke.formats.prices import has_list_price
from nofluke.wire import responses
from nofluke.wire.connections import note_connection
from nofluke.wire.endpoints import model_request
from nofluke.wire.exchange import Exchange
from nofluke.wire.hooks import when_imported
from nofluke.wire.origins import follow_heirs
from nofluke.wire.sent import Outgoing
from nofluke.wire.watch import begin_exchange, take_unplaced

if TYPE_CHECKING:
    from nofluke.wire.reel import Answer

# nofluke's own aiohttp sessions, whose requests it reads itself.
unwatched: WeakSet[Any] = WeakSet()

_seeing: list[None] = []
# Set while a request is sent, since one library may pass it on to another, or to itself.
_being_sent: ContextVar[Exchange | None] = ContextVar("nofluke_being_sent", default=None)


@contextmanager
def seeing(*, has_users_code: bool = True) -> Iterator[None]:
    """See the model requests of the whole process. Our own code reports its requests itself."""
    if has_users_code:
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
    if not _seeing or _being_sent.get():
        return None
    try:
        request = model_request(method, str(url), body)
    except ValueError:  # The library has its own error for a bad address.
        return None
    if request is None:
        note_connection()
        return None
    return begin_exchange(request)


@contextmanager
def _sending(exchange: Exchange) -> Iterator[None]:
    token = _being_sent.set(exchange)
    try:
        with exchange.waiting():
            yield
    finally:
        _being_sent.reset(token)


def _on_tape() -> Exchange | None:
    """The request that is being sent, if its trial is recorded."""
    return exchange if (exchange := _being_sent.get()) and exchange.track else None


def _asking(
    exchange: Exchange, url: Any, headers: Any, body: Any, timeout: object
) -> Iterator[float]:
    # On its way a client may send another request, such as one for a token.
    if request := model_request("POST", str(url), body):
        yield from exchange.ask(Outgoing(str(url), headers, request.body, timeout))


def _played(exchange: Exchange, *request: Any) -> "Answer | None":
    before = exchange.taped
    for seconds in _asking(exchange, *request):
        sleep(seconds)
    return None if exchange.taped is before else exchange.played


async def _played_async(exchange: Exchange, *request: Any) -> "Answer | None":
    before = exchange.taped
    for seconds in _asking(exchange, *request):
        await asyncio.sleep(seconds)
    return None if exchange.taped is before else exchange.played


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
        if hasattr(getattr(client, "_transport", None), "app"):
            return None
        return _exchange(request.method, request.url, _content(httpx, request))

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
    _patch_httpx_transports(httpx)


def _content(httpx: Any, request: Any) -> Any:
    try:
        return request.content
    except httpx.RequestNotRead:
        return None


def _patch_httpx_transports(httpx: Any) -> None:
    handle = httpx.HTTPTransport.handle_request
    handle_async = httpx.AsyncHTTPTransport.handle_async_request

    def parts(request: Any) -> tuple[Any, ...]:
        headers, timeout = request.headers.multi_items(), request.extensions.get("timeout")
        return request.url, headers, _content(httpx, request), timeout

    @wraps(handle)
    def taped(transport: Any, request: Any) -> Any:
        if (exchange := _on_tape()) and (answer := _played(exchange, *parts(request))):
            return responses.for_httpx(httpx, answer)
        return handle(transport, request)

    @wraps(handle_async)
    async def taped_async(transport: Any, request: Any) -> Any:
        if (exchange := _on_tape()) and (answer := await _played_async(exchange, *parts(request))):
            return responses.for_httpx(httpx, answer)
        return await handle_async(transport, request)

    httpx.HTTPTransport.handle_request = taped
    httpx.AsyncHTTPTransport.handle_async_request = taped_async


def _patch_urllib3(urllib3: Any) -> None:
    urlopen = urllib3.HTTPConnectionPool.urlopen

    def played(
        exchange: Exchange, pool: Any, address: str, body: Any, given: Any
    ) -> "Answer | None":
        headers, timeouts = (
            given.get("headers") or pool.headers,
            (given.get("timeout"), pool.timeout),
        )
        parts = (getattr(t, name, t) for t in timeouts for name in ("_connect", "_read", "total"))
        # The mark for a default timeout may print as its address in memory.
        seconds = [part if isinstance(part, int | float) else None for part in parts]
        return _played(exchange, address.replace(":443/", "/", 1), headers.items(), body, seconds)

    @wraps(urlopen)
    def seen(pool: Any, method: str, url: str, body: Any = None, *more: Any, **options: Any) -> Any:
        address = f"{pool.scheme}://{pool.host}:{pool.port}{url}" if url[:1] == "/" else url
        if (exchange := _exchange(method, address.replace(":443/", "/", 1), body)) is None:
            return urlopen(pool, method, url, body, *more, **options)
        # OpenTelemetry's instrumentation passes every argument by position.
        given = signature(urlopen).bind(pool, method, url, body, *more).arguments | options
        preload = given.get("preload_content", True)
        with _sending(exchange):
            if exchange.track and (answer := played(exchange, pool, address, body, given)):
                response = responses.for_urllib3(urllib3, answer, preload=preload)
            else:
                response = urlopen(pool, method, url, body, *more, **options)
        with exchange.following():
            exchange.respond(response.status, response.headers)
            if preload:
                exchange.feed(response.data or b"")
                exchange.end()
            elif exchange.wants_body:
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

    async def send(session: Any, method: str, url: Any, body: Any, options: Any) -> Any:
        if exchange := _on_tape():
            address = session._build_url(url).extend_query(options.get("params") or {})
            headers = session._prepare_headers(options.get("headers")).items()
            timeout = options.get("timeout", session.timeout)
            if answer := await _played_async(exchange, address, headers, body, timeout):
                check = options.get("raise_for_status", session.raise_for_status)
                return await responses.for_aiohttp(
                    aiohttp, answer, request, address, raise_for_status=check
                )
        return await request(session, method, url, **options)

    @wraps(request)
    async def seen(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        body = options.get("json") or options.get("data")
        if session in unwatched:
            return await request(session, method, str_or_url, **options)
        if (exchange := _exchange(method, str_or_url, body)) is None:
            # An httpx client may have aiohttp as its transport.
            return await send(session, method, str_or_url, body, options)
        with _sending(exchange):
            response = await send(session, method, str_or_url, body, options)
        with exchange.following():
            exchange.respond(response.status, response.headers)
            if exchange.wants_body:
                response.content = _CopyingReader(exchange, response.content)
        return response

    aiohttp.ClientSession._request = seen


class _CopyingReader:
    """Stands for aiohttp's `StreamReader`, and passes for one."""

    def __init__(self, exchange: Exchange, reader: Any) -> None:
        vars(self).update(_exchange=exchange, _reader=reader)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._reader, name, value)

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
        return self._copy(found, wants_all=read == self._reader.read and arguments in ((), (-1,)))

    def _copy(self, found: Any, *, wants_all: bool = False) -> Any:
        self._exchange.feed(found[0] if isinstance(found, tuple) else found)
        is_cut_short = self._exchange.taped and self._exchange.taped.is_cut_short
        if self._reader.at_eof() and (wants_all or not is_cut_short):
            self._exchange.end()
        return found
