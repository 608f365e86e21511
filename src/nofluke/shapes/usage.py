"""Read what a provider's reply says that it used, and price that."""

from collections.abc import Mapping, Sequence
from typing import Any

from nofluke.formats.prices import Tokens, priced
from nofluke.model.usage import Usage

_MOST_TOKENS = 10**15


def usage_in(
    reply: Mapping[str, Any],
    *,
    asked_for: Sequence[str | None] = (),
    provider: str | None = None,
    own_prices: Mapping[str, float] | None = None,
) -> Usage:
    """The tokens and cost of one reply. `asked_for` names the model, if the reply does not."""
    models = [reply.get("model"), *asked_for]
    return priced(tokens_in(reply.get("usage")), models, provider=provider, own_prices=own_prices)


def tokens_in(usage: Any) -> Tokens | None:
    """Read any provider's `usage` object. Returns None if it has no usable counts."""
    if not isinstance(usage, dict):
        return None
    given = _count(usage, "prompt_tokens", "input_tokens")
    if given is None:
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    read_apart = _count(usage, "cache_read_input_tokens") or 0
    written_apart = _count(usage, "cache_creation_input_tokens") or 0
    cached = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
    written = _count(details, "cache_write_tokens", "cache_creation_tokens")
    # Anthropic's input count leaves out cached tokens. A proxy with OpenAI's names includes them.
    if "prompt_tokens" not in usage or given < read_apart + written_apart:
        given += read_apart + written_apart
    output = _count(usage, "completion_tokens", "output_tokens") or 0
    return Tokens(
        given,
        output + _reasoning_left_out(usage, given, output),
        cached or read_apart,
        written or written_apart,
    )


def _reasoning_left_out(usage: Mapping[str, Any], given: int, output: int) -> int:
    """The reasoning tokens that `output` lacks. Gemini and xAI count them only in the total."""
    if total := _count(usage, "total_tokens"):
        return max(0, total - given - output)
    details = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    reasoning = _count(details, "reasoning_tokens") or _count(usage, "reasoning_tokens") or 0
    return reasoning if reasoning > output else 0


def _count(holder: Any, *names: str) -> int | None:
    """The first usable count under one of `names`. Some gateways send a count as text."""
    for name in names if isinstance(holder, dict) else ():
        try:
            given = holder.get(name)
            if given is not None and 0 <= (number := int(float(given))) <= _MOST_TOKENS:
                return number
        except (TypeError, ValueError, OverflowError):
            continue
    return None
