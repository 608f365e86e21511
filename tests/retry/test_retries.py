import json

import pytest
from support.chat_server import RESET, STALL, Body, ChatServer, Status
from support.suites import case, chat, run, write_suite

MEASURE = "[gate]\nmin_pass_rate = 0"
QUOTA = {"error": {"message": "no credit", "type": "insufficient_quota"}}
SPEND_LIMIT = {
    "type": "error",
    "error": {
        "type": "rate_limit_error",
        "details": {"error_code": "enforced_spend_limit_reached"},
    },
}


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_retries_by_class_equal_what_the_server_sent(project, kind):
    faults = {"limited": Status(429), "down": Status(503), "reset": RESET, "slow": STALL}

    def script(request):
        if request.prompt == "wrong":
            return "no" if request.nth <= 3 else "ok"
        return faults[request.prompt] if request.nth in (1, 3) else "ok"

    with ChatServer(script) as server:
        cases = [case(name, name) for name in (*faults, "wrong")]
        top = "request_timeout = 2"
        write_suite(project, cases, target=chat(server, kind), top=top, tables=MEASURE)
        summary = project.nofluke("run", "--json").json

    assert summary["retries"]["by_class"] == server.faults
    assert server.faults == {"rate_limit": 2, "server_error": 2, "connection": 2, "timeout": 2}
    assert (summary["retries"]["total"], summary["verdict"]) == (8, "pass")
    assert server.asked["wrong"] == summary["cases"]["wrong"]["failures"] == 3


SDK_AGENTS = {
    "openai": """
        import openai
        client = openai.{prefix}OpenAI(base_url="{url}/v1", api_key="k", timeout=3)
        {define} answer(text):
            messages = [{{"role": "user", "content": text}}]
            reply = {wait} client.chat.completions.create(model="m", messages=messages)
            return reply.choices[0].message.content
    """,
    "anthropic": """
        import anthropic
        client = anthropic.{prefix}Anthropic(base_url="{url}", api_key="k", timeout=3)
        {define} answer(text):
            messages = [{{"role": "user", "content": text}}]
            reply = {wait} client.messages.create(model="m", max_tokens=9, messages=messages)
            return reply.content[0].text
    """,
}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("sdk", SDK_AGENTS)
def test_retries_inside_the_real_sdks_are_counted(project, sdk, is_async):
    def script(request):
        faults = {"limited": [Status(429)] * 2, "reset": [RESET], "down": [Status(503)] * 9}
        return [*faults[request.prompt], "ok"][request.nth - 1]

    words = {"prefix": "Async", "define": "async def", "wait": "await"}
    words = words if is_async else {"prefix": "", "define": "def", "wait": ""}
    with ChatServer(script) as server:
        agent = SDK_AGENTS[sdk].format(url=server.url, **words)
        cases = [case(name, name) for name in ("limited", "reset", "down")]
        write_suite(project, cases, agent, retry="budget = 20")
        ran = run(project, repeats=1)

    assert server.asked["down"] == len(ran.trial("down")["attempts"]) == 9
    assert ran.summary["retries"]["total"] == len(server.requests) - 3
    assert ran.summary["retries"]["by_class"] == {
        "rate_limit": 2,
        "connection": 1,
        "server_error": 8,
    }
    assert ran.counts("down") == (0, 0, 1)


def test_sdk_retries_past_the_budget_make_an_all_passing_run_untrusted(project):
    with ChatServer(lambda request: Status(503) if request.nth < 3 else "ok") as server:
        agent = SDK_AGENTS["openai"].format(url=server.url, prefix="", define="def", wait="")
        write_suite(project, [case("a")], agent, retry="budget = 1")
        ran = run(project, repeats=1)

    assert (ran.counts("a"), ran.rules, ran.code) == ((1, 0, 0), ["retry_budget"], 3)


def test_a_spent_budget_stops_all_retrying(project):
    with ChatServer(lambda request: Status(503) if request.nth == 1 else "ok") as server:
        cases = [case(f"c{n}", f"q{n}") for n in range(6)]
        write_suite(project, cases, target=chat(server), retry="budget = 3")
        ran = run(project, repeats=1)

    assert (ran.code, ran.summary["retries"]["total"], len(server.requests)) == (3, 3, 9)
    assert "retry_budget" in ran.rules


@pytest.mark.parametrize(
    ("reply", "retry", "requests", "outcome", "decision"),
    [
        (Status(503), "count = 0", 1, "error", "limit_reached"),
        (Status(529), "", 3, "error", "limit_reached"),
        (Status(503), 'only = ["rate_limit"]', 1, "error", "excluded"),
        (Status(503, headers={"x-should-retry": "false"}), "", 1, "error", "excluded"),
        (Status(429, headers={"retry-after": "86400"}), "", 1, "error", "wait_too_long"),
        (Status(429, QUOTA), "", 1, "error", "stopped_run"),
        (Status(429, SPEND_LIMIT), "", 1, "error", "stopped_run"),
        (Status(401), "", 1, "error", "stopped_run"),
        (Status(400), "", 1, "fail", None),
        (Body({"error": {"code": 502}}), "", 3, "error", "limit_reached"),
        (Body({"choices": []}), "", 3, "error", "limit_reached"),
        (Body("<html>Bad gateway</html>"), "", 3, "error", "limit_reached"),
        ("Error 429: RateLimitError, connection reset", "", 1, "fail", None),
    ],
)
def test_what_is_retried(project, reply, retry, requests, outcome, decision):
    with ChatServer(lambda request: reply) as server:
        write_suite(project, [case("a")], target=chat(server), retry=retry)
        trial = run(project, repeats=1).trial("a")

    assert (len(server.requests), len(trial["attempts"])) == (requests, requests)
    assert (trial["outcome"], trial["attempts"][-1]["decision"]) == (outcome, decision)


