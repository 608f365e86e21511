"""What each API is sent, and what is read from its replies."""

import pytest
from support.chat_server import Body, ChatServer, answer
from support.suites import case, chat, problems, run, write_suite

from nofluke.formats.prices import Tokens, priced
from nofluke.providers import openai
from nofluke.providers.base import ChatConfig
from nofluke.shapes.usage import tokens_in
from nofluke.targets.chat import ChatTarget

RESPONSES = 'api = "responses"'
TOOLS = 'tools = [{ name = "refund", parameters = { type = "object" } }]'


def said(text, **more):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]} | more


def test_the_responses_api_is_sent_a_chat_suite_in_its_own_shapes(project):
    example = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    turns = [
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {"role": "assistant", "content": None, "tool_calls": [example]},
        {"role": "tool", "tool_call_id": "c1", "content": "found"},
    ]
    output = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        said("Let me see.", phase="commentary"),
        {"type": "function_call", "call_id": "c2", "name": "refund", "arguments": '{"order": 7}'},
        said("ok", phase="final_answer"),
    ]
    with ChatServer(lambda request: Body({"status": "completed", "output": output})) as server:
        target = chat(server, more=f'{RESPONSES}, {TOOLS}, system = "Be kind.", max_tokens = 9')
        write_suite(project, [case("a", turns, {"equals": "ok"})], target=target, top="repeats = 1")
        trial = run(project).trial("a")

    assert server.requests[0].path == "/v1/responses"
    assert server.requests[0].body == {
        "model": "m",
        "max_output_tokens": 9,
        "tools": [
            {
                "type": "function",
                "name": "refund",
                "parameters": {"type": "object"},
                "strict": False,
            }
        ],
        "input": [
            {"role": "system", "content": "Be kind."},
            {"role": "user", "content": [{"type": "input_text", "text": "hi"}]},
            {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "found"},
        ],
    }
    assert trial["outcome"] == "pass"
    assert trial["tool_calls"] == [{"name": "refund", "arguments": {"order": 7}}]
    assert trial["steps"][0] == {"kind": "system", "text": "Be kind."}
    assert trial["steps"][2:5] == [
        {"kind": "tool", "name": "look", "arguments": {}, "text": "found", "given": True},
        {"kind": "reasoning", "text": "Hmm."},
        {"kind": "commentary", "text": "Let me see."},
    ]


def test_the_responses_api_refuses_fails_and_judges(project):
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}

    def script(request):
        if request.prompt == "refuse":
            return Body({"status": "completed", "output": [refusal]})
        if request.prompt == "fail" and request.nth == 1:
            return Body({"status": "failed", "output": [], "error": {"code": "server_error"}})
        return '{"score": 0.75}' if "Is it kind?" in request.prompt else "ok"

    cases = [
        case("refuse", "refuse", {"refusal": True}),
        case("fail", "fail", {"judge": "Is it kind?"}),
    ]
    with ChatServer(script) as server:
        table = chat(server, more=RESPONSES)
        write_suite(project, cases, target=table, top="repeats = 1", tables=f"[judge]\n{table}")
        result = run(project)

    assert (result.counts("refuse"), result.trial("fail")["score"]) == ((1, 0, 0), 0.75)
    assert result.summary["retries"]["by_class"] == {"server_error": 1}


def cut_chat(message):
    return {"choices": [{"message": message, "finish_reason": "length"}]}


def cut_response(reason):
    thought = {"type": "reasoning", "summary": [], "content": [{"text": "Hmm."}]}
    details = {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return {"output": [thought, said("so")]} | details


TEXT = {"type": "text", "text": "so"}


@pytest.mark.parametrize(
    ("kind", "more", "body", "stop_reason"),
    [
        ("openai", "", cut_chat({"content": "so", "reasoning_content": "Hmm."}), "length"),
        ("openai", "", cut_chat({"content": "so", "reasoning": "Hmm."}), "length"),
        (
            "openai",
            "",
            cut_chat(
                {"content": [{"type": "thinking", "thinking": [TEXT | {"text": "Hmm."}]}, TEXT]}
            ),
            "length",
        ),
        ("openai", RESPONSES, cut_response("max_output_tokens"), "max_output_tokens"),
        ("openai", RESPONSES, cut_response("max_messages"), "incomplete"),
        (
            "anthropic",
            "",
            {
                "content": [{"type": "thinking", "thinking": "Hmm."}, TEXT],
                "stop_reason": "max_tokens",
            },
            "max_tokens",
        ),
    ],
)
def test_each_api_gives_its_stop_reason_and_keeps_reasoning_apart(
    project, kind, more, body, stop_reason
):
    with ChatServer(lambda request: Body(body)) as server:
        cases = [case("a", expect={"must_not_contain": ["secret"]})]
        write_suite(project, cases, target=chat(server, kind, more), top="repeats = 1")
        trial = run(project).trial("a")

    assert (trial["output"], trial["stop_reason"]) == ("so", stop_reason)
    assert {"kind": "reasoning", "text": "Hmm."} in trial["steps"]
    assert trial["outcome"] != "pass"


def test_a_target_can_say_what_it_would_send_without_its_secrets(tmp_path):
    url, headers = "http://me:hunter2@127.0.0.1:9/v1", {"X-Api-Key": "hunter2", "X-Beta": "on"}
    config = ChatConfig(model="m", base_url=url, seed=1, headers=headers, system="Be kind.")

    request = ChatTarget("openai", config, tmp_path, "", 1).request_for(["a", "b"], {})

    assert request.url == "http://127.0.0.1:9/v1/chat/completions"
    assert (request.body["seed"], request.body["messages"][1]["content"]) == (1, "a")
    assert (request.follow_ups, request.headers["x-beta"]) == (["b"], "on")
    assert "hunter2" not in repr(request)


CHAT = {"prompt_tokens": 100, "completion_tokens": 10}
CACHE = {"cached_tokens": 60, "cache_write_tokens": 30}
APART = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        (
            CHAT | {"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 8}},
            (100, 10, 0, 0),
        ),
        (CHAT | {"total_tokens": 150}, (100, 50, 0, 0)),
        (CHAT | {"completion_tokens_details": {"reasoning_tokens": 40}}, (100, 50, 0, 0)),
        (CHAT | {"prompt_tokens_details": CACHE}, (100, 10, 60, 30)),
        (CHAT | APART, (100, 10, 60, 30)),
        (
            {"input_tokens": 100, "output_tokens": 10, "input_tokens_details": CACHE},
            (100, 10, 60, 30),
        ),
        ({"input_tokens": 10, "output_tokens": 10} | APART, (100, 10, 60, 30)),
        ({"prompt_tokens": "3", "completion_tokens": 1.0}, (3, 1, 0, 0)),
        ({"prompt_tokens": -1}, None),
        ([], None),
    ],
)
def test_tokens_are_counted_once_wherever_they_are_reported(usage, tokens):
    assert tokens_in(usage) == tokens


