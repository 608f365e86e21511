"""Put a provider's chunks and events together into the reply that they stand for."""

from io import StringIO
from typing import Any, Literal

from msgspec import Struct, json
from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.formats.storable import as_text
from nofluke.model.stop_reasons import INCOMPLETE
from nofluke.shapes.messages import first, steps_in, stop_reason_in
from nofluke.shapes.replies import (
    ModelReply,
    choices_in,
    decoded,
    reply_of,
    reports_a_fault,
    search_queries,
    stop_reason_of,
)

_ANTHROPIC_EVENTS = ("message_", "content_block_", "ping")
# Anthropic's stream helper repeats each delta as an event of its own.
_ANTHROPIC_ECHOES = ("text", "input_json", "thinking", "signature", "citation")
_BEDROCK_EVENTS = {
    *("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop"),
    *("messageStop", "metadata"),
}
_BEDROCK_METRICS = "amazon-bedrock-invocationMetrics"
# What a part takes in memory beside its text, so that endless empty parts meet the limit too.
_PART_BYTES = 200
_MOST_ENVELOPE_KEYS = 1000


class StreamFault(Exception):
    """The stream ended in an error of the server's."""


class StreamTooLong(Exception):
    """The reply is over the limit for an output."""


class _PlainDelta(Struct, forbid_unknown_fields=True):
    content: str | None = None
    role: str | None = None
    refusal: None = None


class _PlainChoice(Struct, forbid_unknown_fields=True):
    index: Literal[0]
    delta: _PlainDelta
    finish_reason: Literal["stop"] | None
    logprobs: Any = None


class _PlainChunk(Struct, forbid_unknown_fields=True):
    """An OpenAI chunk of mere text, as nearly all of a stream is. Any other key rules it out."""

    choices: tuple[_PlainChoice]
    model: str | None = None
    service_tier: str | None = None
    usage: None = None
    id: Any = None
    object: Any = None
    created: Any = None
    system_fingerprint: Any = None
    obfuscation: Any = None


_plain_chunk = json.Decoder(_PlainChunk).decode


