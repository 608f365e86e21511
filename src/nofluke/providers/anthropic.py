"""Anthropic, with its Messages API."""

from typing import Any

from nofluke.model.trial import Step
from nofluke.providers.base import Api, AskedCall, Message, Provider, text_of
from nofluke.shapes.media import inline_image


def _headers(key: str | None) -> dict[str, str]:
    # The later version refuses `temperature`. A suite can still ask for it under `headers`.
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    given = tool.get("function", tool)
    return {"input_schema" if key == "parameters" else key: value for key, value in given.items()}


def _body(messages: list[Message]) -> dict[str, Any]:
    system = [text_of(turn.get("content")) for turn in messages if turn["role"] == "system"]
    turns = {"messages": [_message(turn) for turn in messages if turn["role"] != "system"]}
    return {"system": "\n\n".join(system), **turns} if system else turns


def _message(turn: Message) -> Message:
    content = turn.get("content")
    return turn | {"content": list(map(_part, content))} if isinstance(content, list) else turn


def _part(part: Any) -> Any:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            source = {"type": "url", "url": url}
            if inline := inline_image(url):
                source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
            return {"type": "image", "source": source}
    return part


def _calls(reply: dict[str, Any]) -> list[AskedCall]:
    calls = (block for block in reply["content"] if block.get("type") == "tool_use")
    return [AskedCall(call.get("id"), call["name"], call.get("input")) for call in calls]


def _with_results(reply: dict[str, Any], results: list[tuple[AskedCall, Step]]) -> list[Message]:
    blocks = [
        {"type": "tool_result", "tool_use_id": call.id, "content": s.text, "is_error": s.failed}
        for call, s in results
    ]
    return [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": blocks}]


MESSAGES = Api(
    endpoint=lambda path: f"{path.removesuffix('/v1')}/v1/messages",
    tool=_tool,
    body=_body,
    calls=_calls,
    with_results=_with_results,
)
PROVIDER = Provider(
    name="anthropic",
    title="Anthropic",
    key_variable="ANTHROPIC_API_KEY",
    url_variable="ANTHROPIC_BASE_URL",
    default_url="https://api.anthropic.com",
    headers=_headers,
    apis={"messages": MESSAGES},
    needs_max_tokens=True,
)
