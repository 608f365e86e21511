"""Read what a provider's reply says that it used, and price that."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from nofluke.formats.prices import Tokens, Variant, priced
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.shapes.replies import search_queries

NO_TOKENS = Usage(gaps=("no_tokens",))

_LARGEST = 10**15
_LONGEST_TEXT = 200
_TICKS_IN_A_DOLLAR = 1e10
_NOTHING: dict[str, Any] = {}
_TOTALS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_SEARCHES = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
# The parts of a request whose tokens Anthropic leaves out of its totals.
_COUNTED_APART = ("compaction", "advisor_message")
_BILLED_HEADER = "x-litellm-response-cost"
# Bedrock gives the counts of some models, such as Mistral's and Cohere's, only in these headers.
_BEDROCK_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
}
# LangChain's names for the counts that genai-prices has no extractor for.
_LANGCHAIN = {
    ("input_token_details", "audio"): "input_audio_tokens",
    ("input_token_details", "ephemeral_1h_input_tokens"): "cache_write_1h_tokens",
    ("output_token_details", "audio"): "output_audio_tokens",
}


def usage_of(
    envelope: dict[str, Any],
    headers: Mapping[str, Any],
    model: str | None,
    address: str,
    own_prices: Mapping[str, float] | None = None,
) -> Usage:
    """The usage of a reply that was paid for, with a gap if the reply does not give it."""
    if (billed := headers.get(_BILLED_HEADER)) is not None:
        envelope = envelope | {"billed_usd": billed}
    read = partial(usage_in, asked_for=[model], provider=address, own_prices=own_prices)
    if (usage := read(envelope)) == NO_USAGE:
        usage = read(envelope | {key: headers.get(name) for key, name in _BEDROCK_HEADERS.items()})
    return NO_TOKENS if usage == NO_USAGE else usage


def usage_in(
    reply: Mapping[str, Any],
    *,
    asked_for: Sequence[str | None] = (),
    provider: str | None = None,
    own_prices: Mapping[str, float] | None = None,
) -> Usage:
    """The tokens and cost of one reply. `asked_for` names the model, if the reply does not."""
    if not isinstance(reply, dict):
        return Usage()
    usage, tokens = _counts_in(reply)
    about = _table(reply, "response_metadata") or reply
    model = _text(about, "model", "model_name", "modelVersion", "model_version", "model_id")
    parts = _tables(usage, "iterations")
    fallback = next((_text(p, "model") for p in parts if p.get("type") == "fallback_message"), "")
    model = fallback or model
    # A pydantic-ai message has zeros where it was told nothing, and its cost is only a list price.
    is_pydantic_ai = "model_name" in reply
    if tokens is None or (is_pydantic_ai and not any(tokens)):
        return Usage()
    billed = None if is_pydantic_ai else _billed(reply, _table(about, "token_usage") or usage)
    total = priced(
        tokens,
        [model, *asked_for],
        provider=provider,
        own_prices=own_prices,
        billed=billed,
        variant=_variant(about, usage),
        details=lambda: _details(usage) | _searches(reply, model),
    )
    for part in parts:
        has_declined = fallback and _text(part, "model") not in ("", fallback)
        if has_declined or part.get("type") in _COUNTED_APART:
            # A gateway's amount is for the whole request.
            apart = priced(
                tokens_in(part),
                [_text(part, "model") or model, *asked_for],
                provider=provider,
                own_prices=own_prices,
                billed=None if billed is None else 0.0,
                details=partial(_details, part),
            )
            total = total.plus(apart)
    return total


def _counts_in(reply: dict[str, Any]) -> tuple[dict[str, Any], Tokens | None]:
    """The part of a reply that holds its counts, and the tokens in it."""
    usage = _table(reply, "usage", "usageMetadata", "usage_metadata")
    usage = usage or _table(_table(reply, "x_groq"), "usage")
    if "prompt_token_count" in usage:
        usage = _in_camel_case(usage)
    if tokens := tokens_in(usage):
        return usage, tokens
    # Ollama and Bedrock's own models have no such part.
    flat = _table(reply, "amazon-bedrock-invocationMetrics") or reply
    given = _count(
        flat, "prompt_eval_count", "inputTokenCount", "inputTextTokenCount", "prompt_token_count"
    )
    output = _count(flat, "eval_count", "outputTokenCount", "generation_token_count")
    if given is None:
        return usage, None
    if output is None:
        output = sum(_count(result, "tokenCount") or 0 for result in _tables(flat, "results"))
    return usage, _with_cache_apart(flat, given, output)


def tokens_in(usage: Any) -> Tokens | None:
    """Read any provider's `usage` object. Returns None if it has no usable counts."""
    if not isinstance(usage, dict):
        return None
    if (given := _count(usage, "prompt_tokens", "input_tokens")) is not None:
        return _snake_case_tokens(usage, given)
    if (given := _count(usage, "promptTokenCount")) is not None:
        return Tokens(
            given + (_count(usage, "toolUsePromptTokenCount") or 0),
            (_count(usage, "candidatesTokenCount") or 0)
            + (_count(usage, "thoughtsTokenCount") or 0),
            _count(usage, "cachedContentTokenCount") or 0,
        )
    if (given := _count(usage, "inputTokens")) is not None:
        return _with_cache_apart(usage, given, _count(usage, "outputTokens") or 0)
    return None


