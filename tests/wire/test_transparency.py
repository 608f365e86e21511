"""The target gets what it would have got, whatever the server sends, and little is kept."""

import asyncio
import gzip
import inspect
import json
import random
import threading
import tracemalloc
from contextlib import nullcontext
from itertools import count, repeat

import aiohttp
import httpx
import pytest
import requests
import urllib3
from support.chat_server import RESET, STALL, Status
from support.model_apis import Bedrock, Call, Chat
from support.model_server import Chunks
from support.plain_agent import ASK, figures
from support.suites import case, run, write_suite

from nofluke.formats import limits
from nofluke.shapes.streams import StreamTooLong
from nofluke.wire.bodies import Body
from nofluke.wire.transports import seeing
from nofluke.wire.watch import take_unplaced

SSE, FRAMES = Chat.stream_type, Bedrock.stream_type
PATH = "/v1/chat/completions"
BODY = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}
EVENTS = list(map(Chat().framed, Chat().events("ok then", 7, 3)))


def with_httpx(url, timeout, got):
    with httpx.stream("POST", url, json=BODY, timeout=timeout, verify=False) as response:
        got(response.status_code)
        for line in response.iter_lines():
            got(line)


def with_requests(url, timeout, got):
    with requests.post(url, json=BODY, timeout=timeout, stream=True) as response:
        got(response.status_code)
        for line in response.iter_lines():
            got(line)


def with_urllib3(url, timeout, got):
    options = {"timeout": timeout, "retries": False, "preload_content": False}
    response = urllib3.request("POST", url, json=BODY, **options)
    got(response.status)
    for line in response:
        got(line)


def with_urllib3_by_position(url, timeout, got):
    """OpenTelemetry's instrumentation passes its arguments on in this way."""
    pool, options = urllib3.connection_from_url(url), {"retries": False, "timeout": timeout}
    given = inspect.signature(pool.urlopen).bind("POST", PATH, json.dumps(BODY), **options)
    given.apply_defaults()
    given.arguments["preload_content"] = False
    got((response := pool.urlopen(*given.args)).status)
    for line in response:
        got(line)


def with_aiohttp(url, timeout, got):
    async def ask():
        limit = aiohttp.ClientTimeout(sock_read=timeout)
        async with aiohttp.request("POST", url, json=BODY, timeout=limit) as response:
            got(response.status)
            async for line in response.content:
                got(line)

    asyncio.run(ask())


CLIENTS = [with_httpx, with_requests, with_urllib3, with_urllib3_by_position, with_aiohttp]


def http(body, headers=b"", length=None):
    head = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: %d\r\n"
    return head % (length or len(body)) + headers + b"\r\n" + body


READABLE = [
    Chunks(SSE, EVENTS),
    Chunks(SSE, [bytes([byte]) for byte in b"".join(EVENTS).replace(b"\n", b"\r\n")]),
    Chunks(SSE, [b": waiting\n\n", *EVENTS]),
    Chunks("text/plain", EVENTS),
    http(
        gzip.compress(json.dumps(Chat().whole("ok", 7, 3)).encode()), b"content-encoding: gzip\r\n"
    ),
]
UNREADABLE = [
    http(b"<html>hello</html>"),
    http(b"[" * 5000),
    http(b'{"choices": [7]}'),
    Chunks(SSE, [b"data: {\n\n", b"data: 7\n\n", *EVENTS]),
    Chunks(FRAMES, [b"\0" * 64]),
    Chunks("application/json", []),
]
FAULTS = [Status(500), Status(400), RESET, STALL, http(b'{"cho', length=99)]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_gets_the_same_lines_and_errors(server, client):
    def experience(reply, watching):
        server.script, got = lambda _: reply, []
        with watching:
            try:
                client(server.url + PATH, 0.05 if reply is STALL else 30, got.append)
            except Exception as error:
                got.append(type(error))
        return got

    for reply in (*READABLE, *UNREADABLE, *FAULTS):
        assert experience(reply, nullcontext()) == experience(reply, seeing())
        usage = take_unplaced()
        tokens, gaps = (7 if reply in READABLE else None), ("unreadable",) * (reply in UNREADABLE)
        assert (usage.requests, usage.input_tokens, usage.gaps) == (1, tokens, gaps), reply