class StreamedReply:
    """A reply so far. Each of its parts is a content block, whose text grows in pieces."""

    def __init__(self) -> None:
        self.is_a_providers = False
        self._parts: list[dict[str, Any]] = []
        self._calls: dict[Any, dict[str, Any]] = {}
        self._envelope: dict[str, Any] = {}
        self._searched: list[dict[str, Any]] = []
        self._stop_reason: str | None = None
        self._awaits_stop = self._is_aside = False
        self._size, self._choices = 0, 1

    def add_json(self, event: bytearray) -> None:
        try:
            chunk = _plain_chunk(event)
        except ValueError:
            self.add(decoded(event))
            return
        (choice,), envelope = chunk.choices, self._envelope
        self.add_text(choice.delta.content)
        self.is_a_providers = self._awaits_stop = True
        self.note_stop(choice.finish_reason)
        if chunk.model:
            envelope["model"] = chunk.model
        if chunk.service_tier:
            envelope["service_tier"] = chunk.service_tier

    def add(self, event: dict[str, Any]) -> bool:
        """Add a chunk or an event. Returns False if it is no provider's."""
        kind = event.get("type")
        if reports_a_fault(event):
            raise StreamFault(as_text(event.get("error") or event))
        if isinstance(kind, str) and kind.startswith("response."):
            self._add_responses_event(kind.removeprefix("response."), event)
        elif isinstance(kind, str) and kind.startswith(_ANTHROPIC_EVENTS):
            self._add_anthropic_event(kind, event)
        elif len(keys := event.keys() - {_BEDROCK_METRICS}) == 1 and keys <= _BEDROCK_EVENTS:
            self._add_bedrock_event(key := keys.pop(), event[key])
        elif not ((self.is_a_providers and kind in _ANTHROPIC_ECHOES) or self._add_chunk(event)):
            return False
        self.is_a_providers = True
        return True

    def add_text(self, text: Any, kind: str = "text") -> None:
        if text:
            if not (self._parts and self._parts[-1].get("growing") == kind):
                self._add_part({"growing": kind, "text": StringIO()})
            self._count(self._parts[-1]["text"].write(text))

    def note_stop(self, stop_reason: str | None) -> None:
        self._stop_reason = stop_reason or self._stop_reason

    def whole(self) -> ModelReply:
        is_text = len(self._parts) == 1 and self._parts[0].get("growing") == "text"
        content = self._parts[0]["text"].getvalue() if is_text else [*map(_finished, self._parts)]
        stop_reason = self._stop_reason or (INCOMPLETE if self._awaits_stop else None)
        message = {"role": "assistant", "content": content}
        return replace(reply_of([message], stop_reason, self._envelope), choices=self._choices)

    def _add_chunk(self, chunk: dict[str, Any]) -> bool:
        """Add a chunk in the shape of a whole reply, as all but three APIs send them."""
        if (choices := choices_in(chunk)) is None:
            if is_usage := self.is_a_providers and first(chunk, "usage", "usageMetadata"):
                self._add_to_envelope(chunk)
            return bool(is_usage)
        for piece, ending in choices:
            if queries := search_queries(ending):
                # Gemini may repeat its searches in a later chunk, or else leave them out there.
                is_repeat = any(search_queries(each) == queries for each in self._searched)
                piece = piece | {"parts": piece["parts"][is_repeat:]}
                self._searched = [ending]
            number = ending.get("index") or 0
            self._choices = max(self._choices, number + 1, len(choices))
            self._add_piece(piece, number)
            self._awaits_stop |= "finish_reason" in ending or "done" in ending or "parts" in piece
        self._add_to_envelope(chunk | {"candidates": self._searched} if self._searched else chunk)
        self.note_stop(stop_reason_of(choices, chunk) or ("stop" if chunk.get("done") else None))
        return True

    def _add_piece(self, piece: dict[str, Any], choice: int) -> None:
        for holder in (piece, piece.get("additional_kwargs") or {}):
            self.add_text(first(holder, "reasoning_content", "reasoning", "thinking"), "reasoning")
            self.add_text(holder.get("refusal"), "refusal")
        calls = piece.get("tool_call_chunks") or piece.get("tool_calls")
        calls = calls or ([piece["function_call"]] if piece.get("function_call") else [])
        for step in steps_in(first(piece, "content", "parts"), "assistant"):
            if step.kind in ("assistant", "reasoning", "commentary"):
                self.add_text(step.text, "text" if step.kind == "assistant" else step.kind)
            elif step.kind == "tool" and not calls:
                self._add_part({"type": "tool_use", "name": step.name, "input": step.arguments})
        for call in calls:
            inner = call.get("function") or call.get("custom") or call
            if isinstance(arguments := first(inner, "arguments", "args", "input"), dict):
                self._add_part({"type": "tool_use", "name": inner.get("name"), "input": arguments})
            else:
                self._add_to_call((choice, call.get("index")), inner.get("name"), arguments)

    def _add_anthropic_event(self, kind: str, event: dict[str, Any]) -> None:
        index, delta = event.get("index"), event.get("delta") or {}
        self._awaits_stop = kind != "message_stop" and (
            self._awaits_stop or kind == "message_start"
        )
        if kind.startswith("message_"):
            self._add_to_envelope(event["message"] if kind == "message_start" else event)
        if kind == "content_block_start":
            delta = event["content_block"]
            if delta["type"].endswith("tool_use"):
                self._add_to_call(index, delta["name"], None)["id"] = delta.get("id")
                self._calls[index]["input"] = delta.get("input")
                self._count(len(as_text(delta)))
            elif delta["type"].endswith("tool_result"):
                self._add_part(delta)
        if "partial_json" in delta:
            self._add_to_call(index, None, delta["partial_json"])
        self.add_text(delta.get("thinking"), "reasoning")
        self.add_text(delta.get("text"))
        self.note_stop(stop_reason_in(delta))

    def _add_bedrock_event(self, kind: str, event: dict[str, Any]) -> None:
        self._awaits_stop |= kind == "messageStart"
        delta = first(event, "start", "delta") or {}
        if call := delta.get("toolUse"):
            self._add_to_call(event.get("contentBlockIndex"), call.get("name"), call.get("input"))
        self.add_text((delta.get("reasoningContent") or {}).get("text"), "reasoning")
        self.add_text(delta.get("text"))
        self.note_stop(stop_reason_in(event))
        if kind == "metadata":
            self._add_to_envelope(event)

    def _add_responses_event(self, kind: str, event: dict[str, Any]) -> None:
        """Add an event of OpenAI's Responses API, which repeats each item whole once it is done."""
        if kind == "created":
            self._awaits_stop = True
        elif kind == "output_item.added":
            self._is_aside = event["item"].get("phase") == "commentary"
        elif kind == "output_text.delta":
            self.add_text(event["delta"], "commentary" if self._is_aside else "text")
        elif kind == "output_item.done" and event["item"].get("type") != "message":
            self._add_part(event["item"])
        elif kind in ("completed", "incomplete"):
            self._awaits_stop, response = kind == "incomplete", event.get("response") or {}
            self._parts = response.get("output") or self._parts
            self._add_to_envelope(response)
            self.note_stop(stop_reason_in(response))

    def _add_to_call(self, index: Any, name: str | None, arguments: str | None) -> dict[str, Any]:
        call = self._calls.get(index)
        # Some servers give every call the same index, so a name after a whole call starts another.
        if call is None or (name and call["name"] and (name != call["name"] or call.get("closed"))):
            call = self._calls[index] = {"growing": "tool_use", "name": name, "text": StringIO()}
            self._add_part(call)
        call["name"] = call["name"] or name
        self._count(len(name or ""))
        if arguments:
            self._count(call["text"].write(arguments))
            call["closed"] = arguments.endswith("}")
        return call

    def _add_to_envelope(self, data: dict[str, Any]) -> None:
        """Keep the latest of each key. Anthropic gives a part of the usage at each end."""
        before = self._envelope.get("usage")
        self._envelope |= {key: value for key, value in data.items() if value}
        if isinstance(before, dict) and isinstance(usage := data.get("usage"), dict):
            self._envelope["usage"] = before | {k: v for k, v in usage.items() if v is not None}
        if len(self._envelope) + len(self._envelope.get("usage", ())) > _MOST_ENVELOPE_KEYS:
            raise StreamTooLong

    def _add_part(self, part: dict[str, Any]) -> None:
        self._parts.append(part)
        self._count(_PART_BYTES + (0 if "growing" in part else len(as_text(part))))

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > limits.OUTPUT_BYTES:
            raise StreamTooLong


def _finished(part: dict[str, Any]) -> dict[str, Any]:
    if (kind := part.get("growing")) is None:
        return part
    text = part["text"].getvalue()
    if kind == "tool_use":
        arguments = text or part.get("input") or ""
        return {"type": kind, "id": part.get("id"), "name": part["name"], "input": arguments}
    return {"type": kind, "refusal" if kind == "refusal" else "text": text}
