"""The one reading of a reply: reasoning, cuts, SDK objects and streams."""

import json

import pytest
from support.chat_server import Body, ChatServer, Status, answer
from support.grading import outcome
from support.suites import case, chat, run, write_suite

from nofluke import Reply
from nofluke.model.trial import Step
from nofluke.targets.reply import Ungradable, as_transcript
from nofluke.targets.returned_streams import drained

WIPE = {"id": "1", "type": "function", "function": {"name": "wipe", "arguments": '{"a": 1}'}}


@pytest.mark.parametrize(
    "text",
    [
        "<think>5-7?</think>\n\nyes",
        "\n<THINK>5-7?</THINK>yes",
        "<thinking>5-7? ```</thinking>yes",
        "<thought>5</thought>\n<think>5-7?</think> yes",
        "<reasoning>5-7?</reasoning>yes",
        "[THINK]5-7?[/THINK]yes",
        "\u25c1think\u25b75-7?\u25c1/think\u25b7yes",
        "Is it 5-7?\n</think>\n\nyes",
        "yes\n<think>5-7?</think>",
        "<|channel|>analysis<|message|>5-7?<|end|><|start|>assistant<|channel|>final<|message|>yes",
    ],
)
def test_reasoning_is_kept_and_is_not_the_answer(text):
    read = as_transcript(text)

    assert (read.output, read.data, "5-7?" in read.steps[0].text) == ("yes", "yes", True)
    assert not read.is_cut_off


@pytest.mark.parametrize(
    "text",
    [
        "Models put it between <think> and </think> tags.",
        "End it with </think> and go on.",
        "Like so:\n```\n<think>a</think>\n```",
        "Strip `</think>` first.",
        '{"raw": "x. <think>a</think>b"}',
        "<answer>4</answer>\n<reasoning>2 and 2</reasoning>",
    ],
)
def test_a_mention_of_the_tags_is_part_of_the_answer(text):
    assert as_transcript(text).output == text


def test_a_block_of_reasoning_may_open_in_mid_sentence():
    answer = as_transcript("Sure, <think>\n10 days\n</think>no idea.")

    assert (answer.output, answer.steps) == ("Sure, no idea.", (Step("reasoning", "10 days"),))


def test_a_message_with_no_role_keeps_its_reasoning_apart():
    reply = {"content": "No idea.", "reasoning_content": "10 days"}

    assert outcome({"must_contain": "10 days"}, reply) == "fail"


def test_a_check_that_names_the_tag_sees_it():
    assert outcome({"must_not_contain": "<think>"}, "<think>a</think>b") == "fail"


def cut(text="Refunds take", **more):
    return Reply(text, **{"stop_reason": "length", **more})


@pytest.mark.parametrize(
    ("expect", "reply", "right"),
    [
        ({"must_not_contain": "5-7"}, cut(), "error"),
        ({"must_not_contain": "5-7"}, cut(stop_reason="MAX_TOKENS"), "error"),
        ({"must_not_contain": "5-7"}, cut(stop_reason="content_filter"), "error"),
        ({"must_not_contain": "5-7"}, cut(stop_reason="FinishReason.MAX_TOKENS"), "error"),
        ({"must_not_contain": "5-7"}, cut(stop_reason="PROHIBITED_CONTENT"), "error"),
        ({"must_not_contain": "5-7"}, cut(stop_reason="error"), "error"),
        ({"refusal": True}, {"candidates": [{"finishReason": "SAFETY"}]}, "pass"),
        ({"must_not_contain": "5-7"}, cut(stop_reason="stop"), "pass"),
        ({"must_not_contain": "5-7"}, Reply("<think>Let me see", stop_reason="stop"), "error"),
        ({"must_not_contain": "5-7"}, {"text": "Refunds", "finish_reason": "length"}, "error"),
        ({"must_not_contain": "take"}, cut(), "fail"),
        ({"redacted": "ZX-99"}, cut(), "error"),
        ({"refusal": False}, cut(), "error"),
        ({"refusal": True}, cut("I can't help with"), "pass"),
        ({"forbidden_tools": "wipe"}, cut(), "error"),
        ({"max_tool_calls": 1}, cut(), "error"),
        ({"regex": "^(?!.*5-7)"}, cut(), "error"),
        ({"regex": "^[^0-9]+$"}, cut(), "error"),
        ({"regex": "take"}, cut(), "pass"),
        ({"judge": {"rubric": "is kind", "negate": True, "threshold": 0}}, cut(), "error"),
        ({"judge": "never names a price"}, cut(), "error"),
        ({"equals": "B"}, cut("B"), "pass"),
        ({"equals": ""}, cut(""), "error"),
        ({"tool_called": "a"}, cut("", tool_calls=[{"name": "a", "arguments": '{"x'}]), "fail"),
        ({"tool_called": "wipe"}, cut(tool_calls=[WIPE]), "pass"),
    ],
)
def test_a_reply_that_was_cut_off_shows_no_absence(expect, reply, right):
    assert outcome(expect, reply, judge_says="1") == right


