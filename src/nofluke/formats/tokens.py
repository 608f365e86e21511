"""Token counts from a reply's `usage`, in the shape of any provider."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_MOST = 10**15


class Tokens(NamedTuple):
    """`input` includes what was read from or written to a cache, and `output` the reasoning."""

    input: int
    output: int
    cached: int = 0
    cache_writes: int = 0


def tokens_in(usage: Any) -> Tokens | None:
    """None where the reply has no counts that can be used."""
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
    # Anthropic leaves its cache out of the input. A proxy that renames its fields adds it in.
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
    """OpenAI counts reasoning as output. Gemini and xAI show it only in the total."""
    if total := _count(usage, "total_tokens"):
        return max(0, total - given - output)
    details = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    reasoning = _count(details, "reasoning_tokens") or _count(usage, "reasoning_tokens") or 0
    return reasoning if reasoning > output else 0


def _count(holder: Any, *names: str) -> int | None:
    """Some gateways send a count as text."""
    for name in names if isinstance(holder, dict) else ():
        try:
            if (given := holder.get(name)) is not None and 0 <= (
                number := int(float(given))
            ) <= _MOST:
                return number
        except (TypeError, ValueError, OverflowError):
            continue
    return None
