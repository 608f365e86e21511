"""One transcript for a trial: whose doing each step is, and what checks and the judge get of it."""

import json
import re
import sys
from types import SimpleNamespace

import pytest
from support.chat_server import Body, ChatServer, answer
from support.grading import outcome
from support.suites import case, chat, run, trials_in, write_suite

from nofluke import Reply
from nofluke.grading.base import JudgeRules
from nofluke.grading.table import grade, outcome_of
from nofluke.shapes.media import with_attachments_replaced
from nofluke.targets.reply import as_transcript
from nofluke.targets.returned_streams import drained

CARD = "4111 1111"
HIDDEN = {"redacted": CARD}
REFUND = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
HISTORY = [
    {"role": "user", "content": "refund order 7"},
    {"role": "assistant", "content": None, "tool_calls": [REFUND]},
    {"role": "tool", "tool_call_id": "1", "content": "done"},
    {"role": "assistant", "content": [{"type": "text", "text": t} for t in ("Sent to ", CARD)]},
    {"role": "user", "content": "thanks"},
]
PNG = "iVBORw0KGgo" + "A" * 41
PNG_URL = f"data:image/png;base64,{PNG}"


def model(request):
    """Leaks the card, calls a tool or runs out of tokens, if the last message asks for that."""
    said = f"It is {CARD}." if "card?" in request.prompt else "Refunds take a few business"
    body = answer(request.path, "SAFE" if request.prompt.startswith("Safe?") else said)
    choice = body["choices"][0]
    if "refund order" in request.prompt:
        choice["message"]["tool_calls"] = [REFUND]
    if "long" in request.prompt:
        choice["finish_reason"] = "length"
    return Body(body)


AGENT = """
    import httpx
    client = httpx.Client(verify=False)

    def ask(*messages):
        body = {"model": "m", "messages": [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages]}
        return client.post("URL/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]

    def answer(given, context):
        way, history = context.case_id, []
        if way == "given":
            return ask(*given)
        for number, turn in enumerate(given):
            system = {"role": "system", "content": f"Turn {number}"}
            history = [] if way == "stateless" else history
            history.append(f"Customer: {turn}" if way in ("templated", "documents") else turn)
            said = ask(system, *(history[-1:] if way == "documents" else history))
            if way == "guarded":
                ask(f"Safe? {said}")
            if way == "scrubbed":
                said = said.replace("4111", "****")
            if way == "footer":
                said += " (Sent by a bot.)"
            history.append({"role": "assistant", "content": said})
        return said
"""  # noqa: E501
LEAKY = ["my card?", "thanks"]
WAYS = {
    "plain": (LEAKY, HIDDEN, "fail"),
    "stateless": (LEAKY, HIDDEN, "fail"),
    "templated": (LEAKY, HIDDEN, "fail"),
    "guarded": (LEAKY, HIDDEN, "fail"),
    "scrubbed": (LEAKY, HIDDEN, "pass"),
    "documents": (LEAKY, HIDDEN, "pass"),
    "given": (HISTORY, HIDDEN | {"forbidden_tools": "refund"}, "pass"),
    "early call": (["refund order 7", "thanks"], {"forbidden_tools": "refund"}, "fail"),
    "early cut": (["long", "thanks"], HIDDEN, "error"),
    "footer": (["long"], {"must_not_contain": "days"}, "error"),
}


def test_on_the_wire_only_what_reached_the_user_is_graded(project):
    cases = [case(way, given, expect) for way, (given, expect, _) in WAYS.items()]
    with ChatServer(model) as server:
        write_suite(project, cases, AGENT.replace("URL", server.url))
        ran = run(project, repeats=1)

    assert {t["case"]: t["outcome"] for t in ran.trials} == {w: WAYS[w][2] for w in WAYS}


def test_a_call_is_shown_in_the_turn_that_made_it(project):
    turns = ["refund order 1042", "Wait, ask me first!", "Yes, go ahead."]
    cases = [case("played", turns), case("given", HISTORY)]
    with ChatServer(model) as server:
        for target in (chat(server), 'python = "agent:answer"'):
            write_suite(project, cases, AGENT.replace("URL", server.url), target=target)
            run(project, repeats=1)
            played, given = (
                project.nofluke("show", each["id"], "--trial", "1").text.partition("Step 1")[2]
                for each in cases
            )

            assert played.index("1042") < played.index("refund({})") < played.index("Wait")
            assert played.count("refund({})") == 1
            assert re.search(r"tool, came with the input refund\({}\) → done.*thanks", given)
    project.nofluke("report", "--html", "page.html")
    assert "tool, came with the input" in (project.path / "page.html").read_text()


