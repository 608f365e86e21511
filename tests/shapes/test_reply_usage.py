"""The tokens and cost that are read from each provider's reply."""

import random
from datetime import UTC, datetime, timedelta

import genai_prices
import pytest
import time_machine
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from nofluke.formats import clock
from nofluke.formats.prices import Tokens, priced
from nofluke.model.usage import Usage
from nofluke.shapes.usage import usage_in

CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
PLAIN = {"input_tokens": 1000, "output_tokens": 100}
SONNET, GEMINI = "claude-sonnet-4-5", "gemini-3-flash-preview"
BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


@pytest.fixture(autouse=True)
def movable_clock(monkeypatch):
    monkeypatch.setattr(clock._RealTime, "started", None)


def listed(model, context=None, **counts):
    usage = genai_prices.Usage(**PLAIN | counts)
    return pytest.approx(
        float(
            genai_prices.calc_price(
                usage, model, price_context=context, genai_request_timestamp=clock.now()
            ).total_price
        )
    )


@pytest.mark.parametrize(
    "reply",
    [
        {"usage": CHAT},
        {"usage": PLAIN},
        {"usage": None, "x_groq": {"usage": CHAT}},
        {"usage": {"inputTokens": 1000, "outputTokens": 100}},
        {"usageMetadata": {"promptTokenCount": 1000, "thoughtsTokenCount": 100}},
        {"usage_metadata": {"prompt_token_count": 1000, "candidates_token_count": 100}},
        {"usage_metadata": PLAIN},
        {"prompt_eval_count": 1000, "eval_count": 100},
        {"inputTextTokenCount": 1000, "results": [{"tokenCount": 100}]},
        {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 1000, "outputTokenCount": 100}},
    ],
)
def test_counts_are_read_and_priced_only_if_the_model_is_named(reply):
    assert usage_in(reply) == Usage(1000, 100)
    assert usage_in(reply, asked_for=["mine"]) == Usage(1000, 100, unpriced=("mine",))
    assert astuple(usage_in(reply, asked_for=["gpt-4o"])) == (
        1000,
        100,
        listed("gpt-4o"),
        ("gpt-4o",),
        (),
        0,
        (),
    )


@pytest.mark.parametrize(
    "reply",
    [{}, {"model": "gpt-4o", "usage": {}}, {"model_name": "gpt-4o", "usage": {"input_tokens": 0}}],
)
def test_a_reply_with_no_counts_has_no_usage(reply):
    assert usage_in(reply) == Usage()


def modal(**counts):
    return [{"modality": kind, "tokenCount": count} for kind, count in counts.items()]


HOUR = {"ephemeral_1h_input_tokens": 300, "ephemeral_5m_input_tokens": 100}
APART = {"cache_read_input_tokens": 50, "cache_creation_input_tokens": 400, "cache_creation": HOUR}


@pytest.mark.parametrize(
    ("provider", "flavor", "model", "reply"),
    [
        ("openai", "embeddings", "text-embedding-3-small", {"usage": {"prompt_tokens": 9}}),
        (
            "openai",
            "chat",
            "gpt-audio",
            {"usage": CHAT | {"prompt_tokens_details": {"audio_tokens": 70}}},
        ),
        (
            "openai",
            "responses",
            "gpt-5",
            {"usage": PLAIN | {"input_tokens_details": {"cached_tokens": 70}}},
        ),
        (
            "anthropic",
            "default",
            SONNET,
            {"usage": PLAIN | APART | {"server_tool_use": {"web_search_requests": 5}}},
        ),
        (
            "aws",
            "default",
            BEDROCK,
            {
                "usage": {
                    "inputTokens": 9,
                    "outputTokens": 5,
                    "cacheWriteInputTokens": 400,
                    "cacheDetails": [{"ttl": "1h", "inputTokens": 400}],
                }
            },
        ),
        (
            "google",
            "default",
            GEMINI,
            {
                "usageMetadata": {
                    "promptTokenCount": 900,
                    "candidatesTokenCount": 5,
                    "thoughtsTokenCount": 50,
                    "toolUsePromptTokenCount": 30,
                    "cachedContentTokenCount": 200,
                    "promptTokensDetails": modal(TEXT=400, AUDIO=500),
                    "cacheTokensDetails": modal(AUDIO=200),
                }
            },
        ),
    ],
)
def test_a_reply_costs_what_genai_prices_own_extractor_finds(provider, flavor, model, reply):
    reply = reply | {"modelVersion" if provider == "google" else "model": model}
    theirs = genai_prices.extract_usage(reply, provider_id=provider, api_flavor=flavor)

    ours = usage_in(reply)

    assert ours.cost_usd == pytest.approx(
        float(theirs.calc_price(genai_request_timestamp=clock.now()).total_price)
    )
    assert astuple(ours)[:2] == (theirs.usage.input_tokens, theirs.usage.output_tokens)