def _with_cache_apart(usage: dict[str, Any], given: int, output: int) -> Tokens:
    """Bedrock's input count leaves out cached tokens."""
    cached = _count(usage, "cacheReadInputTokens", "cacheReadInputTokenCount") or 0
    written = _count(usage, "cacheWriteInputTokens", "cacheWriteInputTokenCount") or 0
    return Tokens(given + cached + written, output, cached, written)


def _snake_case_tokens(usage: dict[str, Any], given: int) -> Tokens:
    read_apart = _count(usage, "cache_read_input_tokens") or 0
    written_apart = _count(usage, "cache_creation_input_tokens") or 0
    details = _table(usage, "prompt_tokens_details", "input_tokens_details")
    cached = _count(details, "cached_tokens")
    written = _count(details, "cache_write_tokens", "cache_creation_tokens")
    if details := _table(usage, "input_token_details"):
        # LangChain puts a service tier before the name, and may split writes by their lifetime.
        cached = _count(details, "cache_read", "priority_cache_read", "flex_cache_read")
        written = _count(details, "cache_creation") or sum(
            _count(details, f"ephemeral_{lifetime}_input_tokens") or 0 for lifetime in ("5m", "1h")
        )
    # Anthropic's input count leaves out cached tokens. A proxy with OpenAI's names includes them.
    if "prompt_tokens" not in usage or given < read_apart + written_apart:
        given += read_apart + written_apart
    output = _count(usage, "completion_tokens", "output_tokens") or 0
    return Tokens(
        given,
        output + _reasoning_left_out(usage, given, output),
        cached or _count(usage, "prompt_cache_hit_tokens", "cache_read_tokens") or read_apart,
        written or _count(usage, "cache_write_tokens") or written_apart,
    )


def _reasoning_left_out(usage: dict[str, Any], given: int, output: int) -> int:
    """The reasoning tokens that `output` lacks. Gemini and xAI count them only in the total."""
    if total := _count(usage, "total_tokens"):
        return max(0, total - given - output)
    details = _table(usage, "completion_tokens_details", "output_tokens_details")
    reasoning = _count(details, "reasoning_tokens") or _count(usage, "reasoning_tokens") or 0
    return reasoning if reasoning > output else 0


# What else a price depends on


def _billed(reply: dict[str, Any], usage: dict[str, Any]) -> float | None:
    """The US dollars that a gateway says it charged."""
    if (cost := _number(usage, "cost")) is not None:
        # With the user's own key, OpenRouter's cost is only its fee.
        upstream = _number(_table(usage, "cost_details"), "upstream_inference_cost")
        return cost if not usage.get("is_byok") else None if upstream is None else cost + upstream
    if (ticks := _number(usage, "cost_in_usd_ticks")) is not None:
        return ticks / _TICKS_IN_A_DOLLAR
    # LiteLLM says zero for a model whose price it does not know.
    return _number(_table(usage, "cost"), "total_cost") or _number(reply, "billed_usd") or None