def test_a_spent_quota_stops_the_run_at_once(project):
    with ChatServer(lambda request: Status(429, QUOTA)) as server:
        cases = [case(f"c{n}") for n in range(20)]
        write_suite(project, cases, target=chat(server), top="concurrency = 1")
        ran = run(project)

    assert (ran.code, len(server.requests)) == (3, 1)
    assert "quota is spent" in ran.summary["reasons"][0]["message"]


def test_half_a_streamed_answer_is_retried_and_never_graded(project):
    def event(kind, **data):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"

    def script(request):
        text = "wro" if request.nth == 1 else "ok"
        stream = event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
        if request.nth == 1:
            stream += event("error", error={"type": "overloaded_error", "message": "Overloaded"})
        return Status(200, stream, {"content-type": "text/event-stream"})

    with ChatServer(script) as server:
        agent = f"""
            import anthropic
            client = anthropic.Anthropic(base_url="{server.url}", api_key="k")
            def answer(text):
                messages = [{{"role": "user", "content": text}}]
                asked = dict(model="m", max_tokens=9, messages=messages, stream=True)
                for event in client.messages.create(**asked):
                    yield event.delta.text
        """
        write_suite(project, [case("a")], agent)
        ran = run(project, repeats=1)

    assert ran.trial("a")["output"] == "ok"
    assert ran.summary["retries"]["by_class"] == {"server_error": 1}


FAILS_ONCE = """
    from pathlib import Path
    def answer(text, context):
        log = Path(f"{context.case_id}.{context.repeat}.log")
        is_first = not log.exists()
        with log.open("a") as file:
            print(context.idempotency_key, file=file)
        if text == "write":
            context.mark_written()
        if is_first:
            raise ConnectionResetError()
        return "ok"
"""


def test_a_trial_that_may_have_written_is_retried_only_if_idempotent(project):
    cases = [
        case("effects", side_effects=True),
        case("wrote", "write"),
        case("safe", "write", side_effects="idempotent"),
    ]
    write_suite(project, cases, FAILS_ONCE)

    ran = run(project, repeats=2)

    assert [ran.counts(row["id"]) for row in cases] == [(0, 0, 2), (0, 0, 2), (2, 0, 0)]
    first, second = ((project.path / f"safe.{n}.log").read_text().split() for n in (1, 2))
    assert first[0] == first[1] != second[0] == second[1]


STEPS = """
    calls = []
    def step(name):
        calls.append(name)
        if name == "down" or (name == "second" and calls.count(name) == 1):
            raise TimeoutError()
    async def async_step(name):
        step(name)
    def sync(last, context):
        context.mark_written()
        for name in ("first", "second", last):
            context.retry(step, name)
        return "ok " + " ".join(calls)
    async def coroutine(last, context):
        for name in ("first", "second", last):
            await context.retry(async_step, name)
        return "ok " + " ".join(calls)
    async def hidden(last, context):
        for name in ("first", "second", last):
            await context.retry(lambda: async_step(name))
        return "ok " + " ".join(calls)
"""


@pytest.mark.parametrize("function", ["sync", "coroutine", "hidden"])
def test_an_agent_retries_one_request_on_the_runs_budget(project, function):
    write_suite(project, [case("a", "third")], STEPS, target=f'python = "agent:{function}"')
    ran = run(project, repeats=1)
    assert ran.trial("a")["output"] == "ok first second second third"
    assert [attempt["fault"] for attempt in ran.trial("a")["attempts"]] == [
        None,
        "timeout",
        None,
        None,
    ]
    assert ran.summary["retries"]["by_class"] == {"timeout": 1}

    project.write("cases.jsonl", [case("a", "down")])
    ran = run(project, repeats=1)
    assert (ran.counts("a"), ran.summary["retries"]["total"]) == ((0, 0, 1), 3)


def test_further_exceptions_can_be_named_but_never_an_assertion(project):
    agent = """
        class Busy(Exception): pass
        class VeryBusy(Busy): pass
        def answer(text):
            assert text != "assert", "Busy"
            raise VeryBusy("later") if text == "busy" else ValueError("429 rate limit")
    """
    cases = [case(name, name) for name in ("busy", "assert", "value")]
    write_suite(project, cases, agent, retry='also = ["^Busy", "AssertionError"]')

    ran = run(project, repeats=1)

    assert [ran.counts(row["id"]) for row in cases] == [(0, 0, 1), (0, 1, 0), (0, 1, 0)]
    assert ran.summary["retries"]["by_class"] == {"other": 2}
