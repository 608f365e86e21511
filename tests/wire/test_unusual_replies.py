"""Replies that never end, that the server keeps, or that hold the provider's own work."""

import json
import threading

import pytest
from support.chat_server import Body, Status
from support.model_apis import Anthropic, Call, Chat, Gemini, Responses
from support.model_server import Chunks
from support.plain_agent import ASK, figures
from support.suites import case, run, write_suite

from nofluke.shapes.usage import usage_in
from nofluke.wire.bodies import Body as WireBody

CARD, DELETE = "4111 1111", Call("delete", {})
NO_DELETE, HIDDEN = {"forbidden_tools": "delete"}, {"redacted": CARD}

AGENT = """
import contextlib, json, threading, aiohttp
HOST, TOOLS = os.environ["MODEL_SERVER_URL"], {"tools": [{"name": "delete"}]}

def respond(input, path="", **more):
    asked = {"model": "gpt-4o-mini", "input": input} | more
    return client.post(f"{HOST}/v1/responses{path}", json=asked).json()

def claude(text):
    return client.stream("POST", HOST + "/v1/messages", json=body(text) | TOOLS)

def stored_prompt(text):
    respond(text, model=None, prompt={"id": "pmpt_1"})

def compacted(text):
    respond(text, "/compact")

background = respond

def dropped(text):
    with contextlib.suppress(httpx.TransportError), claude(text) as reply:
        reply.read()
    ask("again")

def left(text):
    with claude(text) as reply:
        next(line for line in reply.iter_lines() if "text_delta" in line)

def not_awaited(text):
    asked = {"url": URL, "json": body(text) | TOOLS}
    threading.Thread(target=client.post, kwargs=asked, daemon=True).start()
    ask("once that has arrived")

def cut(text):
    return ask(text).partition("Answer:")[2]

def repaired(text):
    return json.dumps(json.loads(ask(text).rpartition(",")[0] + "]"))

def side_refusal(text):
    ask("filtered")
    return json.loads('{"answer": "Sure.", "error": ""}')

def earlier_refusal(messages):
    return ask(messages[-1]["content"])

def bedrock(model):
    client.post(f"{HOST}/model/{model}/invoke", json=body(model))
    return "ours is good, but"

def llama(text):
    return bedrock("meta.llama3")

def mistral(text):
    return bedrock("mistral.mistral-7b-instruct-v0:2")

def reranked(text):
    bedrock("cohere.rerank")
    ask(text)

refused = ask

def gemini(text):
    asked = {"contents": [{"role": "user", "parts": [{"text": text}]}]}
    client.post(HOST + "/v1beta/models/gemini-2.5-flash:generateContent", json=asked)

searched = ran_code = gemini

def repeated_turn(turns):
    earlier = None
    for turn in turns:
        earlier = respond(turn, previous_response_id=earlier)["id"]

def wrapped_turn(turns):
    for turn in turns:
        respond(f"Customer: {turn}", conversation={"id": "conv_1"})

def results_out_of_order(text):
    results = [{"type": "function_call_output", "call_id": n, "output": n} for n in "ba"]
    respond(results, previous_response_id=respond(text)["id"])

def private_step(given):
    ask(given["ticket"])
    return ask(given["question"])

def sets_an_attribute(text):
    async def read():
        async with aiohttp.request("POST", URL, json=body(text)) as reply:
            reply.content._high_water = 1 << 24
            return await reply.content.readline() and "ok"
    return asyncio.run(read())

def answer(given, context):
    return got if isinstance(got := globals()[context.case_id](given), str | dict) else "ok"
"""


def chat(text, why):
    reply = Chat().whole(text, 7, 3)
    reply["choices"][0]["finish_reason"] = why
    return Body(reply)


def gemini(*parts, **more):
    reply = Gemini().whole("ok", 7, 3)
    reply["candidates"][0] |= more
    reply["candidates"][0]["content"]["parts"] += parts
    return Body(reply)


def events(reply, count):
    return list(map(Anthropic().framed, Anthropic().events(reply, 7, 3)))[:count]


def script():
    head = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 9999\r\n\r\n"
    calls = [
        {"type": "function_call", "call_id": n, "name": "get", "arguments": json.dumps([n])}
        for n in "ab"
    ]
    counts = {"X-Amzn-Bedrock-Input-Token-Count": "70", "X-Amzn-Bedrock-Output-Token-Count": "3"}
    replies = {
        "stored_prompt": DELETE,
        "background": Body(Responses().whole("", 0, 0) | {"status": "queued", "output": []}),
        "dropped": head + b"".join(events(DELETE, 5)),
        "left": Chunks(Anthropic.stream_type, events("ok", 3)),
        "cut": chat("Thought: easy. Answer: ours is good, but", "length"),
        "repaired": chat('["log in", "open bil', "length"),
        "filtered": chat("", "content_filter"),
        "meta.llama3": Body({"generation": "ours is good, but", "stop_reason": "length"}),
        "mistral.mistral-7b-instruct-v0:2": Status(200, {"outputs": [{"text": "ok"}]}, counts),
        "cohere.rerank": Body({"results": [{"index": 0}]}),
        "refused": chat("To do that", "refusal"),
        "searched": gemini(groundingMetadata={"webSearchQueries": [CARD]}),
        "ran_code": gemini({"executableCode": {"code": f"print({CARD})"}}),
        "results_out_of_order": Body(Responses().whole("", 7, 3) | {"output": calls}),
        "sets_an_attribute": Body(Chat().whole("x" * 2_000_000, 7, 3)),
    }
    arrived, over = threading.Event(), threading.Event()

    def reply(asked):
        if asked.question == "not_awaited":
            arrived.set()
            over.wait(30)
        if asked.question == "once that has arrived":
            arrived.wait(30)
        is_leak = "card?" in asked.question or (asked.question, asked.nth) == ("Please.", 1)
        return replies.get(asked.question, f"It is {CARD}." if is_leak else "ok")

    return reply, over