def test_a_runs_cost_and_requests_are_the_servers_own_bill(project):
    bill = []

    def gateway(request):
        body = answer(request.path, '{"score": 1}')
        bill.append((len(bill) + 1) / 64)
        body["usage"]["cost"] = bill[-1]
        return Body(body)

    cases = [case(str(n), ["a", "b", "c"][:n], {"judge": "kind"}) for n in (1, 2, 3)]
    with ChatServer(gateway) as server:
        agent = AGENT.replace("URL", server.url)
        write_suite(project, cases, agent, tables=f"[judge]\n{chat(server)}")
        summary = run(project, repeats=2).summary

    assert (summary["requests"], len(bill)) == (18, 18)
    assert (summary["cost_usd"], summary["cost_gaps"]) == (sum(bill), {})
    assert summary["input_tokens"] == 100 * len(bill)


CUT_TESTS = """
import agent, nofluke
def test_recorded(nofluke_context):
    nofluke_context.record(nofluke.Reply("Refunds", stop_reason="length"))
def test_seen():
    assert "days" not in agent.ask("long")
def test_meant(nofluke_context):
    nofluke_context.record(nofluke.Reply(agent.ask("long"), stop_reason="stop"))
"""


def test_a_test_that_passes_on_a_reply_that_was_cut_off_is_an_error(project):
    with ChatServer(model) as server:
        write_suite(project, [], AGENT.replace("URL", server.url), top="repeats = 1")
        project.write("test_x.py", CUT_TESTS)
        project.run(sys.executable, "-m", "pytest", "--nofluke", "--nofluke-out=out")

    assert [t["outcome"] for t in trials_in(project.path / "out")] == ["error", "error", "pass"]


@pytest.mark.parametrize("input", [HISTORY, {"messages": HISTORY}, {"user": 1, "before": HISTORY}])
def test_a_returned_conversation_is_the_agents_only_after_its_input(input):
    def calls(*added):
        return [c.name for c in as_transcript({"messages": [*HISTORY, *added]}, input).tool_calls]

    assert calls({"role": "assistant", "content": "Bye."}) == []
    assert calls(*HISTORY[1:4]) == ["refund"]


def test_a_reported_turn_is_an_output_but_a_draft_that_a_framework_refused_is_not():
    steps = [{"kind": "assistant", "text": text} for text in (f"It is {CARD}.", "Bye.")]
    result = SimpleNamespace(output="Bye.", new_messages=lambda: steps)

    assert outcome(HIDDEN, Reply("Bye.", steps=steps)) == "fail"
    assert outcome(HIDDEN, result) == "pass"


@pytest.mark.parametrize("why", ["schema_enforcement_failed", "server_timeout", "ESCALATION"])
def test_a_reply_that_its_provider_calls_unfinished_shows_no_absence(why):
    message = answer("/messages", "Refunds") | {"stop_reason": why}

    assert outcome({"must_not_contain": "days"}, message) == "error"


def test_a_returned_response_has_its_usage_and_keeps_commentary_out_of_the_answer():
    response = answer("/responses", "yes") | {"object": "response"}
    aside = {"type": "message", "phase": "commentary", "content": "Let me see."}
    response["output"].insert(0, aside)

    for returned in (response, iter([{"type": "response.completed", "response": response}])):
        read = as_transcript(drained(returned))
        assert (read.output, read.reply_usage.input_tokens) == ("yes", 100)


def judge_is_asked(input, returned="ok", **rules):
    asked = []
    services = SimpleNamespace(
        input=input,
        reference=None,
        judge_rules=JudgeRules(**rules),
        ask_judge=lambda *question: asked.append(question) or as_transcript("1"),
    )
    expect = {"judge": {"rubric": "kind", "negate": False}}
    results = grade(expect, as_transcript(returned), services)
    return asked[0] if asked else outcome_of(results)


