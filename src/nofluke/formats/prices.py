"""Price a request: at the suite's own prices, at what a gateway billed, or at the list price.

List prices are those that came with the genai-prices package. Nothing is fetched. Its own
calculation takes longer than all else that seeing a request costs, so it is asked once for a
model's rates, and the sum is done here.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any, NamedTuple

from nofluke.formats import clock
from nofluke.model.usage import ListPrice, ListPrices, Usage

# What selects a variant of a price, such as (("service_tier", "priority"),).
Variant = tuple[tuple[str, str], ...]
# US dollars for one of each unit, under genai-prices' names, for a request with more than so many
# input tokens. The longest requests come first.
_Rates = list[tuple[int, dict[str, float]]]

_LONGEST_NAME = 200
_DAY = 86_400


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
    billed: float | None = None,
    variant: Variant = (),
    details: Callable[[], dict[str, int]] = dict,
) -> Usage:
    """The usage of one request, with its cost if that is known.

    `models` are names for the same model, in the order to try them. `provider` is a name such as
    "groq", or an API's address. `own_prices` are US dollars for a million tokens. `details` gives
    the other counts that a list price depends on, under genai-prices' names.
    """
    if tokens is None:
        return Usage()
    given, output = tokens.input, tokens.output
    cached = min(tokens.cached, given)
    written = min(tokens.cache_writes, given - cached)
    if own_prices is not None:
        billed = _at_own_prices(Tokens(given, output, cached, written), own_prices)
    if billed is not None:
        return Usage(given, output, billed)
    names = [name[:_LONGEST_NAME] for name in models if name and isinstance(name, str)]
    for name in names:
        if by_hour := _rates(name, provider, variant, _today()):
            counts = details()
            counts.update(input_tokens=given, output_tokens=output, requests=1)
            counts.update(cache_read_tokens=cached, cache_write_tokens=written)
            # The same request must cost the same all day, or the hour could cross a limit.
            return Usage(given, output, max([_cost(counts, r) for r in by_hour]), (name,))
    return Usage(given, output, unpriced=tuple(names[:1]))


def has_list_price(model: str, provider: str | None = None) -> bool:
    return bool(_rates(model, provider, (), _today()))


def list_prices(models: Sequence[str]) -> ListPrices:
    """Today's price of each model that has one, for a short request."""
    requests = (Tokens(1000, 0), Tokens(1000, 0, cached=1000), Tokens(0, 1000))
    return {
        model: ListPrice(*(round(1000 * (priced(r, [model]).cost_usd or 0), 9) for r in requests))
        for model in models
        if has_list_price(model)
    }


def _today() -> int:
    return int(clock.timestamp() // _DAY)


def _cost(counts: Mapping[str, int], rates: _Rates) -> float:
    cost = 0.0
    for above, each in rates:
        if counts["input_tokens"] > above:
            for unit, rate in each.items():
                cost += rate * counts.get(unit, 0)
            break
    # Counts that contradict each other could come to less than nothing.
    return max(0.0, cost)


@lru_cache(maxsize=256)
def _rates(model: str, provider: str | None, variant: Variant, day: int) -> list[_Rates]:
    """Each set of rates that the model has in the course of a day, or none if it is not listed."""
    from genai_prices import Usage as Counts
    from genai_prices import calc_price

    midnight = datetime.fromtimestamp(day * _DAY, UTC)
    for name, seller in _listings(model, provider):
        asked: dict[str, Any] = {
            "provider_api_url" if seller and "://" in seller else "provider_id": seller,
            "price_context": dict(variant),
        }
        try:
            listed = calc_price(Counts(), name, **asked).model
            prices = [
                calc_price(Counts(), name, genai_request_timestamp=moment, **asked).model_price
                for moment in _changes(listed, midnight)
            ]
        except (LookupError, ValueError):
            continue
        return [_by_length(price) for n, price in enumerate(prices) if price not in prices[:n]]
    return []


def _changes(listed: Any, midnight: datetime) -> set[datetime]:
    """The start of the day, and each moment in it at which the model's price may change."""
    rules = [*(listed.prices if isinstance(listed.prices, list) else ())]
    rules += listed.price_variants or ()
    bounds = (getattr(r.constraint, end, None) for r in rules for end in ("start_time", "end_time"))
    return {midnight, *(datetime.combine(midnight, t) for t in bounds if isinstance(t, time))}


def _by_length(price: Any) -> _Rates:
    starts = {tier.start for each in vars(price).values() for tier in getattr(each, "tiers", ())}
    return [(above, _unit_rates(price, above)) for above in sorted({-1, *starts}, reverse=True)]


def _unit_rates(price: Any, above: int) -> dict[str, float]:
    """A count includes the narrower ones, as input does cached input. So a narrow unit's rate is
    only what it costs beyond the wider units, and a cost is a plain sum of products."""
    from genai_prices.data_units import unit_data

    units: dict[str, Any] = unit_data
    rates: dict[str, float] = {}
    for name, unit in sorted(units.items(), key=lambda item: len(item[1]["dimensions"])):
        if (dollars := vars(price).get(unit.get("price_key", name))) is None:
            continue
        if hasattr(dollars, "tiers"):
            dollars = [dollars.base, *(t.price for t in dollars.tiers if t.start <= above)][-1]
        wider = (n for n in rates if units[n]["dimensions"].items() <= unit["dimensions"].items())
        rates[name] = float(dollars) / unit["per"] - sum(rates[n] for n in wider)
    return rates


def _listings(model: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Each name to try, and the provider whose list to search. With None, the name decides."""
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
    elif model.startswith("text-embedding-"):
        yield model, "openai"


def _at_own_prices(tokens: Tokens, prices: Mapping[str, float]) -> float:
    millionths = (
        (tokens.input - tokens.cached - tokens.cache_writes) * prices["input"]
        + tokens.cached * prices.get("cached_input", prices["input"])
        + tokens.cache_writes * prices.get("cache_write", prices["input"])
        + tokens.output * prices["output"]
    )
    return millionths / 1e6