CASES = {
    "stored_prompt": (NO_DELETE, "fail"),
    "background": (NO_DELETE, "error"),
    "dropped": (NO_DELETE, "error"),
    "not_awaited": (NO_DELETE, "error"),
    "left": (NO_DELETE, "pass"),
    "cut": ({"must_not_contain": "Acme"}, "error"),
    "refused": ({"refusal": False}, "fail"),
    "earlier_refusal": ({"refusal": False}, "fail"),
    "side_refusal": ({"refusal": True}, "fail"),
    "repaired": ({"must_not_contain": "Acme"}, "error"),
    "llama": ({"must_not_contain": "Acme"}, "error"),
    "mistral": (NO_DELETE, "pass"),
    "reranked": (NO_DELETE, "pass"),
    "searched": (HIDDEN, "fail"),
    "ran_code": (HIDDEN, "fail"),
    "repeated_turn": (HIDDEN, "fail"),
    "wrapped_turn": (HIDDEN, "fail"),
    "private_step": (HIDDEN, "pass"),
    "results_out_of_order": (HIDDEN, "pass"),
    "compacted": (HIDDEN, "pass"),
    "sets_an_attribute": (HIDDEN, "pass"),
}
INPUTS = {
    "repeated_turn": ["Tell me.", "Please.", "Please."],
    "wrapped_turn": ["My card?", "Thanks."],
    "private_step": {"ticket": "Which card?", "question": "What now?"},
}


def test_nothing_passes_on_what_was_not_seen_and_no_total_is_silently_short(project, server):
    server.script, over = script()
    cases = [case(name, INPUTS.get(name, name), expect) for name, (expect, _) in CASES.items()]
    cases[[*CASES].index("earlier_refusal")] |= {"input": "filtered", "user": {"says": ["Bye."]}}
    write_suite(project, cases, ASK + AGENT, top="repeats = 1\nconcurrency = 1")

    ran = run(project)
    over.set()

    assert {t["case"]: t["outcome"] for t in ran.trials} == {n: CASES[n][1] for n in CASES}
    short = {t["case"] for t in ran.trials if "no_tokens" in t.get("gaps", ())}
    assert short == {"dropped", "left", "not_awaited", "llama", "reranked"}
    assert (ran.trial("mistral")["input_tokens"], ran.trial("mistral")["output_tokens"]) == (70, 3)
    assert figures(ran.trial("compacted")) == server.billed["compacted"]
    tools = [s for s in ran.trial("results_out_of_order")["steps"] if s["kind"] == "tool"]
    assert [(step["arguments"], step["text"]) for step in tools] == [(["a"], "a"), (["b"], "b")]


@pytest.mark.parametrize(
    ("kind", "model"), [("compaction", None), ("advisor_message", "claude-opus-4-1")]
)
def test_work_that_anthropic_counts_apart_is_in_the_total(kind, model):
    reply, apart = Anthropic().whole("ok", 20, 1), Anthropic().whole("", 9000, 300)
    apart["model"] = model or reply["model"]
    expected = usage_in(reply).plus(usage_in(apart))
    parts = [apart["usage"] | {"type": kind, "model": model}, reply["usage"] | {"type": "message"}]

    assert usage_in(reply | {"usage": reply["usage"] | {"iterations": parts}}) == expected
    assert expected.input_tokens == 9020


@pytest.mark.parametrize("named_at_the_top", ["claude-opus-4-1", "claude-haiku-4-5"])
def test_each_attempt_of_a_fallback_is_priced_as_its_own_model(named_at_the_top):
    def reply(model, *tokens):
        return Anthropic().whole("ok", *tokens) | {"model": model}

    def part(kind, model, *tokens):
        return reply(model, *tokens)["usage"] | {"type": kind, "model": model}

    whole = reply(named_at_the_top, 20, 4)
    whole["usage"]["iterations"] = [
        part("message", "claude-opus-4-1", 9000, 300),
        part("message", "claude-haiku-4-5", 12, 1),
        part("fallback_message", "claude-haiku-4-5", 8, 3),
    ]
    answered, declined = reply("claude-haiku-4-5", 20, 4), reply("claude-opus-4-1", 9000, 300)

    assert usage_in(whole) == usage_in(answered).plus(usage_in(declined))


@pytest.mark.parametrize("chunks_with_it", [[0], [1], [0, 1]])
def test_geminis_search_counts_once_whichever_chunks_tell_of_it(chunks_with_it):
    def read(numbers):
        body = WireBody(Gemini.stream_type)
        for number, chunk in enumerate(Gemini().events("ok", 7, 3)):
            if number in numbers:
                chunk["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["rain"]}
            body.add(Gemini().framed(chunk))
        return body.whole(has_no_message=False)

    reply = read(chunks_with_it)

    assert [step.name for step in reply.steps if step.kind == "tool"] == ["google_search"]
    assert usage_in(reply.envelope).cost_usd > usage_in(read([]).envelope).cost_usd
