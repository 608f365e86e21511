import socket

import pytest
from support.chat_server import ChatServer
from support.suites import case, chat, problems, run, trials_in, write_suite

PURE = "deterministic = true"


def test_a_temperature_above_zero_is_refused(project):
    write_suite(
        project, [case("a")], target='openai = { model = "m", temperature = 0.2 }', top=PURE
    )

    assert "nofluke.toml:5: temperature is 0.2" in problems(project)


def test_the_clock_is_frozen_and_key_order_does_not_count(project):
    agent = """
        import datetime, random, time
        LOADED = datetime.datetime.now(datetime.UTC)
        def answer(text):
            fields = [("loaded", str(LOADED)), ("now", time.time()), ("said", text), ("n", 1)]
            return dict(random.sample(fields, 4))
    """
    expect = {"json_fields": {"loaded": "2020-05-01 00:00:00+00:00", "now": 1588291200}}
    write_suite(
        project,
        [case("a", expect=expect)],
        agent,
        top=PURE,
        tables="[pure]\nnow = 2020-05-01T00:00:00Z",
    )

    done = project.nofluke("run", "--repeats", 8, "--json")

    assert (done.code, done.json["started_at"][:10] == "2020-05-01") == (0, False)


VARYING = {
    "key order inside a string": '{"ok": json.dumps(dict.fromkeys("ab" if repeat == 2 else "ba"))}',
    "a timestamp": 'f"ok at 2026-03-01T10:00:0{repeat}Z"',
    "a random id": 'f"ok, ticket {uuid.uuid5(uuid.NAMESPACE_DNS, str(repeat))}"',
    "sampling, shared state or a live host": '"ok " + ["sure", "fine", "right"][repeat - 1]',
}


@pytest.mark.parametrize("cause", VARYING)
def test_a_case_that_still_varies_is_impure_with_a_diff_and_its_cause(project, cause):
    agent = f"""
        import json, uuid
        def answer(text, context):
            repeat = context.repeat
            return {VARYING[cause]}
    """
    write_suite(project, [case("a")], agent, top=PURE)

    done = project.nofluke("run", "--out", "out")

    assert (
        done.code,
        f"impure: 1 case varied between repeats. Likely cause: {cause}." in done.text,
    ) == (3, True)
    assert [line.split()[0] for line in done.out.split("varied      a\n")[1].splitlines()[:2]] == [
        "-",
        "+",
    ]
    stored = (project.path / "out/summary.json").read_text()
    assert not any(trial["output"] in stored for trial in trials_in(project.path / "out"))


@pytest.mark.parametrize(
    "agent",
    [
        """
        import socket
        def answer(port):
            try:
                socket.socket().connect(("127.0.0.1", port))
            except Exception:
                pass
            return "ok"
        """,
        """
        import asyncio
        async def answer(port):
            _, writer = await asyncio.open_connection("localhost", port)
            writer.close()
            return "ok"
        """,
    ],
)
def test_only_allowed_hosts_can_be_reached_even_if_the_agent_swallows_the_error(project, agent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        write_suite(project, [case("a", port)], agent, top=PURE)
        blocked = project.nofluke("run", "--json")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        allow = f'[pure]\nallow_hosts = ["localhost:{port}"]'
        write_suite(project, [case("a", port)], agent, top=PURE, tables=allow)
        allowed = run(project)

    assert (blocked.code, allowed.code) == (3, 0)
    assert "live host: " in blocked.json["reasons"][blocked.rules.index("impure")]["message"]


def test_a_tool_is_recorded_once_and_a_missing_recording_is_never_a_live_call(project):
    with ChatServer(lambda request: f"ok {request.nth}") as server:
        agent = f"""
            import json, urllib.request, nofluke
            @nofluke.recorded
            def search(query):
                body = json.dumps({{"messages": [{{"content": query}}]}}).encode()
                return json.load(urllib.request.urlopen("{server.url}", body))
            def answer(text):
                try:
                    return search(text)["choices"][0]["message"]["content"]
                except Exception:
                    return "ok, from memory"
        """
        write_suite(project, [case("a", "one")], agent, top=f"{PURE}\nconcurrency = 1")
        assert project.nofluke("run", "--record").code == 0
        project.write("cases.jsonl", [case("a", "one"), case("b", "two")])
        replayed = run(project)

    assert (len(server.requests), replayed.code) == (1, 3)
    assert (replayed.counts("a"), replayed.counts("b")) == ((3, 0, 0), (0, 0, 3))
    assert "run with --record" in replayed.trial("b")["message"]


def test_a_judge_stays_reachable_in_a_deterministic_suite(project):
    with ChatServer(lambda request: '{"score": 1}') as server:
        cases = [case("a", expect={"judge": "is polite"})]
        write_suite(project, cases, top=PURE, tables=f"[judge]\n{chat(server)}")

        assert run(project).code == 0