SEARCHES = [
    {"type": "web_search_call", "action": {"type": "search"}},
    {"type": "web_search_call", "action": {"type": "open_page"}},
    {"type": "file_search_call"},
]
GROUNDED = {
    "candidates": [{"grounding_metadata": {"web_search_queries": ["a", "b"]}}],
    "usage_metadata": {
        "prompt_token_count": 1000,
        "candidates_token_count": 100,
        "prompt_tokens_details": [{"modality": "AUDIO", "token_count": 70}],
    },
}
CACHED = {"cache_read_tokens": 50, "cache_write_tokens": 400}


@pytest.mark.parametrize(
    ("reply", "model", "context", "counts"),
    [
        (
            {"model": "gpt-5", "usage": CHAT, "service_tier": "flex"},
            "gpt-5",
            {"service_tier": "flex"},
            {},
        ),
        (
            {"model": "claude-opus-4-8", "usage": PLAIN | {"speed": "fast"}},
            "claude-opus-4-8",
            {"speed": "fast"},
            {},
        ),
        (
            {"model": "gpt-5", "usage": PLAIN, "output": SEARCHES},
            "gpt-5",
            None,
            {"web_searches": 1, "storage_searches": 1},
        ),
        (
            GROUNDED | {"model_version": GEMINI},
            GEMINI,
            None,
            {"web_searches": 2, "input_audio_tokens": 70},
        ),
        (
            GROUNDED | {"model_version": "gemini-2.5-flash"},
            "gemini-2.5-flash",
            None,
            {"web_searches": 1, "input_audio_tokens": 70},
        ),
        ({"model_name": SONNET, "usage": PLAIN | CACHED | {"cost": 9}}, SONNET, None, CACHED),
        (
            {
                "response_metadata": {"model_name": SONNET},
                "usage_metadata": PLAIN | {"input_token_details": HOUR | {"cache_read": 50}},
            },
            SONNET,
            None,
            CACHED | {"cache_write_1h_tokens": 300},
        ),
    ],
)
def test_tiers_searches_and_cache_lifetimes_are_priced(reply, model, context, counts):
    assert usage_in(reply).cost_usd == listed(model, context, **counts) != listed(model).expected


UPSTREAM = {"cost": 0.5, "cost_details": {"upstream_inference_cost": 2}}


@pytest.mark.parametrize(
    ("usage", "beside", "cost"),
    [
        (UPSTREAM, {}, 0.5),
        (UPSTREAM | {"is_byok": True}, {}, 2.5),
        ({"cost": 0}, {}, 0),
        ({"cost": {"total_cost": 0.5}}, {}, 0.5),
        ({"cost_in_usd_ticks": 5_000_000_000}, {}, 0.5),
        ({}, {"billed_usd": "0.5"}, 0.5),
    ],
)
def test_a_billed_amount_comes_after_own_prices_and_before_the_list(usage, beside, cost):
    reply = {"model": "gpt-4o", "usage": CHAT | usage} | beside

    assert usage_in(reply) == Usage(1000, 100, cost)
    assert usage_in(reply, own_prices={"input": 1000, "output": 0}) == Usage(1000, 100, 1)


