"""Read a reply's body as its bytes arrive: JSON, server-sent events, JSON lines, AWS frames."""

import base64
import re
from contextlib import suppress
from typing import Any

from nofluke.formats import limits
from nofluke.formats.storable import as_text
from nofluke.shapes.replies import (
    ModelReply,
    decoded,
    is_under_way,
    read_reply,
    reports_a_fault,
    with_choices,
)
from nofluke.shapes.streams import StreamedReply, StreamFault, StreamTooLong

_AWS_EVENT_TYPE = re.compile(rb":(event|exception)-type\x07\x00(.)", re.DOTALL)
_AWS_PRELUDE_BYTES, _AWS_CHECKSUM_BYTES = 12, 4


class Body:
    """Keeps only the bytes that make no whole event yet.

    Its methods raise StreamFault if the server says that it failed, and any other exception if
    the body cannot be read.
    """

    def __init__(self, content_type: str) -> None:
        self._unread, self._event = bytearray(), bytearray()
        self._streamed = StreamedReply()
        self._is_framed = "amazon.eventstream" in content_type
        self._is_in_lines = "ndjson" in content_type or "event-stream" in content_type

    def add(self, chunk: bytes) -> None:
        # Some servers do not say that they stream.
        self._is_in_lines |= not self._unread and chunk.startswith((b"data:", b"event:"))
        self._unread += chunk
        if self._is_framed:
            self._add_frames()
        elif self._is_in_lines and b"\n" in chunk:
            self._add_lines()
        if len(self._unread) + len(self._event) > limits.OUTPUT_BYTES:
            raise StreamTooLong

    def whole(self, *, has_no_message: bool) -> ModelReply:
        if self._is_in_lines:
            # The client may have stopped reading in the middle of an event.
            with suppress(ValueError):
                self.add(b"\n\n")
        elif not self._is_framed:
            if isinstance(data := decoded(self._unread), dict):
                return _unstreamed(data, has_no_message)
            for chunk in data:  # Gemini may stream its chunks as one JSON list.
                self._streamed.add(chunk)
        if not self._streamed.is_a_providers:
            raise ValueError
        return self._streamed.whole()

    def _add_lines(self) -> None:
        *lines, rest = bytes(self._unread).split(b"\n")
        self._unread = bytearray(rest)
        for line in lines:
            if not line or line.isspace():
                event = self._event.strip()
                self._event.clear()
                if event and event != b"[DONE]":
                    self._streamed.add_json(event)
            elif line[:5] == b"data:":
                self._event += line[5:]
            elif line.startswith(b"{"):
                self._streamed.add(decoded(line))

    def _add_frames(self) -> None:
        unread = self._unread
        while len(unread) >= max(_AWS_PRELUDE_BYTES, size := int.from_bytes(unread[:4])):
            start = _AWS_PRELUDE_BYTES + int.from_bytes(unread[4:8])
            if size < start + _AWS_CHECKSUM_BYTES:
                raise ValueError
            headers, payload = bytes(unread[:start]), unread[start : size - _AWS_CHECKSUM_BYTES]
            del unread[:size]
            if (found := _AWS_EVENT_TYPE.search(headers)) is None or found[1] == b"exception":
                raise StreamFault(payload.decode(errors="replace"))
            kind, event = headers[found.end() :][: found[2][0]].decode(), decoded(payload)
            if kind == "chunk":
                self._streamed.add(with_choices(decoded(base64.b64decode(event["bytes"]))))
            else:
                self._streamed.add({kind: event})


def _unstreamed(data: dict[str, Any], has_no_message: bool) -> ModelReply:
    if reports_a_fault(data):
        raise StreamFault(as_text(data.get("error")))
    if has_no_message:
        return ModelReply((), None, None, data)
    reply = read_reply(data, is_a_providers=True) or read_reply(with_choices(data))
    if reply is None or is_under_way(data):
        raise ValueError
    return reply
