"""What a provider's refusals, stalls and odd replies make of a run."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from support.chat_server import STALL, Body, ChatServer, Status
from support.suites import case, chat, problems, run, write_suite

from nofluke.retry.faults import ResponseError, classify

WITH_SDK = """
import openai

client = openai.OpenAI(base_url="{url}/v1", api_key="k", max_retries=0)

def answer(text):
    reply = client.chat.completions.create(model="m", messages=[dict(role="user", content=text)])
    return reply.choices[0].message.content
"""
WITH_ASYNC_SDK = (
    WITH_SDK.replace("def ", "async def ")
    .replace(".OpenAI", ".AsyncOpenAI")
    .replace("reply = ", "reply = await ")
)


def ran(project, script, cases=None, more="", top="", agent=None, **parts):
    with ChatServer(script) as server:
        target = (
            {"agent": agent.format(url=server.url)}
            if agent
            else {"target": chat(server, more=more)}
        )
        write_suite(project, cases or [case("a")], top=f"repeats = 1\n{top}", **target, **parts)
        return run(project), server


def error(status, message="no", **fields):
    return Status(status, {"error": {"message": message, **fields}}, {})


FILTERS = {
    "azure": error(400, code="content_filter"),
    "azure-inner": error(400, innererror={"code": "ResponsibleAIPolicyViolation"}),
    "openrouter": error(403, code=403, metadata={"reasons": ["x"], "flagged_input": "x"}),
    "anthropic": error(400, "Output blocked by content filtering policy"),
}


@pytest.mark.parametrize("agent", [None, WITH_SDK])
def test_a_content_filter_refuses_one_input_and_the_run_goes_on(project, agent):
    cases = [case(name, name, {"refusal": True}) for name in FILTERS]
    cases += [case("wanted an answer", "azure"), case("plain")]

    result, _ = ran(project, lambda request: FILTERS.get(request.prompt, "ok"), cases, agent=agent)

    assert [result.counts(c["id"]) for c in cases] == [(1, 0, 0)] * 4 + [(0, 1, 0), (1, 0, 0)]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Status(400, [{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}]), "key was refused"),
        (Status(400, {"error": "Incorrect API key provided: x***"}), "key was refused"),
        (error(404, code="DeploymentNotFound"), "does not know the model"),
        (error(400, code="model_decommissioned"), "does not know the model"),
        (Status(404, "<html>nothing here</html>"), "does not know the model"),
        (Status(301, "", {"location": "/elsewhere"}), "could not use its address"),
        (error(429, details=[{"violations": [{"quotaId": "RequestsPerDay"}]}]), "quota is spent"),
    ],
)
def test_what_would_refuse_every_trial_stops_the_run(project, reply, cause):
    cases = [case(f"c{n}") for n in range(20)]

    result, server = ran(project, lambda request: reply, cases, top="concurrency = 1")

    assert (result.code, len(server.requests)) == (3, 1)
    assert any(cause in reason["message"] for reason in result.summary["reasons"])


@pytest.mark.parametrize(
    ("body", "wait"),
    [
        ([{"error": {"details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "6.5s"}]}}], 6.5),
        ({"error": {"message": "Please try again in 250ms."}}, 0.25),
        ({"error": {"message": "Please retry after 6 seconds. Or pay."}}, 6),
        ({"error": {"metadata": {"raw": json.dumps({"error": {"retry_after": 3}})}}}, 3),
        ({"error": {"message": "Try again later."}}, None),
    ],
)
def test_a_wait_in_the_body_is_obeyed_unless_a_header_gives_one(body, wait):
    assert classify(ResponseError("", 429, body, {})).retry_after == wait
    assert classify(ResponseError("", 429, body, {"Retry-After": "9"})).retry_after == 9


BROKEN = {
    "status": b"garbage\r\n\r\n",
    "chunk": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\nabc",
    "length": b"HTTP/1.1 200 OK\r\nContent-Length: many\r\n\r\n{}",
    "short": b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{}",
    "gzip": b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}",
    "shape": Body({"choices": [{"message": {"content": "", "refusal": {"odd": 1}}}]}),
}


def test_broken_http_is_retried_as_a_transport_fault(project):
    def script(request):
        return BROKEN[request.prompt] if request.nth == 1 else "ok"

    result, _ = ran(project, script, [case(name, name) for name in BROKEN])

    assert [result.counts(name) for name in BROKEN] == [(1, 0, 0)] * len(BROKEN)
    assert result.summary["retries"]["by_class"] == {"connection": 5, "server_error": 1}


@pytest.mark.parametrize("top", ["timeout = 0.2", "request_timeout = 0.2"])
def test_a_stall_is_a_transport_fault_whichever_timeout_ends_first(project, top):
    result, _ = ran(project, lambda request: STALL, top=top, retry="count = 1")

    assert result.counts("a") == (0, 0, 1)
    assert result.summary["retries"]["by_class"] == {"timeout": 1}


@pytest.mark.parametrize("agent", [WITH_SDK, WITH_ASYNC_SDK])
def test_an_sdk_that_waits_past_the_timeout_for_one_reply_has_not_answered_wrongly(project, agent):
    # The first case pays for the SDK's lazy imports.
    cases = [case("warm", "warm", timeout=60), case("a", timeout=2)]

    def script(request):
        return "ok" if request.prompt == "warm" else STALL

    result, _ = ran(project, script, cases, top="concurrency = 1", agent=agent)

    assert result.counts("a") == (0, 0, 1)
    assert result.trial("a")["attempts"][-1]["fault"] == "timeout"


def test_an_agent_that_loops_until_the_timeout_has_failed(project):
    looping = WITH_SDK + "\ndef loop(text):\n    answer(text)\n    __import__('time').sleep(3)\n"
    with ChatServer(lambda request: "ok") as server:
        target = 'python = "agent:loop"'
        write_suite(
            project,
            [case("a")],
            looping.format(url=server.url),
            target=target,
            top="repeats = 1\ntimeout = 1",
        )
        assert run(project).counts("a") == (0, 1, 0)


NO_KEY = "import openai\n\ndef answer(text=None):\n    openai.OpenAI()\n"


@pytest.mark.parametrize("way_in", ["python", "command", "pytest"])
def test_an_empty_key_stops_the_run_as_untrusted(project, monkeypatch, way_in):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    command = 'command = ["python", "-c", "import agent; agent.answer()"]'
    target = command if way_in == "command" else 'python = "agent:answer"'
    write_suite(project, [case("a")], NO_KEY, target=target, top="concurrency = 1")
    if way_in == "pytest":
        test = "import pytest, agent\n\n@pytest.mark.nofluke\ndef test_a():\n    agent.answer()\n"
        project.write("test_a.py", test)
        subprocess.run(
            [sys.executable, "-m", "pytest", "--nofluke"], cwd=project.path, capture_output=True
        )
        [stored] = project.path.glob(".nofluke/runs/*/summary.json")
        summary = json.loads(stored.read_text())
    else:
        summary = run(project).summary

    assert (summary["verdict"], summary["trials"]) == ("untrusted", 1)
    assert any("key is missing or empty" in reason["message"] for reason in summary["reasons"])


@pytest.mark.parametrize("built_by", ["agent", "checks"])
def test_a_missing_key_is_untrusted_also_while_the_code_loads(project, monkeypatch, built_by):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    cases = [case("a", expect={"python": "checks:answer"})]
    write_suite(project, cases, top="concurrency = 1")
    project.write("checks.py", "def answer(output):\n    return True\n")
    project.write(f"{built_by}.py", f"{NO_KEY}\nanswer()\n")

    summary = run(project).summary

    assert (summary["verdict"], summary["trials"]) == ("untrusted", 1)
    assert any("key is missing or empty" in reason["message"] for reason in summary["reasons"])


@pytest.fixture
def proxy(monkeypatch):
    """Refuses every tunnel, and keeps what it was sent."""
    seen = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    seen.append(client.recv(65536).decode())
                    client.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://me:pw@127.0.0.1:{listener.getsockname()[1]}")
        yield seen


def test_no_key_or_token_reaches_a_proxy(project, proxy, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GH_TOKEN"):
        monkeypatch.setenv(name, "planted-secret")
    for kind in ("openai", "anthropic"):
        own = 'max_tokens = 9, headers = { x-own = "planted-header" }'
        target = f'{kind} = {{ base_url = "https://127.0.0.1:9", model = "m", {own} }}'
        write_suite(project, [case("a")], target=target, top="repeats = 1")
        assert run(project).trial("a")["attempts"][0]["fault"] == "client_setup"
    triage = project.nofluke("triage", "o/r", env={"GITHUB_API_URL": "https://127.0.0.1:9"})

    assert len(proxy) >= 3
    assert all(sent.startswith("CONNECT 127.0.0.1:9") and "planted" not in sent for sent in proxy)
    assert "me:pw" not in triage.text


def test_an_api_that_the_provider_lacks_is_refused(project):
    write_suite(project, [case("a")], target='openai = { model = "m", api = "response" }')

    assert 'Did you mean "responses"?' in problems(project)