@pytest.mark.parametrize("billed", [0, "None", -1, float("nan"), True])
def test_a_billed_amount_that_says_nothing_leaves_the_list_price(billed):
    assert usage_in({"model": "gpt-4o", "usage": CHAT, "billed_usd": billed}).list_priced


def test_a_list_price_is_the_days_dearest_at_any_hour():
    ours, theirs = set(), set()
    for hour in range(24):
        with time_machine.travel(datetime(2026, 12, 2, hour, tzinfo=UTC)):
            ours.add(usage_in({"model": "deepseek-v4-pro", "usage": CHAT}).cost_usd)
            theirs.add(listed("deepseek-v4-pro").expected)

    assert len(theirs) > 1
    assert list(ours) == [pytest.approx(max(theirs))]


def random_counts(rng):
    """Counts that agree with each other, in which each narrow unit is a part of the wider ones."""
    size = rng.choice([100, 30_000, 300_000])
    text, audio, image, read, audio_read, short, long, said, sung, drawn, thought = (
        rng.randrange(size) for _ in range(11)
    )
    return {
        "input_tokens": text + audio + image + read + audio_read + short + long,
        "input_audio_tokens": audio + audio_read,
        "input_image_tokens": image,
        "cache_read_tokens": read + audio_read,
        "cache_audio_read_tokens": audio_read,
        "cache_image_read_tokens": 0,
        "cache_write_tokens": short + long,
        "cache_write_1h_tokens": long,
        "output_tokens": said + sung + drawn + thought,
        "output_audio_tokens": sung,
        "output_image_tokens": drawn,
        "output_reasoning_tokens": thought,
        "web_searches": rng.randrange(3),
        "storage_searches": rng.randrange(3),
    }


def test_every_listed_model_costs_what_genai_prices_calculates():
    rng, compared = random.Random(0), 0
    midnight = clock.now().replace(hour=0, minute=0)
    for provider, model in ((p, m) for p in providers for m in p.models):
        for context in [{}, *(variant.when for variant in model.price_variants or ())]:
            counts = random_counts(rng)
            usage, asked = genai_prices.Usage(**counts), {"provider_id": provider.id}
            try:
                found = genai_prices.calc_price(usage, model.id, **asked).model
            except LookupError:
                continue
            hours = range(24) if "TimeOfDate" in repr(found.prices) else [0]
            theirs = max(
                genai_prices.calc_price(
                    usage,
                    model.id,
                    genai_request_timestamp=midnight + timedelta(hours=hour),
                    price_context=context,
                    **asked,
                ).total_price
                for hour in hours
            )
            totals = ("input", "output", "cache_read", "cache_write")
            ours = priced(
                Tokens(*(counts[f"{name}_tokens"] for name in totals)),
                [model.id],
                provider=provider.id,
                variant=tuple(context.items()),
                details=counts.copy,
            )
            assert ours.cost_usd == pytest.approx(float(theirs)), (provider.id, model.id, context)
            compared += 1
    assert compared > 2000


NAMES = st.sampled_from(
    [
        *("usage", "usageMetadata", "usage_metadata", "x_groq", "response_metadata", "model"),
        *("prompt_tokens", "input_tokens", "prompt_token_count", "promptTokenCount", "cost"),
        *("promptTokensDetails", "prompt_tokens_details", "input_token_details", "modality"),
        *("audio_tokens", "tokenCount", "output", "candidates", "type", "action", "results"),
        *("service_tier", "speed", "is_byok", "inputTextTokenCount", "groundingMetadata"),
    ]
)
ODD = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "AUDIO", "7"]),
    lambda inside: st.lists(inside, max_size=3) | st.dictionaries(NAMES, inside, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(NAMES, ODD, max_size=4), st.dictionaries(NAMES, ODD, max_size=4))
def test_odd_data_never_raises(reply, usage):
    for each in (reply, reply | {"usage": CHAT | usage}, {"usage": usage}):
        assert 0 <= (usage_in(each, asked_for=[GEMINI]).cost_usd or 0) < float("inf")
