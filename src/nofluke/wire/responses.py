"""Make each HTTP library's own kind of response from a recorded reply, with no connection."""

import asyncio
import io
import re
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nofluke.wire.reel import Answer


def pieces_of(answer: "Answer") -> list[bytes]:
    """A stream's events one by one, as a server sends them. Any other body is one piece."""
    content_type = answer.headers.get("content-type", "")
    if "event-stream" in content_type:
        return [piece for piece in re.split(rb"(?<=\n\n)|(?<=\n\r\n)", answer.body) if piece]
    return answer.body.splitlines(keepends=True) if "ndjson" in content_type else [answer.body]


def headers_of(answer: "Answer") -> dict[str, str]:
    return answer.headers | {"content-length": str(len(answer.body))}


def _reason(status: int) -> str:
    return next((each.phrase for each in HTTPStatus if each == status), "")


def for_httpx(httpx: Any, answer: "Answer") -> Any:
    stream = _httpx_stream(httpx)(pieces_of(answer))
    return httpx.Response(answer.status, headers=headers_of(answer), stream=stream)


@cache
def _httpx_stream(httpx: Any) -> Callable[[list[bytes]], Any]:
    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, pieces: list[bytes]) -> None:
            self._pieces = pieces

        def __iter__(self) -> Iterator[bytes]:
            return iter(self._pieces)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for piece in self._pieces:
                yield piece

    return Stream


def for_urllib3(urllib3: Any, answer: "Answer", *, preload: bool) -> Any:
    return urllib3.HTTPResponse(
        io.BytesIO(answer.body),
        headers_of(answer),
        answer.status,
        version=11,
        reason=_reason(answer.status),
        preload_content=preload,
    )


async def for_aiohttp(
    aiohttp: Any, answer: "Answer", request: Callable[..., Any], url: Any, **options: Any
) -> Any:
    """aiohttp's response has no public constructor, so its own `request` parses one from memory."""
    lines = [f"HTTP/1.1 {answer.status} {_reason(answer.status)}"]
    lines += [f"{name}: {value}" for name, value in headers_of(answer).items()]
    head = "\r\n".join([*lines, "", ""]).encode(errors="replace")
    session = aiohttp.ClientSession(
        connector=_aiohttp_connector(aiohttp)(head + answer.body),
        max_field_size=len(head),
        read_bufsize=max(len(answer.body), 1 << 16),
    )
    try:
        return await request(session, "POST", url, allow_redirects=False, **options)
    finally:
        session.detach()


@cache
def _aiohttp_connector(aiohttp: Any) -> Callable[[bytes], Any]:
    class Connector(aiohttp.BaseConnector):  # type: ignore[misc]
        def __init__(self, reply: bytes) -> None:
            super().__init__(force_close=True)
            self._reply = reply

        async def _create_connection(self, *_: Any, **__: Any) -> Any:
            protocol = self._factory()
            protocol.connection_made(_Nowhere())
            protocol.data_received(self._reply)
            return protocol

    return Connector


class _Nowhere(asyncio.Transport):
    """A connection that discards what is written to it."""

    _is_closed = False

    def write(self, data: Any) -> None:
        return

    def pause_reading(self) -> None:
        return

    resume_reading = pause_reading

    def is_closing(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        self._is_closed = True

    abort = close