def _variant(about: dict[str, Any], usage: dict[str, Any]) -> Variant:
    tier = _text(about, "service_tier") or _text(
        usage, "service_tier", "serviceTier", "trafficType"
    )
    tier = tier.lower().removeprefix("on_demand_")
    return ("service_tier", tier), ("speed", _text(usage, "speed"))


def _details(usage: dict[str, Any]) -> dict[str, int]:
    """Such counts as audio tokens and hour-long cache writes, under genai-prices' names."""
    counts: dict[str, int] = {}
    _gather(usage, _places(), counts)
    return counts


def _gather(data: Any, places: dict[Any, Any], counts: dict[str, int]) -> None:
    if isinstance(data, dict):
        for key, inside in data.items():
            if inside and isinstance(place := places.get(key), dict):
                if isinstance(inside, (dict, list)):
                    _gather(inside, place, counts)
                    continue
                for unit in place.get(None, ()):
                    counts[unit] = counts.get(unit, 0) + (_count(data, key) or 0)
        return
    for item in data:
        for field in item.items() if isinstance(item, dict) else ():
            if isinstance(field[1], str) and field in places:
                _gather(item, places[field], counts)


@cache
def _places() -> dict[Any, Any]:
    """Where genai-prices' extractors look for details, as one tree, since running them is slow.

    A key is a name, or the field and value that pick an item of a list. Under None are the units
    that a count adds to.
    """
    from genai_prices.data import providers
    from genai_prices.data_units import unit_data

    found: list[tuple[Any, str]] = [
        (mapping.path, mapping.dest)
        for provider in providers
        if provider.id in ("openai", "anthropic", "google", "aws")
        for extractor in provider.extractors or ()
        for mapping in extractor.mappings
    ]
    tree: dict[Any, Any] = {}
    # pydantic-ai uses the units' own names.
    for path, unit in (*found, *_LANGCHAIN.items(), *((name, name) for name in unit_data)):
        if unit not in _TOTALS:
            place = tree
            for step in [path] if isinstance(path, str) else path:
                key = step if isinstance(step, str) else (step.field, *vars(step.match).values())
                place = place.setdefault(key, {})
            place.setdefault(None, set()).add(unit)
    return tree


def _searches(reply: dict[str, Any], model: str) -> dict[str, int]:
    """The searches that OpenAI and Gemini charge for, which their usage does not count."""
    counts: dict[str, int] = {}
    for item in _tables(reply, "output"):
        # Opening a page that a search found is not another search.
        if (unit := _SEARCHES.get(_text(item, "type"))) and (
            _text(_table(item, "action"), "type") in ("search", "")
        ):
            counts[unit] = counts.get(unit, 0) + 1
    for candidate in _tables(reply, "candidates"):
        if queries := search_queries(candidate):
            # Gemini 2 charges once for a grounded prompt, and later models for each query.
            counts["web_searches"] = 1 if "gemini-2" in model else len(queries)
    return counts


# Reading data that may have any shape. Each gives the first usable value under one of `names`.


def _table(holder: dict[str, Any], *names: str) -> dict[str, Any]:
    for name in names:
        if (value := holder.get(name)) and isinstance(value, dict):
            return value
    return _NOTHING


def _tables(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
    items = holder.get(name)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _text(holder: dict[str, Any], *names: str) -> str:
    for name in names:
        if (value := holder.get(name)) and isinstance(value, str):
            return value[:_LONGEST_TEXT]
    return ""


def _number(holder: dict[str, Any], name: str) -> float | None:
    """Some gateways send a number as text."""
    if (value := holder.get(name)) is None or isinstance(value, bool):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number <= _LARGEST else None


def _count(holder: dict[str, Any], *names: str) -> int | None:
    for name in names:
        if name in holder and (number := _number(holder, name)) is not None:
            return int(number)
    return None


def _in_camel_case(usage: dict[str, Any], depth: int = 1) -> dict[str, Any]:
    """Gemini's usage as it was on the wire, from its SDK's dump."""
    return {
        _camel_case(name): [_in_camel_case(item, 0) for item in _tables(usage, name)]
        if depth and isinstance(value, list)
        else value
        for name, value in usage.items()
        if value is not None and isinstance(name, str)
    }


@lru_cache(maxsize=64)
def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)