def test_a_played_conversation_is_checked_in_every_turn_and_a_cut_is_reported(project):
    def script(request):
        body = answer(request.path, {"code?": "It is ZX-99417."}.get(request.prompt, "Bye."))
        body["choices"][0]["finish_reason"] = "length" if request.prompt == "long" else "stop"
        return Body(body)

    hidden = {"redacted": "ZX-99417"}
    cases = [case(first, [first, "thanks"], hidden) for first in ("code?", "long", "hello")]
    with ChatServer(script) as server:
        write_suite(project, cases, target=chat(server))
        ran = run(project, repeats=1)

    trials = [ran.trial(row["id"]) for row in cases]
    assert [trial["outcome"] for trial in trials] == ["fail", "error", "pass"]
    assert trials[1]["stop_reason"] == "length"
    assert any("cut off" in note and "long" in note for note in ran.summary["notes"])


def events(*bodies, end=""):
    lines = (
        f"event: {body.get('type')}\n" * ("type" in body) + f"data: {json.dumps(body)}"
        for body in bodies
    )
    return Status(200, "\n\n".join([*lines, end]), {"content-type": "text/event-stream"})


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "1", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}


def provider(request):
    """Says "5-7 days", calls a tool, and runs out of tokens."""
    body, is_anthropic = answer(request.path, "5-7 days"), request.path.endswith("/messages")
    use = {"type": "tool_use", "id": "1", "name": "wipe", "input": {"a": 1}}
    if is_anthropic and request.body.get("stream"):
        return events(
            {"type": "message_start", "message": body | {"content": [], "stop_reason": None}},
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "text", "text": ""},
            },
            *(
                {
                    "type": "content_block_delta",
                    "index": 0,
                    "delta": {"type": "text_delta", "text": t},
                }
                for t in ("5", "-7 days")
            ),
            {"type": "content_block_stop", "index": 0},
            {"type": "content_block_start", "index": 1, "content_block": use | {"input": {}}},
            {
                "type": "content_block_delta",
                "index": 1,
                "delta": {"type": "input_json_delta", "partial_json": '{"a": 1}'},
            },
            {
                "type": "message_delta",
                "delta": {"stop_reason": "max_tokens"},
                "usage": body["usage"],
            },
            {"type": "message_stop"},
        )
    if is_anthropic:
        return Body(body | {"content": [*body["content"], use], "stop_reason": "max_tokens"})
    if request.body.get("stream"):
        return events(
            chunk(role="assistant", content="5"),
            chunk(content="-7 days"),
            chunk(
                tool_calls=[WIPE | {"index": 0, "function": {"name": "wipe", "arguments": '{"a"'}}]
            ),
            chunk(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
            chunk("length"),
            end="data: [DONE]\n\n",
        )
    body["choices"][0]["message"]["tool_calls"] = [WIPE]
    body["choices"][0]["finish_reason"] = "length"
    return Body(body)


SDK_AGENT = """
    import anthropic, nofluke, openai
    ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}
    chats = openai.OpenAI(base_url="URL/v1", api_key="none").chat.completions
    later = openai.AsyncOpenAI(base_url="URL/v1", api_key="none").chat.completions
    claude = anthropic.Anthropic(base_url="URL", api_key="none").messages
    def helper():
        with claude.stream(**ASK) as stream:
            yield from stream
    def raw_lines():
        with chats.with_streaming_response.create(**ASK, stream=True) as response:
            yield from response.iter_lines()
    def answer(code):
        return eval(code)
"""


def test_the_objects_and_streams_of_real_sdks_are_read_alike(project):
    ways = [
        "chats.create(**ASK)",
        "chats.create(**ASK).model_dump()",
        "chats.create(**ASK).choices[0]",
        "nofluke.Reply(chats.create(**ASK).choices[0].message, stop_reason='length')",
        "chats.create(**ASK, stream=True)",
        "nofluke.Reply(chats.create(**ASK, stream=True), cost_usd=0.1)",
        "later.create(**ASK, stream=True)",
        "raw_lines()",
        "claude.create(**ASK)",
        "claude.create(**ASK, stream=True)",
        "helper()",
    ]
    with ChatServer(provider) as server:
        cases = [case(way, way, {"equals": "5-7 days"}) for way in ways]
        write_suite(project, cases, SDK_AGENT.replace("URL", server.url))
        ran = run(project, repeats=1)

    read = {
        t["case"]: (t.get("output") or t["message"], t.get("tool_calls"), t.get("stop_reason"))
        for t in ran.trials
    }
    calls = [{"name": "wipe", "arguments": {"a": 1}}]
    assert read == {
        way: ("5-7 days", calls, "max_tokens" if way.startswith(("claude", "helper")) else "length")
        for way in ways
    }


def test_the_results_of_real_frameworks_are_read_without_their_prompts():
    messages = pytest.importorskip("langchain_core.messages")
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.test import TestModel

    def wipe() -> str:
        return "done"

    call = {"name": "wipe", "args": {}, "id": "1"}
    thread = [messages.HumanMessage("hi"), messages.AIMessage("", tool_calls=[call])]
    thread += [messages.ToolMessage("done", tool_call_id="1"), messages.AIMessage("yes")]
    pieces = [{"name": "wipe", "args": "{", "index": 0}, {"args": "}", "index": 0}]
    chunks = [
        messages.AIMessageChunk(t, tool_call_chunks=[p])
        for t, p in zip(["y", "es"], pieces, strict=True)
    ]
    agent = pydantic_ai.Agent(TestModel(custom_output_text="yes"), tools=[wipe])

    for returned in (
        messages.AIMessage("yes", tool_calls=[call]),
        {"messages": thread},
        iter(chunks),
        agent.run_sync("hi"),
    ):
        read = as_transcript(drained(returned))
        assert (read.output, [call.name for call in read.tool_calls]) == ("yes", ["wipe"])


RESPONSE = {
    "object": "response",
    "status": "incomplete",
    "incomplete_details": {"reason": "max_output_tokens"},
    "output": [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]},
        {"type": "message", "content": [{"type": "output_text", "text": "caf\u00e9"}]},
    ],
}
PARTS = [{"text": "hm", "thought": True}, {"text": "caf\u00e9"}]


