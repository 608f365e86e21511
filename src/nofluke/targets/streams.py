"""Read a streamed answer to its end, so that a fragment is never graded as the whole."""

import asyncio
import codecs
import dataclasses
import inspect
import json
import re
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any

from nofluke.model.answer import INCOMPLETE
from nofluke.targets.messages import Said, add_reply, stop_reason_in
from nofluke.targets.reply import Reply, Ungradable, as_plain, as_reply, check_size, misshapen

_SERVER_SENT = re.compile(r"\s*(?::.*\s+)*(?:event: ?\S+\s+)?data: ?\{")
_EVENT_DATA = re.compile(r"data: ?(?=\{)")
_ANTHROPIC_EVENTS = ("message_", "content_block_", "ping")
# Anthropic's stream helper repeats each delta as an event of its own.
_ANTHROPIC_ECHOES = {"text", "input_json", "thinking", "signature", "citation"}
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


def _in_place_of_stream(result: Any, output: str | Reply) -> Any:
    return dataclasses.replace(result, output=output) if isinstance(result, Reply) else output


class _Pieces:
    """Collects a stream's text, bytes, or chunks and events of the usual providers."""

    def __init__(self) -> None:
        self._said, self._size = Said(), 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._calls: dict[Any, dict[str, Any]] = {}
        self._from_provider = self._awaits_stop = False

    def add(self, piece: Any) -> None:
        known = len(self._said.text)
        if isinstance(piece, bytes | bytearray | memoryview):
            self._said.text.append(self._decoder.decode(bytes(piece)))
        elif isinstance(piece, str | int | float):
            self._said.text.append(str(piece))
        elif piece is not None:
            with misshapen("a stream"):
                self._add_event(as_plain(piece), type(piece).__name__)
        self._size += sum(map(len, self._said.text[known:]))
        check_size(self._size)

    def whole(self) -> str | Reply:
        said = self._said
        said.text.append(self._decoder.decode(b"", final=True))
        if not self._from_provider:
            text = "".join(said.text)
            if _SERVER_SENT.match(text):
                return _server_sent(text)
            if said.stop_reason is None:
                return text
        said.calls += self._calls.values()
        said.stop_reason = said.stop_reason or (INCOMPLETE if self._awaits_stop else None)
        return as_reply(said)

    def _add_event(self, event: Any, class_name: str) -> None:
        if isinstance(event, dict) and event.keys() == {"data"}:  # Mistral
            event = event["data"]
        if not isinstance(event, dict):
            raise _unreadable(class_name, event)
        kind = event.get("type")
        if event.get("error") or kind in ("error", "response.failed"):
            raise Ungradable(f"The stream ended in an error: {event.get('error') or event}")
        if str(kind).startswith("response."):
            self._add_responses_event(event)
        elif str(kind).startswith(_ANTHROPIC_EVENTS):
            self._add_anthropic_event(event)
        elif not ((self._from_provider and kind in _ANTHROPIC_ECHOES) or self._add_chunk(event)):
            self._add_own_event(event, class_name)
            return
        self._from_provider = True

    def _add_chunk(self, chunk: dict[str, Any]) -> bool:
        said, known = self._said, len(self._said.calls)
        if not add_reply(said, chunk):
            return False
        calls, said.calls[known:] = chunk.get("tool_call_chunks") or said.calls[known:], []
        for call in calls:
            inner = call.get("function") or call
            arguments = inner.get("arguments", inner.get("args"))
            if isinstance(arguments, dict):
                said.calls.append(call)
            else:
                self._add_to_call(call.get("index"), inner.get("name"), arguments)
        stops = (choice.keys() for choice in chunk.get("choices") or ())
        self._awaits_stop |= "done" in chunk or any("finish_reason" in keys for keys in stops)
        said.stop_reason = said.stop_reason or ("stop" if chunk.get("done") else None)
        return True

    def _add_to_call(self, index: Any, name: str | None, arguments: str | None) -> None:
        call = self._calls.setdefault(index, {"name": name, "arguments": ""})
        if name and call["name"] and (name != call["name"] or call["arguments"].endswith("}")):
            # Some servers give every call the same index.
            self._said.calls.append(call)
            call = self._calls[index] = {"name": name, "arguments": ""}
        call["name"] = call["name"] or name
        call["arguments"] += arguments or ""

    def _add_anthropic_event(self, event: dict[str, Any]) -> None:
        kind, delta = event["type"], event.get("delta") or {}
        self._awaits_stop = kind != "message_stop" and (
            self._awaits_stop or kind == "message_start"
        )
        if kind == "content_block_start":
            block = event["content_block"]
            if block["type"].endswith("tool_use"):
                self._add_to_call(event.get("index"), block["name"], None)
            else:
                self._said.add_blocks(block)
        elif "partial_json" in delta:
            self._add_to_call(event.get("index"), None, delta["partial_json"])
        elif kind == "content_block_delta":
            self._said.add_blocks(delta)
        self._said.note_stop(delta)

    def _add_responses_event(self, event: dict[str, Any]) -> None:
        """Add an event of OpenAI's Responses API, whose last event repeats the whole response."""
        kind = event["type"].removeprefix("response.")
        if kind == "created":
            self._awaits_stop = True
        elif kind == "output_text.delta":
            self._said.text.append(event["delta"])
        elif kind in ("completed", "incomplete"):
            self._awaits_stop, response = kind == "incomplete", event.get("response") or {}
            if response.get("output"):
                self._said = Said()
                self._said.add_blocks(response["output"])
            self._said.note_stop(response)

    def _add_own_event(self, event: dict[str, Any], class_name: str) -> None:
        texts = [event[key] for key in _TEXT_KEYS if isinstance(event.get(key), str)]
        stop_reason = stop_reason_in(event)
        if event.get("type") not in _TEXT_EVENTS or len(texts) > 1 or not (texts or stop_reason):
            raise _unreadable(class_name, event)
        if event.get("tool_calls"):
            raise _unreadable(class_name, event)
        self._said.text += texts
        self._said.stop_reason = stop_reason or self._said.stop_reason


def _server_sent(text: str) -> str | Reply:
    """Read raw server-sent events, whose line ends may have been stripped."""
    pieces, end = _Pieces(), 0
    while start := _EVENT_DATA.search(text, end):
        try:
            event, end = json.JSONDecoder().raw_decode(text, start.end())
        except (ValueError, RecursionError):
            return Reply(pieces.whole(), stop_reason=INCOMPLETE)
        pieces.add(event)
    return pieces.whole()


def _unreadable(class_name: str, event: Any) -> Ungradable:
    keys = f" with the keys {', '.join(list(event)[:6])}" if isinstance(event, dict) else ""
    return Ungradable(
        f"The target's stream holds a {class_name}{keys}, in which no text could be found. "
        "Yield the answer's text, or the provider's own chunks."
    )
