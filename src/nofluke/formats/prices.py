"""Count a request's tokens, and price them at the suite's own prices or else at the list price.

List prices are those that came with the genai-prices package. Nothing is fetched.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from nofluke.model.usage import Usage

# A model's name, and the provider whose price list to search. With None, the name decides.
_Listing = tuple[str, str | None]

_LONGEST_NAME = 200


class Tokens(NamedTuple):
    """One request's tokens. `input` includes cache reads and writes, and `output` reasoning."""

    input: int
    output: int
    cached: int = 0
    cache_writes: int = 0


def priced(
    tokens: Tokens | None,
    models: Sequence[str | None],
    *,
    provider: str | None = None,
    own_prices: Mapping[str, float] | None = None,
) -> Usage:
    """The usage of one request, with its cost if that is known.

    `models` are names for the same model, in the order to try them. `provider` is a name such as
    "groq", or an API's address. `own_prices` are US dollars for a million tokens.
    """
    if tokens is None:
        return Usage()
    cached = min(tokens.cached, tokens.input)
    tokens = Tokens(*tokens[:2], cached, min(tokens.cache_writes, tokens.input - cached))
    if own_prices is not None:
        return Usage(tokens.input, tokens.output, _at_own_prices(tokens, own_prices))
    names = [name[:_LONGEST_NAME] for name in models if name and isinstance(name, str)]
    for name in names:
        if (cost := list_price(name, tokens, provider)) is not None:
            return Usage(tokens.input, tokens.output, cost, list_priced=(name,))
    return Usage(tokens.input, tokens.output, unpriced=tuple(names[:1]))


def has_list_price(model: str, provider: str | None = None) -> bool:
    return _listing(model, provider) is not None


@lru_cache(maxsize=4096)
def list_price(model: str, tokens: Tokens, provider: str | None = None) -> float | None:
    """US dollars for one request. Some models charge more for a long one."""
    listing = _listing(model, provider)
    return None if listing is None else _calculated(listing, tokens)


@lru_cache(maxsize=256)
def _listing(model: str, provider: str | None) -> _Listing | None:
    probe = Tokens(1, 1)
    return next((x for x in _listings(model, provider) if _calculated(x, probe) is not None), None)


def _listings(model: str, provider: str | None) -> Iterator[_Listing]:
    """The listings to try: the provider's own first, then those that the model's name suggests."""
    if provider:
        yield model, provider
    yield model, None
    prefix, slash, bare = model.partition("/")
    if slash:
        yield bare, prefix
        yield model.rpartition("/")[2], None
        yield model, "openrouter"
    elif "." in model.partition("-")[0]:
        yield model, "aws"


def _calculated(listing: _Listing, tokens: Tokens) -> float | None:
    import genai_prices

    model, provider = listing
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached or None,
        cache_write_tokens=tokens.cache_writes or None,
    )
    try:
        if provider and "://" in provider:
            found = genai_prices.calc_price(usage, model, provider_api_url=provider)
        else:
            found = genai_prices.calc_price(usage, model, provider_id=provider)
    except (LookupError, ValueError):
        return None
    return float(found.total_price)


def _at_own_prices(tokens: Tokens, prices: Mapping[str, float]) -> float:
    millionths = (
        (tokens.input - tokens.cached - tokens.cache_writes) * prices["input"]
        + tokens.cached * prices.get("cached_input", prices["input"])
        + tokens.cache_writes * prices.get("cache_write", prices["input"])
        + tokens.output * prices["output"]
    )
    return millionths / 1e6
