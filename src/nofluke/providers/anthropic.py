"""Anthropic, with its Messages API."""

from typing import Any

from nofluke.providers.base import Api, Message, Provider, Turn, text_of, thinking_in
from nofluke.shapes.usage import tokens_in


def _headers(key: str | None) -> dict[str, str]:
    # The later version refuses `temperature`. A suite can still ask for it under `headers`.
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    given = tool.get("function", tool)
    return {"input_schema" if key == "parameters" else key: value for key, value in given.items()}


def _body(messages: list[Message]) -> dict[str, Any]:
    system = [text_of(turn.get("content")) for turn in messages if turn["role"] == "system"]
    turns = {"messages": [turn for turn in messages if turn["role"] != "system"]}
    return {"system": "\n\n".join(system), **turns} if system else turns


def _read(body: Any) -> Turn:
    blocks, stop_reason = body["content"], body.get("stop_reason")
    return Turn(
        text_of(blocks),
        [block for block in blocks if block["type"].endswith("tool_use")],
        "refusal" if stop_reason == "refusal" else None,
        tokens_in(body.get("usage")),
        stop_reason,
        thinking_in(blocks),
        body.get("model"),
    )


PROVIDER = Provider(
    name="anthropic",
    title="Anthropic",
    key_variable="ANTHROPIC_API_KEY",
    url_variable="ANTHROPIC_BASE_URL",
    default_url="https://api.anthropic.com",
    headers=_headers,
    apis={
        "messages": Api(lambda path: f"{path.removesuffix('/v1')}/v1/messages", _tool, _body, _read)
    },
    needs_max_tokens=True,
)