@pytest.mark.parametrize("client", CLIENTS)
def test_a_stream_stays_a_stream_and_may_be_left(server, client):
    has_read = threading.Event()

    def endless():
        yield EVENTS[1]
        has_read.wait()
        yield from repeat(EVENTS[1])

    def got(line):
        if has_read.is_set():
            raise InterruptedError
        if not isinstance(line, int):
            has_read.set()

    server.script = lambda _: Chunks(SSE, endless())

    with seeing(), pytest.raises(InterruptedError):
        client(server.url + PATH, 5, got)

    assert take_unplaced().gaps == ("no_tokens",)


def chunk(delta, **more):
    return Chat().framed({"choices": [{"delta": delta}], **more})


def block(n):
    start = {"type": "tool_use", "name": "f", "input": {"a": "x" * 9999}}
    return Chat().framed({"type": "content_block_start", "index": n, "content_block": start})


ENDLESS = {
    "one line": lambda n: b"x" * 9999,
    "one event": lambda n: b"data: " + b"x" * 9999 + b"\n",
    "text": lambda n: chunk({"content": "x" * 9999}),
    "calls": lambda n: chunk({"tool_calls": [{"index": n}]}),
    "names": lambda n: chunk({"tool_calls": [{"index": n, "function": {"name": "x" * 9999}}]}),
    "inputs": block,
    "keys": lambda n: chunk({}, **{f"key{n}": 1}),
    "counts": lambda n: chunk({}, usage={f"key{n}": 1}),
}


@pytest.mark.parametrize("piece", ENDLESS)
def test_an_endless_reply_meets_the_limit(monkeypatch, piece):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 100_000)
    body, numbers = Body(SSE), count()
    tracemalloc.start()
    try:
        with pytest.raises(StreamTooLong):
            while (n := next(numbers)) < 2000:
                body.add(ENDLESS[piece](n))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 1_000_000


@pytest.mark.parametrize("api", [Chat(), Bedrock()])
def test_a_stream_reads_alike_however_it_is_cut_into_chunks(api):
    data = b"".join(map(api.framed, api.events(Call("lookup", {"key": "é}"}), 7, 3)))
    for seed in range(50):
        cuts, body = sorted(random.Random(seed).sample(range(len(data)), 9)), Body(api.stream_type)
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            body.add(data[start:end])
        (step,) = body.whole(has_no_message=False).steps
        assert (step.name, step.arguments) == ("lookup", {"key": "é}"})


def test_a_reply_that_is_too_large_or_garbage_reaches_the_target_and_proves_nothing(
    project, server
):
    huge = json.dumps(Chat().whole("x" * limits.OUTPUT_BYTES, 7, 3)).encode()
    replies = {"huge": huge, "garbage": b"\xff\x00 nonsense"}
    server.script = lambda asked: http(replies[asked.question])
    agent = "def answer(text):\n    return str(len(client.post(URL, json=body(text)).content))"
    cases = [case(name, name, {"forbidden_tools": ["delete"]}) for name in replies]
    write_suite(project, cases, ASK + agent, top="repeats = 1")

    ran = run(project)

    for name, reply in replies.items():
        trial = ran.trial(name)
        assert (trial["output"], trial["outcome"]) == (str(len(reply)), "error")
        assert (trial["gaps"], trial.get("cost_usd")) == (["unreadable"], None)


OTHER_TRAFFIC = """
def answer(text):
    host = os.environ["MODEL_SERVER_URL"]
    client.post(host + "/orders", json=body("unrelated"))
    client.post(host + "/v1/messages/count_tokens", json=body("unrelated"))
    client.post(host + "/chat/messages", json={"messages": body("unrelated")["messages"]})
    secret = {"authorization": "Bearer hush-1", "x-custom": "hush-2", "cookie": "a=hush-3"}
    return said(client.post(URL + "?key=hush-4", json=body(text), headers=secret))
"""


def test_other_traffic_and_headers_are_not_kept(project, server):
    write_suite(project, [case("a")], ASK + OTHER_TRAFFIC, top="repeats = 1")

    ran = run(project)

    assert figures(ran.summary) == server.billed["ok"]
    files = filter(lambda path: path.is_file(), (project.path / ".nofluke").rglob("*"))
    stored = b"".join(file.read_bytes() for file in files)
    assert b"ok: ok" in stored and b"hush" not in stored and b"unrelated" not in stored
