"""Model clients and the frameworks that wrap them, each against a loopback server."""

import asyncio
import os

import pytest
from support.chat_server import RESET, STALL, Body, ChatServer, Status

from nofluke.retry.faults import classify, filter_behind

MESSAGES = [{"role": "user", "content": "hello"}]


def with_groq(url, timeout, key="k"):
    import groq

    client = groq.Groq(base_url=url, api_key=key, max_retries=0, timeout=timeout)
    client.chat.completions.create(model="m", messages=MESSAGES)


def with_mistral(url, timeout):
    from mistralai.client import Mistral

    client = Mistral(server_url=url, api_key="k", timeout_ms=int(timeout * 1000))
    client.chat.complete(model="m", messages=MESSAGES)


def with_ollama(url, timeout):
    import ollama

    ollama.Client(host=url, timeout=timeout).chat(model="m", messages=MESSAGES)


def with_langchain(url, timeout, key="k"):
    from langchain_openai import ChatOpenAI

    ChatOpenAI(model="m", base_url=url, api_key=key, max_retries=0, timeout=timeout).invoke("hello")


def with_pydantic_ai(url, timeout):
    import groq
    from pydantic_ai import Agent
    from pydantic_ai.models.groq import GroqModel
    from pydantic_ai.providers.groq import GroqProvider

    client = groq.AsyncGroq(base_url=url, api_key="k", max_retries=0, timeout=timeout)
    asyncio.run(Agent(GroqModel("m", provider=GroqProvider(groq_client=client))).run("hello"))


def with_litellm(provider):
    def complete(url, timeout, key="k"):
        litellm = pytest.importorskip("litellm")
        litellm.telemetry, litellm.suppress_debug_info = False, True
        options = {"api_base": url, "api_key": key, "max_retries": 0, "timeout": timeout}
        litellm.completion(model=f"{provider}/m", messages=MESSAGES, **options)

    return complete


CLIENTS = [
    with_groq,
    with_mistral,
    with_ollama,
    with_langchain,
    with_pydantic_ai,
    *map(with_litellm, ("openai", "gemini", "openrouter", "ollama_chat")),
]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    for name in ("GROQ_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def server():
    with ChatServer(None) as server:
        yield server


@pytest.fixture
def raised_by(server):
    def raised(client, reply, **options):
        server.script = lambda request: reply
        with pytest.raises(Exception) as caught:
            client(server.url, 0.05 if reply is STALL else 30, **options)
        return caught.value

    return raised


def refusal(status, message="no", **fields):
    return Status(status, {"error": {"message": message, **fields}}, {})


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_shows_the_same_faults(raised_by, client):
    replies = [
        refusal(503),
        RESET,
        STALL,
        refusal(401),
        refusal(429, code="insufficient_quota"),
        refusal(404, 'model "m" not found, try pulling it first'),
    ]

    limited = classify(
        raised_by(client, refusal(429, "Limit reached. Please try again in 1m2.5s."))
    )
    kinds = [classify(raised_by(client, reply)).kind for reply in replies]

    assert (limited.kind, limited.retry_after) == ("rate_limit", 62.5)
    assert kinds == [
        "server_error",
        "connection",
        "timeout",
        "authentication",
        "quota",
        "missing_model",
    ]
    assert classify(raised_by(client, refusal(400, "the prompt is malformed"))) is None


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_shows_a_filter_as_a_refusal_of_the_input(raised_by, client):
    error = raised_by(client, refusal(403, "flagged", metadata={"flagged_input": "hello"}))

    assert classify(error) is None
    assert "flagged" in filter_behind(error)


@pytest.mark.parametrize("client", [with_langchain, with_litellm("openrouter")])
def test_an_error_in_a_200_is_found_inside_a_frameworks_own(raised_by, client):
    error = raised_by(client, Body({"error": {"code": 429, "message": "upstream"}}))

    assert classify(error).kind == "rate_limit"


def openai_with(**options):
    def complete(url, timeout):
        import openai

        client = openai.OpenAI(**{"base_url": url, "max_retries": 0} | options)
        client.chat.completions.create(model="m", messages=MESSAGES)

    return complete


def anthropic_with_no_key(url, timeout):
    import anthropic

    client = anthropic.Anthropic(base_url=url)
    client.messages.create(model="m", max_tokens=1, messages=MESSAGES)


def pydantic_ai_with_no_key(url, timeout):
    from pydantic_ai.providers.groq import GroqProvider

    GroqProvider(base_url=url)


@pytest.mark.parametrize(
    ("client", "options", "kind"),
    [
        (openai_with(), {}, "missing_key"),
        (openai_with(api_key=""), {}, "missing_key"),
        (anthropic_with_no_key, {}, "missing_key"),
        (with_groq, {"key": None}, "missing_key"),
        (with_groq, {"key": ""}, "missing_key"),
        (with_langchain, {"key": None}, "missing_key"),
        (pydantic_ai_with_no_key, {}, "missing_key"),
        (with_litellm("openai"), {"key": None}, "missing_key"),
        (with_litellm("gemini"), {"key": None}, "missing_key"),
        (lambda url, timeout: os.environ["OPENAI_API_KEY"], {}, "missing_key"),
        (openai_with(api_key="k", base_url=""), {}, "client_setup"),
        (openai_with(api_key="k", http_client="none"), {}, "client_setup"),
    ],
)
def test_a_client_with_no_key_or_no_way_to_send_stops_the_run(raised_by, client, options, kind):
    fault = classify(raised_by(client, "ok", **options))

    assert (fault.kind, fault.stops_run) == (kind, True)


def raising(error):
    def target(url, timeout):
        raise error

    return target


class WebFrameworksError(Exception):
    status_code = 500


@pytest.mark.parametrize(
    "target",
    [
        raising(RuntimeError("Missing credentials for this customer")),
        raising(ValueError({"code": 429})),
        raising(WebFrameworksError()),
        lambda url, timeout: {}["OPENAI_API_KEY"],
        lambda url, timeout: os.environ["NO_SUCH_SETTING"],
    ],
)
def test_the_targets_own_mistakes_stay_its_own(raised_by, target):
    assert classify(raised_by(target, "ok")) is None


def test_a_404_that_is_not_about_the_model_is_the_targets_own(raised_by):
    assert (
        classify(raised_by(openai_with(api_key="k"), refusal(404, "No such File object"))) is None
    )
