"""The wire beside retries, pytest, recorders, mocks and tracing: each request counts once."""

import json
import sys

import pytest
from support.chat_server import STALL, Status
from support.model_server import tool_round
from support.plain_agent import ASK, figures
from support.suites import case, run, trials_in, write_suite

ONCE = "repeats = 1"
OPENAI = "from support.sdk_agents import openai_chat as answer"


def decisions(trial):
    return [(each["fault"], each["decision"]) for each in trial["attempts"] if each.get("fault")]


@pytest.mark.parametrize("agent", ["openai_chat", "openai_aiohttp"])
def test_an_sdks_retry_counts_once(project, server, agent):
    server.script = lambda asked: Status(429) if asked.nth == 1 else tool_round(asked)
    write_suite(project, [case("a")], OPENAI.replace("openai_chat", agent), top=ONCE)

    (trial,) = run(project).trials

    assert decisions(trial) == [("rate_limit", "retried_by_sdk")]
    assert figures(trial) == server.total
    assert len(trial["tool_calls"]) == 1


def test_retries_of_identical_requests_each_count_once(project, server):
    agent = """
async def answer(text):
    await asyncio.gather(ask_async(text), ask_async(text), return_exceptions=True)
    return await asyncio.gather(ask_async(text), ask_async(text))
"""
    server.script = lambda asked: Status(503) if asked.nth <= 2 else "ok"
    write_suite(project, [case("a")], ASK + agent, top=ONCE)

    (trial,) = run(project).trials

    assert decisions(trial) == [("server_error", "retried_by_sdk")] * 2
    assert figures(trial) == server.total


@pytest.mark.parametrize("function", ["ask", "ask_async"])
def test_a_stall_is_retried_unless_the_case_has_side_effects(project, server, function):
    server.script = lambda asked: STALL if asked.nth == 1 else "ok"
    cases = [case("reads", "reads"), case("writes", "writes", side_effects=True)]
    write_suite(project, cases, f"{ASK}\nanswer = {function}", top=f"{ONCE}\ntimeout = 1")

    ran = run(project)

    reads, writes = ran.trial("reads"), ran.trial("writes")
    assert (reads["outcome"], decisions(reads)) == ("pass", [("timeout", "retried")])
    assert figures(reads) == server.billed["reads"]
    assert (writes["outcome"], decisions(writes)) == ("error", [("timeout", "unsafe_to_repeat")])
    assert server.asked == {"reads": 2, "writes": 1}


def test_the_setting_switches_it_off(project, server):
    write_suite(project, [case("a")], OPENAI, top=f"{ONCE}\nwire = false")

    ran = run(project)

    assert (ran.code, set(figures(ran.summary).values())) == (0, {None})
    assert "tool_calls" not in ran.trials[0]


REPORTING = """
import nofluke

def answer(text):
    if text == "stated":
        return nofluke.Reply(ask(text), input_tokens=5, output_tokens=2)
    return client.post(URL, json=body(text)).json()
"""


def test_what_the_target_reports_comes_first_and_is_not_added(project, server):
    cases = [case(name, name) for name in ("stated", "returned")]
    write_suite(project, cases, ASK + REPORTING, top=ONCE)

    ran = run(project)

    assert figures(ran.trial("stated")) == {"requests": 1, "input_tokens": 5, "output_tokens": 2}
    assert figures(ran.trial("returned")) == server.billed["returned"]


def test_spans_of_the_same_requests_add_nothing(project, server):
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider

    write_suite(project, [case(q, q) for q in ("whole", "stream")], OPENAI, top=ONCE)
    OpenAIInstrumentor().instrument(tracer_provider=TracerProvider())
    try:
        ran = run(project)
    finally:
        OpenAIInstrumentor().uninstrument()

    assert {trial["case"]: figures(trial) for trial in ran.trials} == server.billed
    assert [len(trial["tool_calls"]) for trial in ran.trials] == [1, 1]


TESTS = """
import threading, pytest, requests, respx, vcr

@pytest.mark.parametrize("text", ["a", "b"])
def test_plain(text):
    (thread := threading.Thread(target=ask, args=[text])).start()
    thread.join()
    assert "ok" in asyncio.run(ask_async(text))

def test_respx():
    choice = {"message": {"content": "ok"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 7, "completion_tokens": 3}
    with respx.mock:
        respx.post(URL).respond(json={"choices": [choice], "usage": usage})
        assert ask("mocked") == "ok"

@pytest.mark.parametrize("post", [client.post, requests.post], ids=["httpx", "requests"])
def test_vcr(post, tmp_path, request):
    for _ in ("recorded", "played"):
        with vcr.use_cassette(str(tmp_path / "cassette.yaml")):
            assert "ok" in post(URL, json=body(request.node.name)).text
"""


def test_pytest_with_xdist_respx_and_vcrpy(project, server):
    project.write("test_agent.py", ASK + TESTS)
    command = (sys.executable, "-m", "pytest", "-p", "nofluke", "-p", "xdist", "-n", "2")
    options = ("--nofluke", "--nofluke-repeats=1", "--nofluke-out=out")

    done = project.run(*command, *options, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})

    assert done.code == 0, done.text
    seen = {t["case"].partition("::")[2]: figures(t) for t in trials_in(project.path / "out")}
    bills, recorded = server.billed, ("test_vcr[httpx]", "test_vcr[requests]")
    assert seen == {
        **{f"test_plain[{text}]": bills[text] for text in "ab"},
        "test_respx": {"requests": 1, "input_tokens": 7, "output_tokens": 3},
        **{name: bills[name] + bills[name] for name in recorded},
    }
    assert [server.asked[name] for name in recorded] == [1, 1]
    assert json.loads((project.path / "out/summary.json").read_text())["requests"] == 9
