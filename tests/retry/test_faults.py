"""Errors that real client libraries raise against a loopback server."""

import asyncio
import json
import urllib.request

import pytest
from support.chat_server import RESET, STALL, ChatServer, Status

from nofluke.model.policy import RetryPolicy
from nofluke.retry.faults import Fault, TransportError, classify
from nofluke.retry.retrier import wait_before_retry

BODY = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}


def with_httpx(library):
    def post(url, timeout):
        __import__(library).post(url, json=BODY, timeout=timeout).raise_for_status()

    return post


def with_requests(url, timeout):
    import requests

    requests.post(url, json=BODY, timeout=timeout).raise_for_status()


def with_urllib(url, timeout):
    urllib.request.urlopen(url, json.dumps(BODY).encode(), timeout)


def with_aiohttp(url, timeout):
    import aiohttp

    async def post():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as session:
            await session.post(url, json=BODY, raise_for_status=True)

    asyncio.run(post())


def with_openai(url, timeout):
    import openai

    client = openai.OpenAI(base_url=url, api_key="k", max_retries=0, timeout=timeout)
    client.chat.completions.create(**BODY)


def with_anthropic(url, timeout):
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key="k", max_retries=0, timeout=timeout)
    client.messages.create(max_tokens=1, **BODY)


def with_botocore(url, timeout):
    import botocore.config
    import botocore.session

    client = botocore.session.get_session().create_client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id="k",
        aws_secret_access_key="k",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, read_timeout=timeout),
    )
    client.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "hello"}]}])


def raised_by(client, reply):
    with ChatServer(lambda request: reply) as server, pytest.raises(Exception) as caught:
        client(server.url, 0.05 if reply is STALL else 30)
    return caught.value


@pytest.mark.parametrize(
    "client",
    [
        with_httpx("httpx"),
        with_httpx("httpx2"),
        with_requests,
        with_urllib,
        with_aiohttp,
        with_openai,
        with_anthropic,
        with_botocore,
    ],
)
def test_each_librarys_faults_are_told_by_type_and_status(client, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    limited = classify(raised_by(client, Status(429, headers={"retry-after": "7"})))
    others = [classify(raised_by(client, reply)) for reply in (Status(503), RESET, STALL)]

    assert (limited.kind, limited.retry_after) == ("rate_limit", 7)
    assert [fault.kind for fault in others] == ["server_error", "connection", "timeout"]
    assert classify(raised_by(client, Status(400, {"error": {"message": "429 timeout"}}))) is None


def test_a_malformed_key_is_no_connection_fault():
    import anthropic

    with ChatServer(lambda request: "ok") as server, pytest.raises(Exception) as caught:
        client = anthropic.Anthropic(base_url=server.url, api_key="a\nb", max_retries=0)
        client.messages.create(max_tokens=1, **BODY)

    assert classify(caught.value).kind == "authentication"


def test_litellms_catch_all_is_no_fault_but_its_mapped_errors_are():
    import httpx2
    import openai

    request = httpx2.Request("POST", "http://127.0.0.1")
    in_litellm = {"__module__": "litellm.exceptions"}
    catch_all = type("APIConnectionError", (openai.APIConnectionError,), in_litellm)
    limited = type("RateLimitError", (openai.RateLimitError,), in_litellm)

    assert classify(catch_all(request=request)) is None
    error = limited("slow down", response=httpx2.Response(429, request=request), body=None)
    assert classify(error).kind == "rate_limit"


def test_a_cause_is_followed_but_not_past_an_assertion():
    def caused(error):
        error.__cause__ = ConnectionResetError()
        return error

    assert classify(caused(RuntimeError("model failed"))).kind == "connection"
    assert classify(caused(AssertionError())) is None
    assert classify(ExceptionGroup("", [TimeoutError(), TimeoutError()])).kind == "timeout"
    assert classify(ExceptionGroup("", [TimeoutError(), KeyError()])) is None


def test_retry_after_may_be_a_date():
    error = raised_by(
        with_urllib, Status(429, headers={"retry-after": "Thu, 01 Jan 1970 00:01:40 GMT"})
    )

    assert classify(error, now=lambda: 70).retry_after == 30


def test_waits_back_off_with_jitter_up_to_the_cap():
    policy, fault = RetryPolicy(delay=1, backoff=2, max_wait=5), Fault("timeout", "")

    def waits(draw):
        return [wait_before_retry(fault, policy, retries=n, random=lambda: draw) for n in range(4)]

    assert waits(0) == [1, 2, 4, 5]
    assert waits(1) == [0.75, 1.5, 3, 3.75]


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Your credit balance is too low to access the Anthropic API.", "quota"),
        ("You have reached your specified workspace API usage limits.", "quota"),
        ('messages.0: "Your credit balance is too low" is no role', None),
    ],
)
def test_anthropics_spent_credit_is_a_quota_though_its_status_is_400(message, kind):
    body = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    fault = classify(raised_by(with_anthropic, Status(400, body)))

    assert (fault and fault.kind) == kind


@pytest.mark.parametrize(("given", "wait"), [(2, 2), ("7", 7), (-1, 0), ("", None), (None, None)])
def test_a_transport_error_takes_retry_after_as_a_header_gives_it(given, wait):
    assert classify(TransportError(retry_after=given)).retry_after == wait
