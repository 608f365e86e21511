"""Read what a model said from the objects of its SDK or framework, once they are plain data.

These are the replies and messages of OpenAI (chat, completions and Responses), Anthropic, Gemini,
Bedrock, Ollama, LangChain and pydantic-ai, and lists of such messages.
"""

from dataclasses import dataclass, field
from typing import Any

_MODEL_ROLES = {"assistant", "model", "ai", "AIMessageChunk", "response"}
_OTHER_ROLES = {"system", "developer", "user", "human", "tool", "function", "request"}
_MESSAGE_KEYS = {
    *("role", "content", "parts", "name", "id", "type", "status", "model", "usage", "prefix"),
    *("refusal", "tool_calls", "function_call", "tool_name", "annotations", "audio", "images"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks"),
    *("provider_specific_fields", "finish_reason", "stop_reason"),
}
_STOP_KEYS = ("finish_reason", "stop_reason", "done_reason", "finishReason", "stopReason")
_TEXT_BLOCKS = {"text", "output_text", "text_delta"}
_THOUGHT_BLOCKS = {"thinking", "reasoning", "thinking_delta", "redacted_thinking"}
_CALL_BLOCKS = ("tool_use", "tool_call", "tool-call", "function_call", "mcp_call")
_CALL_KEYS = ("function_call", "functionCall", "toolUse")


@dataclass
class Said:
    """The pieces of one message from a model. Each of `calls` is still in its provider's shape."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    refusal: list[str] = field(default_factory=list)
    calls: list[Any] = field(default_factory=list)
    stop_reason: str | None = None

    def add_message(self, message: dict[str, Any]) -> None:
        extras = message.get("additional_kwargs") or {}
        for holder in (message, extras):
            self._add_thought(_first(holder, "reasoning_content", "reasoning", "thinking"))
            self.refusal += [holder["refusal"]] if isinstance(holder.get("refusal"), str) else []
        calls = [*(message.get("tool_calls") or ()), *(message.get("invalid_tool_calls") or ())]
        before = len(self.calls)
        self.add_blocks(_first(message, "content", "parts"))
        if calls or message.get("function_call"):  # LangChain repeats each call in the content.
            self.calls[before:] = calls or [message["function_call"]]
        self.note_stop(message.get("response_metadata") or {})
        self.note_stop(message)

    def add_blocks(self, content: Any) -> None:
        for block in content if isinstance(content, list) else [content]:
            if isinstance(block, str):
                self.text.append(block)
            elif isinstance(block, dict):
                self._add_block(block)

    def note_stop(self, holder: dict[str, Any]) -> None:
        if holder.get("status") in ("incomplete", "in_progress", "cancelled", "failed"):
            details = holder.get("incomplete_details") or {}
            self.stop_reason = details.get("reason") or "incomplete"
        self.stop_reason = stop_reason_in(holder) or self.stop_reason

    def _add_block(self, block: dict[str, Any]) -> None:
        kind = str(_first(block, "type", "part_kind") or "")
        if kind in _THOUGHT_BLOCKS or block.get("thought") is True:
            self._add_thought(_first(block, "thinking", "reasoning", "summary", "text", "content"))
        elif kind.endswith(_CALL_BLOCKS):
            self.calls.append({"name": block.get("tool_name"), **block})
        elif kind.endswith("_call"):  # The provider ran this tool, such as a web search.
            self.calls.append({"name": kind.removesuffix("_call")})
        elif call := _first(block, *_CALL_KEYS):
            self.calls.append(call)
        elif kind == "refusal":
            self.refusal.append(block["refusal"])
        elif kind == "message":
            self.add_blocks(block.get("content"))
        elif kind in _TEXT_BLOCKS or not kind:
            self.text.append(_first(block, "text", "content") or "")

    def _add_thought(self, thought: Any) -> None:
        for part in thought if isinstance(thought, list) else [thought]:
            text = part.get("text") if isinstance(part, dict) else part
            self.reasoning += [text] if isinstance(text, str) else []


def stop_reason_in(holder: dict[str, Any]) -> str | None:
    reason = _first(holder, *_STOP_KEYS)
    return reason if isinstance(reason, str) else None


def messages_in(data: Any) -> list[Said]:
    """The model's messages in `data`, in order. Empty if `data` is the target's own data.

    Raises ValueError for a reply that cannot be graded as one answer.
    """
    if isinstance(data, dict) and data.keys() == {"messages"}:
        data = data["messages"]
    if isinstance(data, list) and data and all(map(_is_a_turn, data)):
        turns = [_message(turn) for turn in data if _role(turn) in _MODEL_ROLES]
        return turns if all(map(_is_a_message, data)) else []
    said = Said()
    if isinstance(data, list) and data and all(map(_is_a_block, data)):
        said.add_blocks(data)
        return [said]
    return [said] if isinstance(data, dict) and add_reply(said, data) else []


def add_reply(said: Said, data: dict[str, Any]) -> bool:
    """Add a provider's reply, or a chunk of one, to `said`. Returns False if `data` is neither."""
    choices = _first(data, "choices", "candidates")
    if isinstance(choices, list) and _are_choices(choices, data):
        if len(choices) > 1 or any(choice.get("index") for choice in choices):
            raise ValueError("it holds several choices. Return one of them")
        for choice in choices:
            message = _first(choice, "message", "delta", "content")
            said.add_message(message or {"content": choice.get("text")})
            said.note_stop(choice)
    elif data.get("object") == "response" and isinstance(data.get("output"), list):
        said.add_blocks(data["output"])
    elif (_role(data) in _MODEL_ROLES and _is_a_message(data)) or _lacks_only_its_role(data):
        said.add_message(data)
    elif _role(message := _wrapped_message(data)) in _MODEL_ROLES:
        said.add_message(message)
    elif {"response", "done", "model"} <= data.keys():
        said.add_message({"content": data["response"], "thinking": data.get("thinking")})
    else:
        return False
    said.note_stop(data)
    return True


def _are_choices(choices: list[Any], data: dict[str, Any]) -> bool:
    """Whether `choices` are a provider's, and not the target's own data, such as a quiz."""
    if not choices:
        return isinstance(data.get("usage"), dict) or "object" in data
    return all(
        isinstance(choice, dict)
        and (
            not choice.keys().isdisjoint(_STOP_KEYS)
            or any(isinstance(choice.get(key), dict) for key in ("message", "delta", "content"))
        )
        for choice in choices
    )


def _wrapped_message(data: dict[str, Any]) -> Any:
    if "stopReason" in data and isinstance(data.get("output"), dict):
        return data["output"].get("message")
    from_provider = not data.keys().isdisjoint((*_STOP_KEYS, "done"))
    return data.get("message") if from_provider else None


def _message(turn: dict[str, Any]) -> Said:
    said = Said()
    said.add_message(turn)
    return said


def _role(turn: Any) -> str | None:
    role = _first(turn, "role", "type", "kind") if isinstance(turn, dict) else None
    return role if isinstance(role, str) else None


def _is_a_turn(turn: Any) -> bool:
    return _role(turn) in _MODEL_ROLES or _role(turn) in _OTHER_ROLES


def _is_a_message(turn: dict[str, Any]) -> bool:
    """Whether `turn` is an SDK's message. Keys that no SDK uses mark the target's own data."""
    if turn.keys().isdisjoint(("content", "parts", "tool_calls")):
        return False
    is_an_sdks = turn.get("type") == "message" or "additional_kwargs" in turn or "kind" in turn
    return is_an_sdks or _role(turn) in _OTHER_ROLES or turn.keys() <= _MESSAGE_KEYS


def _lacks_only_its_role(data: dict[str, Any]) -> bool:
    return {"content", "reasoning_content"} <= data.keys() <= _MESSAGE_KEYS - {"role"}


def _is_a_block(block: Any) -> bool:
    kind = _role(block) or ""
    if kind in _TEXT_BLOCKS:
        return set(block) <= {"type", "text", "citations", "annotations", "parsed_output"}
    return (kind == "thinking" and kind in block) or (kind == "tool_use" and "name" in block)


def _first(holder: dict[str, Any], *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)
