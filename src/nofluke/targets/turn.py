"""One reply of a chat model, whichever API it came by."""

from typing import Any, NamedTuple

from nofluke.formats.tokens import Tokens
from nofluke.model.trial import ToolCall


class Turn(NamedTuple):
    """`stop_reason` is in the provider's own words, and `model` is the one that the reply names."""

    text: str
    tool_calls: list[ToolCall]
    refusal: str | None
    tokens: Tokens | None
    stop_reason: str | None = None
    reasoning: str | None = None
    model: str | None = None


def text_of(content: Any) -> str:
    if isinstance(content, list):
        kinds = ("text", "output_text")
        return "".join(part["text"] for part in content if part.get("type") in kinds)
    return str(content or "")
