"""Read a streamed answer to its end, so that a fragment is never graded as the whole."""

import asyncio
import codecs
import dataclasses
import inspect
import json
import re
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any

from nofluke.model.stop_reasons import INCOMPLETE
from nofluke.shapes.messages import stop_reason_in
from nofluke.shapes.replies import ModelReply
from nofluke.shapes.streams import StreamedReply, StreamFault, StreamTooLong
from nofluke.targets.reply import Reply, Ungradable, as_plain, misshapen, too_long

_SERVER_SENT = re.compile(r"\s*(?::.*\s+)*(?:event: ?\S+\s+)?data: ?\{")
_EVENT_DATA = re.compile(r"data: ?(?=\{)")
_TEXT_KEYS = ("text", "delta", "content", "token")
_TEXT_EVENTS = {None, "text", "text_delta", "text-delta", "token", "delta", "content", "chunk"}


def drained(result: Any) -> Any:
    """Read any stream in a target's result to its end. An async result gives an awaitable."""
    if type(result) is str:
        return result
    stream = result.output if isinstance(result, Reply) else result
    if inspect.isawaitable(result) or isinstance(stream, AsyncIterator):
        return _drained_later(result)
    if not isinstance(stream, Iterator):
        return result
    pieces = _Pieces()
    for piece in stream:
        pieces.add(piece)
    return _in_place_of_stream(result, pieces.whole())


async def _drained_later(result: Awaitable[Any] | Any) -> Any:
    while inspect.isawaitable(result):
        result = await result
    stream = result.output if isinstance(result, Reply) else result
    if not isinstance(stream, AsyncIterator):
        return await asyncio.to_thread(drained, result) if isinstance(stream, Iterator) else result
    pieces = _Pieces()
    async for piece in stream:
        pieces.add(piece)
    return _in_place_of_stream(result, pieces.whole())


def _in_place_of_stream(result: Any, output: str | ModelReply) -> Any:
    return dataclasses.replace(result, output=output) if isinstance(result, Reply) else output


class _Pieces:
    """Collects a stream's text, bytes, or chunks and events of the usual providers."""

    def __init__(self) -> None:
        self._reply = StreamedReply()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, piece: Any) -> None:
        try:
            if isinstance(piece, bytes | bytearray | memoryview):
                self._reply.add_text(self._decoder.decode(bytes(piece)))
            elif isinstance(piece, str | int | float):
                self._reply.add_text(str(piece))
            elif piece is not None:
                with misshapen("a stream"):
                    self._add_event(as_plain(piece), type(piece).__name__)
        except StreamFault as fault:
            raise Ungradable(f"The stream ended in an error: {fault}") from None
        except StreamTooLong:
            raise too_long() from None

    def whole(self) -> str | ModelReply:
        self._reply.add_text(self._decoder.decode(b"", final=True))
        with misshapen("a stream"):
            reply = self._reply.whole()
        if self._reply.is_a_providers:
            return reply
        if _SERVER_SENT.match(reply.text):
            return _server_sent(reply.text)
        return reply if reply.stop_reason else reply.text

    def break_off(self) -> None:
        self._reply.note_stop(INCOMPLETE)

    def _add_event(self, event: Any, class_name: str) -> None:
        if isinstance(event, dict) and event.keys() == {"data"}:  # Mistral
            event = event["data"]
        if not isinstance(event, dict):
            raise _unreadable(class_name, event)
        if self._reply.add(event):
            return
        texts = [event[key] for key in _TEXT_KEYS if isinstance(event.get(key), str)]
        stop_reason = stop_reason_in(event)
        is_text = event.get("type") in _TEXT_EVENTS and not event.get("tool_calls")
        if not is_text or len(texts) > 1 or not (texts or stop_reason):
            raise _unreadable(class_name, event)
        self._reply.add_text("".join(texts))
        self._reply.note_stop(stop_reason)


def _server_sent(text: str) -> str | ModelReply:
    """Read raw server-sent events, whose line ends may have been stripped."""
    pieces, end = _Pieces(), 0
    while start := _EVENT_DATA.search(text, end):
        try:
            event, end = json.JSONDecoder().raw_decode(text, start.end())
        except (ValueError, RecursionError):
            pieces.break_off()
            break
        pieces.add(event)
    return pieces.whole()


def _unreadable(class_name: str, event: Any) -> Ungradable:
    keys = f" with the keys {', '.join(list(event)[:6])}" if isinstance(event, dict) else ""
    return Ungradable(
        f"The target's stream holds a {class_name}{keys}, in which no text could be found. "
        "Yield the answer's text, or the provider's own chunks."
    )
