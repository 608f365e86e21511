"""The request and reply shapes of each chat API. A provider names those that it speaks."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nofluke.formats.tokens import tokens_in
from nofluke.targets import responses_api
from nofluke.targets.prompts import Message
from nofluke.targets.reply import tool_call
from nofluke.targets.turn import Turn, text_of


class Dialect(NamedTuple):
    """`read` raises LookupError, TypeError or AttributeError for a body that holds no answer."""

    endpoint: Callable[[str], str]
    headers: Callable[[str | None], dict[str, str]]
    tool: Callable[[dict[str, Any]], dict[str, Any]]
    body: Callable[[list[Message]], dict[str, Any]]
    read: Callable[[Any], Turn]
    parameters: Callable[[Mapping[str, Any]], dict[str, Any]] = dict


def _bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _thinking_in(content: Any) -> str | None:
    """Anthropic's blocks hold text, and Mistral's hold further parts."""
    blocks = content if isinstance(content, list) else ()
    return "\n\n".join(text_of(b.get("thinking")) for b in blocks if b.get("thinking")) or None


def _chat_tool(tool: dict[str, Any]) -> dict[str, Any]:
    return tool if "type" in tool else {"type": "function", "function": tool}


def _read_chat(body: Any) -> Turn:
    choice = body["choices"][0]
    stop_reason = choice.get("finish_reason")
    filtered = "content_filter" if stop_reason == "content_filter" else None
    message = choice.get("message") or {}
    if stop_reason == "error" or choice.get("error") or not (message or filtered):
        raise LookupError
    legacy_call = [message["function_call"]] if message.get("function_call") else []
    apart = message.get("reasoning_content") or message.get("reasoning")
    return Turn(
        text_of(message.get("content")) or message.get("refusal") or "",
        [tool_call(call) for call in message.get("tool_calls") or legacy_call],
        message.get("refusal") or filtered,
        tokens_in(body.get("usage")),
        stop_reason,
        apart if isinstance(apart, str) else _thinking_in(message.get("content")),
        body.get("model"),
    )


def _messages_tool(tool: dict[str, Any]) -> dict[str, Any]:
    given = tool.get("function", tool)
    return {"input_schema" if key == "parameters" else key: value for key, value in given.items()}


def _messages_body(messages: list[Message]) -> dict[str, Any]:
    system = [text_of(turn.get("content")) for turn in messages if turn["role"] == "system"]
    turns = {"messages": [turn for turn in messages if turn["role"] != "system"]}
    return {"system": "\n\n".join(system), **turns} if system else turns


def _read_messages(body: Any) -> Turn:
    blocks, stop_reason = body["content"], body.get("stop_reason")
    return Turn(
        text_of(blocks),
        [tool_call(block) for block in blocks if block["type"].endswith("tool_use")],
        "refusal" if stop_reason == "refusal" else None,
        tokens_in(body.get("usage")),
        stop_reason,
        _thinking_in(blocks),
        body.get("model"),
    )


DIALECTS = {
    "chat": Dialect(
        endpoint=lambda path: f"{path}/chat/completions",
        headers=_bearer,
        tool=_chat_tool,
        body=lambda messages: {"messages": messages},
        read=_read_chat,
    ),
    "responses": Dialect(
        endpoint=lambda path: f"{path}/responses",
        headers=_bearer,
        tool=responses_api.tool,
        body=responses_api.body,
        read=responses_api.read,
        parameters=responses_api.parameters,
    ),
    "messages": Dialect(
        endpoint=lambda path: f"{path.removesuffix('/v1')}/v1/messages",
        # The later version refuses `temperature`; `headers` in the configuration can ask for it.
        headers=lambda key: (
            {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        ),
        tool=_messages_tool,
        body=_messages_body,
        read=_read_messages,
    ),
}
