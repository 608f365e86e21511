"""OpenAI, with its Chat Completions and Responses APIs. Many other servers speak the first."""

from collections.abc import Iterator, Mapping
from typing import Any

from nofluke.model.trial import Step
from nofluke.providers.base import Api, AskedCall, Message, Provider, text_of

# Where the Responses API takes each of chat's parameters that it spells in another way.
_MOVED = {
    "max_tokens": ("max_output_tokens",),
    "max_completion_tokens": ("max_output_tokens",),
    "reasoning_effort": ("reasoning", "effort"),
    "response_format": ("text", "format"),
    "verbosity": ("text", "verbosity"),
}
_NOT_IN_RESPONSES = (
    *("audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs"),
    *("modalities", "prediction", "presence_penalty", "stop", "web_search_options"),
)
# Some servers refuse a tool's result unless the reasoning that led to its call comes back too.
_SENT_BACK = ("content", "tool_calls", "reasoning_content", "reasoning_details")
# The key under which a message carries the items of a reply, to be sent back as they are.
_OWN_ITEMS = "output_items"


def _chat_tool(tool: dict[str, Any]) -> dict[str, Any]:
    return tool if "type" in tool else {"type": "function", "function": tool}


def _chat_calls(reply: dict[str, Any]) -> list[AskedCall]:
    calls = reply["choices"][0]["message"].get("tool_calls") or ()
    return [
        AskedCall(call.get("id"), call["function"]["name"], call["function"].get("arguments"))
        for call in calls
    ]


def _chat_results(reply: dict[str, Any], results: list[tuple[AskedCall, Step]]) -> list[Message]:
    message = reply["choices"][0]["message"]
    said = {key: message[key] for key in _SENT_BACK if message.get(key)}
    return [{"role": "assistant", "content": None, **said}, *_tool_messages(results)]


def _tool_messages(results: list[tuple[AskedCall, Step]]) -> list[Message]:
    return [{"role": "tool", "tool_call_id": call.id, "content": s.text} for call, s in results]


def _responses_calls(reply: dict[str, Any]) -> list[AskedCall]:
    calls = (item for item in reply["output"] if item.get("type") == "function_call")
    return [AskedCall(call.get("call_id"), call["name"], call.get("arguments")) for call in calls]


def _responses_results(
    reply: dict[str, Any], results: list[tuple[AskedCall, Step]]
) -> list[Message]:
    return [{"role": "assistant", _OWN_ITEMS: reply["output"]}, *_tool_messages(results)]


def _responses_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    sent = {name: value for name, value in given.items() if name not in _MOVED}
    for name in filter(given.__contains__, _MOVED):
        *outer, inner = _MOVED[name]
        moved = {inner: _flat(given[name])}
        sent |= {outer[0]: moved | sent.get(outer[0], {})} if outer else moved
    if "tool_choice" in sent:
        sent["tool_choice"] = _flat(sent["tool_choice"])
    if "tools" in sent:
        sent["tools"] = list(map(_responses_tool, sent["tools"]))
    return sent


def _flat(given: Any) -> Any:
    """Chat nests a tool, a choice of tools or a format under its type. Responses does not."""
    if isinstance(given, list):
        return list(map(_flat, given))
    if not (isinstance(given, dict) and isinstance(inner := given.get(given.get("type")), dict)):
        return given
    flat = {"type": given["type"], **inner}
    return flat | {key: _flat(flat[key]) for key in ("tools", "format") if key in flat}


def _responses_tool(given: dict[str, Any]) -> dict[str, Any]:
    tool: dict[str, Any] = _flat({"type": "function", **given})
    # In this API a function is strict unless it says otherwise, and in chat it is not.
    return {**tool, "strict": bool(tool.get("strict"))} if tool["type"] == "function" else tool


def _responses_body(messages: list[Message]) -> dict[str, Any]:
    return {"input": [item for message in messages for item in _items(message)]}


def _items(message: Message) -> Iterator[dict[str, Any]]:
    """Turn a chat message into the Responses API's input items."""
    role, content = message["role"], message.get("content")
    if _OWN_ITEMS in message:
        yield from message[_OWN_ITEMS]
        return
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
    calls=_chat_calls,
    with_results=_chat_results,
)
RESPONSES = Api(
    endpoint=lambda path: f"{path}/responses",
    tool=_responses_tool,
    body=_responses_body,
    calls=_responses_calls,
    with_results=_responses_results,
    parameters=_responses_parameters,
    refused_parameters=("seed", "input", "background"),
    foreign_parameters=_NOT_IN_RESPONSES,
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