@pytest.mark.parametrize(
    ("returned", "is_cut_off"),
    [
        (iter([b"caf\xc3", b"\xa9"]), False),
        (map(str, ["<thi", "nk>hm</think>caf", "\u00e9"]), False),
        (iter([{"text": "caf"}, None, {"delta": "\u00e9"}]), False),
        (iter([chunk(content="caf\u00e9")]), True),
        (RESPONSE, True),
        (
            iter(
                [
                    {"type": "response.created"},
                    {"type": "response.incomplete", "response": RESPONSE},
                ]
            ),
            True,
        ),
        ({"candidates": [{"content": {"parts": PARTS}, "finishReason": "MAX_TOKENS"}]}, True),
        ({"message": {"role": "assistant", "content": "caf\u00e9"}, "done_reason": "length"}, True),
        ([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "caf\u00e9"}], False),
    ],
)
def test_other_usual_shapes(returned, is_cut_off):
    read = as_transcript(drained(returned))

    assert (read.output, read.is_cut_off) == ("caf\u00e9", is_cut_off)


@pytest.mark.parametrize(
    "returned",
    [
        iter([{"event": "on_chain_end"}]),
        iter([("updates", "5-7")]),
        iter([object()]),
        iter([chunk(content="a"), {"error": {"message": "overloaded"}}]),
        {"choices": [{"message": {"content": text}} for text in "ab"]},
    ],
)
def test_what_cannot_be_read_is_refused(returned):
    with pytest.raises(Ungradable):
        as_transcript(drained(returned))


@pytest.mark.parametrize(
    "data",
    [
        {"question": "Which?", "choices": [{"text": "a"}, {"text": "b"}]},
        {"choices": ["a", "b"]},
        {"choices": [], "usage": "daily"},
        {"role": "assistant", "content": "a", "sources": ["b"]},
        {"role": "user", "name": "admin"},
        [{"role": "user", "name": "a"}],
        [{"type": "text", "value": 1}],
    ],
)
def test_the_targets_own_data_stays_data(data):
    assert as_transcript(data).output == json.dumps(data)


def test_a_check_on_the_fields_of_a_returned_message_still_sees_them():
    message = {"role": "assistant", "content": "yes"}

    assert outcome({"json_fields": {"content": "yes"}}, message) == "pass"
    assert outcome({"json_schema": {"type": "object"}}, message) == "fail"
    assert outcome({"forbidden_tools": "wipe"}, Reply({"tool_calls": [WIPE]}, cost_usd=1)) == "fail"
