"""The request and reply shapes of OpenAI's Responses API. A suite is written as for chat."""

from collections.abc import Iterator, Mapping
from typing import Any

from nofluke.formats.tokens import tokens_in
from nofluke.model.trial import ToolCall
from nofluke.targets.prompts import Message
from nofluke.targets.reply import tool_call
from nofluke.targets.turn import Turn, text_of

_LIMITS = ("max_tokens", "max_completion_tokens")


def parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    return {"max_output_tokens" if name in _LIMITS else name: given[name] for name in given}


def tool(given: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", **given.get("function", given)}


def body(messages: list[Message]) -> dict[str, Any]:
    return {"input": [item for message in messages for item in _items(message)]}


def read(reply: Any) -> Turn:
    items, status = reply["output"], reply.get("status")
    if status not in (None, "completed", "incomplete") or not (items or status == "incomplete"):
        raise LookupError
    messages = [item for item in items if item["type"] == "message"]
    # What a model says on the way to its answer is marked, and is no part of the answer.
    asides = [message for message in messages if message.get("phase") == "commentary"]
    parts = [part for message in messages if message not in asides for part in message["content"]]
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    thoughts = [
        *(_thought(item) for item in items if item["type"] == "reasoning"),
        *(text_of(aside["content"]) for aside in asides),
    ]
    why = (reply.get("incomplete_details") or {}).get("reason")
    stop_reason = why if why in ("max_output_tokens", "content_filter") else status
    return Turn(
        text_of(parts) or refusal,
        [_call(item) for item in items if item["type"].endswith("_call")],
        refusal or ("content_filter" if stop_reason == "content_filter" else None),
        tokens_in(reply.get("usage")),
        stop_reason,
        "\n\n".join(filter(None, thoughts)) or None,
        reply.get("model"),
    )


def _thought(item: dict[str, Any]) -> str:
    return "\n\n".join(part["text"] for part in item.get("content") or item.get("summary") or ())


def _call(item: dict[str, Any]) -> ToolCall:
    """A tool that the provider runs itself, such as `web_search`, is named by its type."""
    if "name" in item:
        return tool_call(item)
    return ToolCall(item["type"].removesuffix("_call"), item.get("action"))


def _items(message: Message) -> Iterator[dict[str, Any]]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        call_id = message.get("tool_call_id")
        yield {"type": "function_call_output", "call_id": call_id, "output": text_of(content)}
        return
    if isinstance(content, list):
        yield {"role": role, "content": [_part(part, role) for part in content]}
    elif content or not message.get("tool_calls"):
        yield {"role": role, "content": content}
    for call in message.get("tool_calls") or ():
        yield {"type": "function_call", "call_id": call.get("id"), **call.get("function", {})}


def _part(part: Any, role: str) -> Any:
    match part:
        case {"type": "text"}:
            return part | {"type": "output_text" if role == "assistant" else "input_text"}
        case {"type": "image_url", "image_url": {"url": url, **more}}:
            return {"type": "input_image", "image_url": url, **more}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
    return part