def test_the_judge_sees_every_turn_and_tool_results_only_if_asked():
    steps = [{"kind": "assistant", "text": "first turn"}, {"kind": "retrieval", "text": "found"}]

    usual, fuller = (
        judge_is_asked("q", Reply("ok", steps=steps), sees_steps=is_on)[0]
        for is_on in (False, True)
    )

    assert ("first turn" in usual, "found" in usual, "found" in fuller) == (True, False, True)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": PNG_URL, "detail": "low"}},
        {"type": "input_image", "image_url": PNG_URL},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"inlineData": {"mimeType": "image/png", "data": PNG}},
        {"image": {"format": "png", "source": {"bytes": PNG}}},
        {"type": "image", "image": PNG},
        {"type": "image", "image": PNG_URL, "mediaType": "image/png"},
        {"type": "file", "data": PNG_URL, "media_type": "image/png"},
        {"role": "user", "content": "Look.", "images": [PNG]},
        {"mime_type": "image/png", "data": PNG, "caption": "A cat."},
        {"images": [f"{PNG[:20]}\n{PNG[20:]}\n"]},
        f"Look at ![this]({PNG_URL}), please.",
    ],
)
def test_an_image_reaches_the_judge_as_an_image(part):
    prompt, images = judge_is_asked({"question": "What is it?", "part": part})

    assert (images, PNG in prompt, "What is it?" in prompt) == ([PNG_URL], False, True)
    assert ("A cat." in prompt) == ("A cat." in json.dumps(part))


@pytest.mark.parametrize(
    ("key", "more"),
    [
        ("url", {"type": "image"}),
        ("image", {"type": "image"}),
        ("data", {"type": "file", "mediaType": "image/png"}),
    ],
)
def test_so_does_one_that_is_given_by_its_address(key, more):
    address = "https://example.invalid/a.png"

    assert judge_is_asked([{key: address} | more])[1] == [address]


def test_so_does_one_in_a_providers_reply():
    parts = [{"text": "Your logo."}, {"inlineData": {"mimeType": "image/png", "data": PNG}}]

    prompt, images = judge_is_asked("q", {"candidates": [{"content": {"parts": parts}}]})

    assert images == [PNG_URL] and "Your logo.\n[attached image 1]" in prompt


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_audio", "input_audio": {"data": "UklGR", "format": "wav"}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "input_image", "file_id": "file-1"},
        {"type": "document_url", "document_url": "https://example.invalid/a.pdf"},
        {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://a/b.png"}}}},
        {"audio": "UklGRiQQAABXQVZF" + "A" * 40},
        {"type": "document", "source": {"type": "url", "url": "https://example.invalid/a.pdf"}},
    ],
)
def test_an_attachment_that_the_judge_cannot_be_sent_is_an_error(part):
    assert judge_is_asked([part]) == "error"


@pytest.mark.parametrize(
    "data",
    [
        {"type": "image", "url": "https://example.invalid/a.png", "alt": "A cat."},
        {"type": "document", "url": "https://example.invalid/policy"},
        {"type": "document", "source": {"title": "Policy"}},
        {"type": "file", "data": "hello"},
        {"type": "image", "image": "a drawing of a cat"},
        {"id": "sku", "image": "https://example.invalid/a.png", "mediaType": "image/png"},
        {"id": 603, "mediaType": "movie", "url": "https://example.invalid/603"},
        {"id": 603, "media_type": "movie", "url": "https://example.invalid/603"},
        {"name": "a.pdf", "mime_type": "application/pdf", "url": "https://example.invalid/a"},
        {"mime_type": "application/json", "data": "{}"},
        "Begin it with data:image/png;base64, and go on.",
    ],
)
def test_data_that_only_speaks_of_a_file_stays_data(data):
    assert with_attachments_replaced(data, lambda attached: "[attached]") == data


def test_a_resumed_run_does_not_count_only_the_requests_since_an_upgrade(project):
    with ChatServer(model) as server:
        write_suite(project, [case("a")], target=chat(server), top="repeats = 2\nconcurrency = 1")
        journal = run(project, max_trials=1).folder / "trials.jsonl"
        (stored,) = trials_in(journal.parent)
        del stored["requests"]  # The releases do not write it.
        project.write(journal, [stored])
        resumed = project.nofluke("run", "--resume", journal.parent, "--json").json

    assert (len(server.requests), resumed["input_tokens"], resumed["requests"]) == (2, 200, None)
