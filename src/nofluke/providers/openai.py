"""OpenAI, with its Chat Completions and Responses APIs. Many other servers speak the first."""

from collections.abc import Iterator, Mapping
from typing import Any

from nofluke.providers.base import Api, Message, Provider, Turn, text_of, thinking_in
from nofluke.shapes.usage import tokens_in

_LIMITS = ("max_tokens", "max_completion_tokens")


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
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return Turn(
        text_of(message.get("content")) or message.get("refusal") or "",
        list(message.get("tool_calls") or legacy_call),
        message.get("refusal") or filtered,
        tokens_in(body.get("usage")),
        stop_reason,
        reasoning if isinstance(reasoning, str) else thinking_in(message.get("content")),
        body.get("model"),
    )


def _responses_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    return {"max_output_tokens" if name in _LIMITS else name: given[name] for name in given}


def _responses_tool(given: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", **given.get("function", given)}


def _responses_body(messages: list[Message]) -> dict[str, Any]:
    return {"input": [item for message in messages for item in _items(message)]}


def _read_responses(reply: Any) -> Turn:
    items, status = reply["output"], reply.get("status")
    if status not in (None, "completed", "incomplete") or not (items or status == "incomplete"):
        raise LookupError
    messages = [item for item in items if item["type"] == "message"]
    # Commentary is what a model says on the way to its answer, so it counts as reasoning.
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


def _call(item: dict[str, Any]) -> dict[str, Any]:
    """A tool that the provider runs itself, such as `web_search`, is named by its type."""
    if "name" in item:
        return item
    return {"name": item["type"].removesuffix("_call"), "arguments": item.get("action")}


def _items(message: Message) -> Iterator[dict[str, Any]]:
    """Turn a chat message into the Responses API's input items."""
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


CHAT = Api(
    endpoint=lambda path: f"{path}/chat/completions",
    tool=_chat_tool,
    body=lambda messages: {"messages": messages},
    read=_read_chat,
)
RESPONSES = Api(
    endpoint=lambda path: f"{path}/responses",
    tool=_responses_tool,
    body=_responses_body,
    read=_read_responses,
    parameters=_responses_parameters,
    refused_parameters=("seed", "input", "background"),
)
PROVIDER = Provider(
    name="openai",
    title="OpenAI",
    key_variable="OPENAI_API_KEY",
    url_variable="OPENAI_BASE_URL",
    default_url="https://api.openai.com/v1",
    headers=lambda key: {"authorization": f"Bearer {key}"} if key else {},
    apis={"chat": CHAT, "responses": RESPONSES},
)
