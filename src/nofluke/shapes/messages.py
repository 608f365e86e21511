"""Read messages, and the parts of messages, into steps.

The shapes are nofluke's own, plain text, and those of OpenAI, Anthropic, Gemini, Bedrock, Ollama,
LangChain, pydantic-ai and OpenTelemetry. An unknown shape is kept as a note, and is never an error.
"""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from nofluke.formats.storable import as_text, plain_data
from nofluke.model.stop_reasons import INCOMPLETE, is_cut_off
from nofluke.model.trial import Step, StepKind
from nofluke.shapes.media import attachment_in

_SPELLINGS: dict[StepKind, str] = {
    "system": "system developer system_prompt instructions",
    "user": "user human prompt user_prompt request retry_prompt",
    "assistant": "assistant ai aimessagechunk model llm chat response answer output turn",
    "commentary": "commentary",
    "reasoning": "reasoning thinking think thought redacted_thinking",
    "tool": "tool function",
    "retrieval": "retrieval retriever",
    "note": "note",
}
_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words.split()}
_CALL_ENDINGS = ("_call", "tool_use")
_RESULT_ENDINGS = ("tool_result", "tool_call_response", "tool_return", "_call_output")
_PLAIN_TEXT = {"", "message", "text", "input_text", "output_text", "summary_text", "reasoning_text"}
_KIND_KEYS = ("part_kind", "kind", "role", "type")
_TEXT_KEYS = ("text", "content", "parts", "result", "results", "output", "response")
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_TURN_KEYS = {*_TEXT_KEYS, *_THOUGHT_KEYS, "tool_calls", "function_call", "refusal"}
_PLAIN_MESSAGE = {"role", "content"}
_ARGUMENT_KEYS = ("arguments", "args", "input", "query", "queries", "action", "code", "operation")
_NAME_KEYS = ("name", "tool_name", "tool")
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id", "id")
# Keys under which a part wraps its call or its result.
CALL_KEYS = ("function", "custom", "functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
STOP_KEYS = ("finish_reason", "stop_reason", "done_reason", "finishReason", "stopReason")
_UNFINISHED = ("incomplete", "in_progress", "queued", "cancelled", "failed")


def read_steps(given: Any) -> tuple[Step, ...]:
    """Read one step or message, or a list of them, also as an SDK's objects."""
    if given is None or (isinstance(given, tuple) and all(type(s) is Step for s in given)):
        return given or ()
    return steps_in(plain_data(given))


def steps_in(data: Any, speaker: StepKind = "note") -> tuple[Step, ...]:
    """Read messages that are plain data. Text outside any message is `speaker`'s."""
    reader = StepReader()
    reader.read(data, speaker)
    return tuple(reader.steps)


class StepReader:
    """Collects steps, and joins each tool's result to its call."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.refusal = ""
        # The id of each call that has no result yet, by its place among the steps.
        self.open_calls: dict[int, Any] = {}
        # Where the text of the model's current message is, since its parts make one step.
        self._text_at: int | None = None

    def read(self, given: Any, speaker: StepKind) -> None:
        if isinstance(given, list):
            for item in given:
                (self._read_mapping if isinstance(item, dict) else self.read)(item, speaker)
        elif isinstance(given, dict):
            self._read_mapping(given, speaker)
        elif given not in (None, ""):
            self._say(speaker, as_text(given))

    def read_message(self, message: dict[str, Any], speaker: StepKind) -> None:
        self._text_at = None
        if message.keys() == _PLAIN_MESSAGE and isinstance(text := message["content"], str):
            self.steps += [Step(speaker, text)] if text else []
            return
        extras = message.get("additional_kwargs") or {}
        self.read(first(message, "input", "prompt"), "user")
        self.read(first(message, *_THOUGHT_KEYS) or first(extras, *_THOUGHT_KEYS), "reasoning")
        content = first(message, *_TEXT_KEYS)
        if calls := _calls_beside_content(message):
            content = _without_repeats(content, calls)
        if isinstance(content, dict) and not (content.keys() & {"type", "text", "parts"}):
            content = as_text(content)
        self.read(content, speaker)
        self._refuse(message.get("refusal") or extras.get("refusal"), speaker)
        for call in calls:
            self.read_call(call)
        if speaker == "assistant":
            why = stop_reason_in(message) or stop_reason_in(message.get("response_metadata") or {})
            self._mark_if_cut(why)
        self._text_at = None

    def read_call(self, call: Any) -> None:
        """Read a tool call that is given as its name, or in any shape."""
        if not isinstance(call, dict):
            call = {"name": call} if isinstance(call, str) else {}
        call = _unwrapped(call)
        self._call(first(call, *_CALL_ID_KEYS), _name_of(call), first(call, *_ARGUMENT_KEYS))

    def _read_mapping(self, given: dict[str, Any], speaker: StepKind) -> None:
        # Nearly every message is this plain, and each request sends the earlier ones again.
        role, text = given.get("role"), given.get("content")
        if len(given) == 2 and role in ("system", "user", "assistant") and type(text) is str:
            self._text_at = None
            self.steps += [Step(role, text)] if text else []
            return
        word = _word_of(given)
        kind = _KINDS.get(word)
        if kind in ("system", "user", "assistant", "commentary", "note") or word == "message":
            is_aside = given.get("phase") == "commentary"
            self._read_turn(given, "commentary" if is_aside else kind or speaker)
        elif kind == "reasoning" or given.get("thought") is True:
            texts = (given.get(key) for key in (*_THOUGHT_KEYS, *_TEXT_KEYS, "summary"))
            self.read(next(filter(None, texts), None), "reasoning")
        elif kind == "retrieval":
            found, query = first(given, *_TEXT_KEYS), first(given, *_ARGUMENT_KEYS)
            self.steps.append(Step(kind, _flattened(found), _name_of(given), query))
        elif kind == "tool" and isinstance(given.get("parts"), list):
            self.read(given["parts"], "note")
        elif isinstance(result := first(given, *_RESULT_KEYS), dict):
            self._read_tool(result, is_result=True)
        elif kind == "tool" or word.endswith(_RESULT_ENDINGS) or _is_a_call(given, word):
            is_result = "role" in given or word.endswith(_RESULT_ENDINGS)
            self._read_tool(_unwrapped(given), is_result=is_result)
        else:
            self._read_part(given, word, speaker)

    def _read_turn(self, given: dict[str, Any], speaker: StepKind) -> None:
        if not _TURN_KEYS.isdisjoint(given):
            self.read_message(given, speaker)
        elif sum(value is not None for value in given.values()) > 1:
            self.steps.append(Step(speaker, as_text(given)))

    def _read_part(self, given: dict[str, Any], word: str, speaker: StepKind) -> None:
        text = first(given, "text", "content") if word or given.get("text") is not None else None
        if word == "refusal":
            self._refuse(given.get("refusal"), speaker)
        elif (
            word in _PLAIN_TEXT
            and text is not None
            and (word or speaker != "note" or len(given) == 1)
        ):
            self.read(text, speaker)
        elif isinstance(thought := given.get("reasoningContent"), dict):
            self.read(thought.get("reasoningText") or thought.get("text"), "reasoning")
        elif isinstance(code := first(given, "executableCode", "executable_code"), dict):
            self._call(None, "code_execution", {"code": code.get("code")})
        elif isinstance(cited := given.get("citationsContent"), dict):
            self.read(cited.get("content"), speaker)
        elif filled := {key: value for key, value in given.items() if value is not None}:
            attached = attachment_in(given)
            text = f"[{attached.label}]" if attached else as_text(filled)
            # What is not known to be text is no part of a model's answer.
            self.steps.append(Step(speaker if speaker == "user" else "note", text))

    def _read_tool(self, given: dict[str, Any], *, is_result: bool) -> None:
        name, call_id = _name_of(given), first(given, *_CALL_ID_KEYS)
        result, arguments = first(given, *_TEXT_KEYS, "error"), first(given, *_ARGUMENT_KEYS)
        failed = bool(first(given, "failed", "is_error", "error")) or given.get("status") == "error"
        if name and result is None and not (is_result or failed):
            self._call(call_id, name, arguments)
            return
        step = Step("tool", _flattened(result), name, parsed(arguments), failed)
        if isinstance(result, list) and any(map(attachment_in, result)):
            step = replace(step, unseen=("result",))
        if arguments is not None or not self._answer(call_id, step):
            self.steps.append(step)

    def _say(self, speaker: StepKind, text: str) -> None:
        if speaker == "assistant" and self._text_at is not None:
            self.steps[self._text_at] = Step(speaker, self.steps[self._text_at].text + text)
            return
        if speaker == "assistant":
            self._text_at = len(self.steps)
        self.steps.append(Step(speaker, text))

    def _refuse(self, refusal: Any, speaker: StepKind) -> None:
        if refusal and isinstance(refusal, str):
            self.refusal += refusal
            if self._text_at is None:
                self._say(speaker, refusal)

    def _mark_if_cut(self, stop_reason: str | None) -> None:
        at = self._text_at
        if not is_cut_off(stop_reason, None if at is None else self.steps[at].text):
            return
        if at is None:
            self.steps.append(Step("assistant", cut=stop_reason))
        else:
            self.steps[at] = replace(self.steps[at], cut=stop_reason)

    def _call(self, call_id: Any, name: str | None, arguments: Any) -> None:
        self.open_calls[len(self.steps)] = call_id
        self.steps.append(Step("tool", "", name, {} if arguments == "" else parsed(arguments)))

    def _answer(self, call_id: Any, result: Step) -> bool:
        """Attach a result to its call. Returns False if no call is waiting for it."""
        for index, waiting_id in self.open_calls.items():
            call = self.steps[index]
            if (
                waiting_id == call_id
                if waiting_id and call_id
                else result.name in (None, call.name)
            ):
                self.steps[index] = replace(result, name=call.name, arguments=call.arguments)
                del self.open_calls[index]
                return True
        return False


def stop_reason_in(holder: Mapping[str, Any]) -> str | None:
    if isinstance(reason := first(holder, *STOP_KEYS), str):
        return reason
    if holder.get("status") not in _UNFINISHED:
        return None
    reason = (holder.get("incomplete_details") or {}).get("reason")
    return reason if is_cut_off(reason, "some text") else INCOMPLETE


def parsed(value: Any) -> Any:
    """Parse a string that holds a JSON object or list, as a tool's arguments often do."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return plain_data(json.loads(value))
        except (ValueError, RecursionError):
            pass  # A model's malformed arguments are its answer, and are graded as they are.
    return value


def first(holder: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := holder.get(key)) is not None:
            return value
    return None


def _word_of(given: Mapping[str, Any]) -> str:
    return str(first(given, *_KIND_KEYS) or "").lower().replace("-", "_")


def _name_of(call: Mapping[str, Any]) -> str | None:
    """A tool that the provider runs itself, such as `web_search`, is named by its type."""
    if isinstance(name := first(call, *_NAME_KEYS), str):
        return name
    word = _word_of(call)
    is_built_in = word.endswith("_call") and not word.endswith(("tool_call", "function_call"))
    return word.removesuffix("_call") if is_built_in else None


def _unwrapped(call: dict[str, Any]) -> dict[str, Any]:
    return call | inner if isinstance(inner := first(call, *CALL_KEYS), dict) else call


def _is_a_call(given: dict[str, Any], word: str) -> bool:
    if word.endswith(_CALL_ENDINGS) or isinstance(first(given, *CALL_KEYS), dict):
        return True
    has_arguments = "arguments" in given or "args" in given
    return not word and (isinstance(given.get("tool"), str) or ("name" in given and has_arguments))


def _calls_beside_content(message: dict[str, Any]) -> list[Any]:
    listed = (message.get("tool_calls"), message.get("invalid_tool_calls"))
    calls = [call for each in listed if isinstance(each, list) for call in each]
    return calls or ([message["function_call"]] if message.get("function_call") else [])


def _without_repeats(content: Any, calls: list[Any]) -> Any:
    """LangChain and OpenInference list each call both in a message's content and beside it."""
    if not isinstance(content, list):
        return content
    names = {_name_of(_unwrapped(call)) for call in calls if isinstance(call, dict)} - {None}
    return [p for p in content if not (isinstance(p, dict) and _name_of(_unwrapped(p)) in names)]


def _flattened(result: Any) -> str:
    """A tool's result as text. A list of content blocks is joined."""
    if not (isinstance(result, list) and result):
        return as_text(result)
    texts = list(map(_text_of_block, result))
    return as_text(result) if None in texts else "\n".join(map(str, texts))


def _text_of_block(block: Any) -> str | None:
    if not isinstance(block, dict):
        return None
    if attached := attachment_in(block):
        return f"[{attached.label}]"
    is_text = block.get("type") in ("text", "input_text") or block.keys() in ({"text"}, {"json"})
    return as_text(first(block, "text", "content", "json")) if is_text else None
