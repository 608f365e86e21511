"""Read a trial's steps from the shapes in which users already have them.

Those are nofluke's own, plain text, and the messages of OpenAI, Anthropic, Gemini, LangChain,
pydantic-ai and OpenTelemetry. Steps only explain a trial, so an unknown shape is kept as a note,
and is never an error.
"""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from nofluke.formats.storable import as_text, plain_data
from nofluke.model.trial import Step, StepKind, ToolCall

_SPELLINGS: dict[StepKind, str] = {
    "system": "system developer system_prompt instructions",
    "user": "user human prompt user_prompt request retry_prompt",
    "assistant": "assistant ai model llm chat response answer output turn",
    "reasoning": "reasoning thinking think thought",
    "tool": "tool tool_call tool_use function function_call server_tool_use server_tool_call",
    "retrieval": "retrieval retriever",
    "note": "note",
}
_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words.split()}
_RESULTS = {"tool_result", "tool_call_response", "tool_return", "function_call_output"}
_PLAIN_TEXT = {"text", "input_text", "output_text", "summary_text", "refusal"}
_KIND_KEYS = ("part_kind", "kind", "role", "type")
_TEXT_KEYS = ("text", "content", "parts", "result", "output", "response", "thinking", "summary")
_ARGUMENT_KEYS = ("arguments", "args", "input", "query")
_NAME_KEYS = ("name", "tool_name", "tool")
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "id")


def read_steps(given: Any) -> tuple[Step, ...]:
    """Read one step or message, or a list of them."""
    if given is None or (isinstance(given, tuple) and all(type(s) is Step for s in given)):
        return given or ()
    reader = _StepReader()
    reader.read(plain_data(given), "note")
    return tuple(reader.steps)


def calls_in(steps: tuple[Step, ...]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(s.name, s.arguments) for s in steps if s.kind == "tool" and s.name)


class _StepReader:
    """Collects steps, and joins each tool's result to its call."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._unanswered: list[tuple[Any, int]] = []

    def _call(self, call_id: Any, name: str, arguments: Any) -> None:
        self._unanswered.append((call_id, len(self.steps)))
        self.steps.append(Step("tool", name=name, arguments=parsed(arguments)))

    def _answer(self, call_id: Any, name: str | None, result: Any, failed: bool = False) -> bool:
        """Attach a result to its call. Returns False if no call is waiting for it."""
        for position, (waiting_id, index) in enumerate(self._unanswered):
            call = self.steps[index]
            if waiting_id == call_id if waiting_id and call_id else name in (None, call.name):
                self.steps[index] = replace(call, text=_flattened(result), failed=failed)
                del self._unanswered[position]
                return True
        return False

    def read(self, given: Any, speaker: StepKind) -> None:
        if isinstance(given, list):
            for item in given:
                self.read(item, speaker)
        elif isinstance(given, dict):
            self._read_mapping(given, speaker)
        elif given not in (None, ""):
            self.steps.append(Step(speaker, as_text(given)))

    def _read_mapping(self, given: dict[str, Any], speaker: StepKind) -> None:
        word = str(_first(given, _KIND_KEYS) or "").lower().replace("-", "_")
        kind, text = _KINDS.get(word), _first(given, _TEXT_KEYS)
        name = _first(given, _NAME_KEYS)
        is_empty = kind is not None and sum(value is not None for value in given.values()) == 1
        if isinstance(inner := given.get("function") or given.get("functionCall"), dict):
            self._read_tool(given | inner, is_result=False)
        elif isinstance(inner := given.get("functionResponse"), dict):
            self._read_tool(inner, is_result=True)
        elif kind == "tool" and isinstance(given.get("parts"), list):
            self.read(given["parts"], "note")
        elif word in _RESULTS or kind == "tool" or (not word and _is_a_call(given)):
            self._read_tool(given, is_result=word in _RESULTS)
        elif kind == "retrieval":
            query = _first(given, _ARGUMENT_KEYS)
            self.steps.append(Step(kind, _flattened(text), name and str(name), query))
        elif word == "redacted_thinking" or (kind == "reasoning" and not text) or is_empty:
            pass
        elif kind and (text is not None or given.get("tool_calls") or given.get("refusal")):
            self.read(_first(given, ("input", "prompt")), "user")
            self.read(given.get("reasoning_content") or given.get("reasoning"), "reasoning")
            self.read([text, given.get("refusal")], kind)
            self.read(given.get("tool_calls"), kind)
        elif word in _PLAIN_TEXT or given.keys() == {"text"}:
            self.read(text or given.get("refusal"), speaker)
        else:
            self.steps.append(Step(speaker, as_text(given)))

    def _read_tool(self, given: dict[str, Any], *, is_result: bool) -> None:
        name, call_id = _first(given, _NAME_KEYS), _first(given, _CALL_ID_KEYS)
        name = None if name is None else str(name)
        result, arguments = _first(given, _TEXT_KEYS), _first(given, _ARGUMENT_KEYS)
        failed = any(given.get(key) for key in ("failed", "is_error", "error"))
        result = given.get("error") if result is None else result
        if name and result is None and not (is_result or failed):
            self._call(call_id, name, arguments)
        elif arguments is not None or not self._answer(call_id, name, result, failed):
            self.steps.append(Step("tool", _flattened(result), name, parsed(arguments), failed))


def parsed(value: Any) -> Any:
    """Parse a string that holds a JSON object or list, as a tool's arguments often do."""
    if isinstance(value, str) and value[:1] in ("{", "["):
        try:
            return plain_data(json.loads(value))
        except (ValueError, RecursionError):
            pass
    return value


def _is_a_call(given: dict[str, Any]) -> bool:
    has_arguments = "arguments" in given or "args" in given
    return isinstance(given.get("tool"), str) or ("name" in given and has_arguments)


def _first(given: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((given[key] for key in keys if given.get(key) is not None), None)


def _flattened(result: Any) -> str:
    """A tool's result as text. A list of text blocks is joined."""
    blocks = result if isinstance(result, list) and result else [None]
    if all(isinstance(block, dict) and block.get("type") == "text" for block in blocks):
        return "\n".join(as_text(_first(block or {}, _TEXT_KEYS)) for block in blocks)
    return as_text(result)