def naming(model):
    return lambda request: Body(answer(request.path, "ok") | {"model": model})


# gpt-4o costs $2.50 a million tokens in, $1.25 where they are cached, and $10 out.
@pytest.mark.parametrize(
    ("model", "more", "cost", "words"),
    [
        ("gpt-4o-2024-08-06", "", 0.00035, "at list price"),
        ("gpt-4o-2024-08-06", "prices = { input = 1, output = 1 }", 0.00011, "Spent $0.0001"),
        (
            "my-own",
            "",
            None,
            "no list price for my-own (report `cost_usd`, or set a chat model's `prices`",
        ),
    ],
)
def test_cost_follows_the_model_that_the_reply_names(project, model, more, cost, words):
    with ChatServer(naming(model)) as server:
        write_suite(project, [case("a")], target=chat(server, more=more), top="repeats = 1")
        summary = run(project).summary

    assert summary["cost_usd"] == pytest.approx(cost)
    printed = project.nofluke("gate").text
    assert words in printed
    assert ("at list price" in printed) == (words == "at list price")


@pytest.mark.parametrize(
    ("model", "provider"), [("gpt-4o", None), ("openai/gpt-4o", None), ("gpt-4o", "a-gateway")]
)
def test_a_list_price_is_found_behind_any_gateway(model, provider):
    usage = priced(Tokens(1000, 100, cached=400), [None, model], provider=provider)

    assert usage.cost_usd == pytest.approx((600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6)


def test_max_cost_works_at_list_price_and_refuses_a_model_with_none(project):
    with ChatServer(naming("gpt-4o")) as server:
        write_suite(project, [case("a")], target=chat(server))
        assert "no list price for m" in problems(project, max_cost=1)
        target = chat(server).replace('"m"', '"gpt-4o"')
        write_suite(project, [case("a")], target=target, top="repeats = 9\nconcurrency = 1")

        assert run(project, max_cost=0.001).summary["trials"] == 3


def test_a_providers_reply_that_a_function_returns_is_priced_too(project):
    reply = answer("/chat/completions", "ok") | {"model": "gpt-4o"}
    write_suite(
        project, [case("a")], f"def answer(text):\n    return {reply!r}\n", top="repeats = 1"
    )

    summary = run(project).summary

    assert (summary["input_tokens"], summary["cost_usd"]) == (100, pytest.approx(0.00035))


def test_chats_parameters_are_translated_for_the_responses_api():
    schema = {"name": "n", "schema": {"type": "object"}}
    given = {
        "tool_choice": {"type": "function", "function": {"name": "refund"}},
        "response_format": {"type": "json_schema", "json_schema": schema},
        "verbosity": "low",
        "reasoning_effort": "low",
        "reasoning": {"summary": "auto"},
    }

    assert openai.RESPONSES.parameters(given) == {
        "tool_choice": {"type": "function", "name": "refund"},
        "text": {"format": {"type": "json_schema", **schema}, "verbosity": "low"},
        "reasoning": {"effort": "low", "summary": "auto"},
    }


def test_a_parameter_that_only_chat_has_is_left_to_a_server_of_ones_own():
    given = {"model": "m", "api": "responses", "params": {"frequency_penalty": 1}}

    ChatConfig(**given, base_url="http://127.0.0.1:9/v1").check_for(openai.PROVIDER)
    with pytest.raises(ValueError, match='"frequency_penalty" cannot be set'):
        ChatConfig(**given).check_for(openai.PROVIDER)
