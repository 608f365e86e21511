"""The request and reply shapes of OpenAI-compatible chat and of Anthropic Messages."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nofluke.model.trial import ToolCall
from nofluke.targets.prompts import Message
from nofluke.targets.reply import tool_call


class Tokens(NamedTuple):
    """`input` includes the tokens that were read from or written to a cache."""

    input: int
    output: int
    cached: int = 0
    cache_writes: int = 0


class Turn(NamedTuple):
    text: str
    tool_calls: list[ToolCall]
    refusal: str | None
    tokens: Tokens | None


class Dialect(NamedTuple):
    """`read` raises LookupError, TypeError or AttributeError for a body that holds no answer."""

    endpoint: Callable[[str], str]
    headers: Callable[[str | None], dict[str, str]]
    tool: Callable[[dict[str, Any]], dict[str, Any]]
    body: Callable[[list[Message]], dict[str, Any]]
    read: Callable[[Any], Turn]


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return str(content or "")


def _openai_tool(tool: dict[str, Any]) -> dict[str, Any]:
    return tool if "type" in tool else {"type": "function", "function": tool}


def _read_openai(body: Any) -> Turn:
    choice = body["choices"][0]
    message = choice["message"]
    if choice.get("finish_reason") == "error" or choice.get("error") or not message:
        raise LookupError
    legacy_call = [message["function_call"]] if message.get("function_call") else []
    filtered = "content_filter" if choice.get("finish_reason") == "content_filter" else None
    tokens, usage = None, body.get("usage") or {}
    if usage.get("prompt_tokens") is not None:
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        tokens = Tokens(usage["prompt_tokens"], usage.get("completion_tokens") or 0, cached)
    return Turn(
        _text_of(message.get("content")) or message.get("refusal") or "",
        [tool_call(call) for call in message.get("tool_calls") or legacy_call],
        message.get("refusal") or filtered,
        tokens,
    )


def _anthropic_tool(tool: dict[str, Any]) -> dict[str, Any]:
    given = tool.get("function", tool)
    return {"input_schema" if key == "parameters" else key: value for key, value in given.items()}


def _anthropic_body(messages: list[Message]) -> dict[str, Any]:
    system = [_text_of(turn.get("content")) for turn in messages if turn["role"] == "system"]
    turns = {"messages": [turn for turn in messages if turn["role"] != "system"]}
    return {"system": "\n\n".join(system), **turns} if system else turns


def _read_anthropic(body: Any) -> Turn:
    blocks, tokens, usage = body["content"], None, body.get("usage") or {}
    if usage.get("input_tokens") is not None:
        cached = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        total = usage["input_tokens"] + cached + written
        tokens = Tokens(total, usage.get("output_tokens") or 0, cached, written)
    calls = [tool_call(block) for block in blocks if block["type"].endswith("tool_use")]
    refusal = "refusal" if body.get("stop_reason") == "refusal" else None
    return Turn(_text_of(blocks), calls, refusal, tokens)


DIALECTS = {
    "chat": Dialect(
        endpoint=lambda path: f"{path}/chat/completions",
        headers=lambda key: {"authorization": f"Bearer {key}"} if key else {},
        tool=_openai_tool,
        body=lambda messages: {"messages": messages},
        read=_read_openai,
    ),
    "messages": Dialect(
        endpoint=lambda path: f"{path.removesuffix('/v1')}/v1/messages",
        # The later version refuses `temperature`; `headers` in the configuration can ask for it.
        headers=lambda key: (
            {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        ),
        tool=_anthropic_tool,
        body=_anthropic_body,
        read=_read_anthropic,
    ),
}
