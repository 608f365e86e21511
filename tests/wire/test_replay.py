"""One trial, recorded and replayed through real clients. A false "same" is the worst fault."""

import asyncio
import json
import os
import tempfile
import threading
import time
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp
import httpx
import pytest
import time_machine
import urllib3
from msgspec.structs import replace
from support.chat_server import Status
from support.plays import POLICY, again, take

from nofluke.formats import limits
from nofluke.model.recording import Play
from nofluke.model.trial import LivePart
from nofluke.retry.ledger import MemoryLedger
from nofluke.retry.throttle import Throttle

CLIENT = httpx.Client(verify=False)
KEY = "sk-" + "a1B2" * 8


def url(path="/v1/chat/completions"):
    return os.environ["MODEL_SERVER_URL"] + path


def body(text, **more):
    return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}], **more}


def ask(text, more=(), at=None, **options):
    reply = CLIENT.post(at or url(), json=body(text, **dict(more)), **options)
    return reply.raise_for_status().json()["choices"][0]["message"]["content"]


def asking(*texts, **options):
    return lambda _: " ".join(ask(text, **options) for text in texts)


def schema(*names):
    return {"response_format": {"properties": {name: {"type": "string"} for name in names}}}


def test_each_change_to_a_request_differs_and_sends_nothing(server):
    def agent(text="Use prompt 3f2a9c1b7d4e.", more=None, headers=None, at=None, timeout=5):
        more = {"temperature": 0, **schema("why", "answer"), **(more or {})}
        headers = {"authorization": "Bearer one"} if headers is None else headers
        return asking(text, more=more, headers=headers, at=at, timeout=timeout)

    on_base = take(agent(), again(take(agent())))
    keyed = {"authorization": "Bearer two"}
    changes = [
        ("the model", agent(more={"model": "gpt-4o"})),
        ("a parameter", agent(more={"temperature": 1})),
        ("a parameter", agent(more={"temperature": "0"})),
        ("a parameter", agent(more={"top_p": None})),
        ("a parameter", agent(more=schema("answer", "why"))),
        ("the tools", agent(more={"tools": []})),
        ("the messages", agent("Use prompt 9b7e0d5a6c21.")),
        ("a header", agent(headers=keyed | {"anthropic-beta": "x"})),
        ("a header", agent(headers=keyed | {"x-stainless-timeout": "1"})),
        ("a header", agent(headers={})),
        ("the timeout", agent(timeout=1)),
        ("the address", agent(at=url().replace("127.0.0.1", "localhost"))),
        ("the address", agent(at=url("/v2/chat/completions"))),
        ("the address's query", agent(at=url() + "?api-version=2")),
        ("an added request", lambda text: agent()(text) + agent()(text)),
        ("a request that was not sent", lambda _: "ok"),
    ]

    for what, changed in changes:
        trial = take(changed, again(on_base))
        assert (trial.outcome, trial.difference.what, trial.playback.recording) == (
            "error",
            what,
            None,
        )
    noisy = agent(headers=keyed | {"user-agent": "new", "x-stainless-retry-count": "1"})
    assert (take(noisy, again(on_base)).difference, len(server.requests)) == (None, 1)


def test_a_hook_of_the_client_cannot_hide_a_change(server):
    def agent(_, beta):
        hooks = {"request": [lambda request: request.headers.update({"x-beta": beta})]}
        return httpx.Client(event_hooks=hooks, verify=False).post(url(), json=body("a")).text

    trial = take(lambda text: agent(text, "2"), again(take(lambda text: agent(text, "1"))))

    assert trial.difference.words == ("1", "2")


def test_a_trial_goes_live_at_its_first_difference_and_pays_from_there(server):
    live = take(asking("a", "b", "c"))

    trial = take(asking("a", "B", "c"), again(live, "all"))

    assert [each.question for each in server.requests] == ["a", "b", "c", "B", "c"]
    assert (trial.output, trial.requests, trial.replayed) == ("ok: a ok: B ok: c", 3, True)
    assert (trial.difference.request, trial.difference.words) == (2, ("b", "B"))
    assert "  b" in trial.difference.before and "  B" in trial.difference.now
    paid = trial.input_tokens - server.billed["a"]["input_tokens"]
    assert (trial.live.target.requests, trial.live.target.input_tokens) == (2, paid)
    assert take(asking("a", "B", "c"), again(trial)).difference is None
    wholly_live = take(asking("z"), again(live, "all"))
    assert (wholly_live.replayed, wholly_live.live, wholly_live.difference.request) == (
        False,
        None,
        1,
    )


def test_a_target_that_catches_everything_is_stopped_and_not_retried(server):
    def stubborn(_):
        for _ in range(20):
            with suppress(BaseException):
                return ask("b")
            time.sleep(0.1)
        return "ok"

    def as_a_fault(_):
        try:
            return ask("b")
        except BaseException:
            raise ConnectionResetError from None

    def in_a_thread(_):
        with ThreadPoolExecutor() as pool:
            return str(pool.submit(ask, "b").exception())

    live = take(asking("a"))
    for agent in (stubborn, as_a_fault, in_a_thread):
        trial = take(agent, again(live))
        assert (trial.outcome, trial.difference.words, trial.requests) == ("error", ("a", "b"), 0)
        assert not any(each.decision for each in trial.attempts) and trial.output != "ok"
    assert len(server.requests) == 1


def test_real_prompts_replay_days_later_and_in_another_checkout(server, monkeypatch, tmp_path):
    def agent(_, context):
        now, made_up = datetime.now(UTC), str(uuid.uuid4())
        with tempfile.TemporaryDirectory() as folder:
            facts = f"{now:%A, %d %B %Y}|{now.isoformat()}|{time.time()}"
            places = f"{made_up}|{folder}/a.txt|{context.workdir}|{Path.cwd()}/src"
            with CLIENT.stream("POST", url(), json=body(f"{facts}|{places}", stream=True)) as reply:
                events = [json.loads(line[5:]) for line in reply.iter_lines() if "{" in line]
        said = "".join(c["delta"].get("content", "") for e in events for c in e["choices"])
        ask(said)
        return str(said.endswith(places))

    trials = [None]
    for name, days in (("first", 0), ("base", 40), ("change", 40)):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        with time_machine.travel(
            datetime(2027, 1, 29, 9, 0, 0, 7, UTC) + timedelta(days, len(trials) * 5)
        ):
            trials.append(take(agent, trials[-1] and again(trials[-1])))
        assert (trials[-1].output, trials[-1].difference) == ("True", None)

    assert len(server.requests) == 2
    assert len({*trials[2].playback.made_up, *trials[3].playback.made_up}) == 6


def test_the_suggested_pattern_mends_a_prompt_that_does_not_repeat(server):
    live = take(asking('{"response_time": 0.52, "node": "eu-a", "hits": 3}'))
    later = asking('{"response_time": 1.7, "node": "us-east", "hits": 3}')

    ignore = (take(later, again(live)).difference.ignore,)

    assert take(later, again(live, ignore=ignore)).difference is None
    edited = asking('{"response_time": 1.7, "node": "us-east", "hits": 4}')
    assert take(edited, again(live, ignore=ignore)).difference.words[0].startswith("3")


def test_parallel_replies_come_in_their_recorded_order_and_take_their_recorded_time(server):
    def script(asked):
        time.sleep({"a": 0.45, "b": 0.15, "c": 0.3}[asked.question])
        return asked.question

    def in_threads(order):
        with ThreadPoolExecutor() as pool:
            return "".join(
                each.result() for each in as_completed([pool.submit(ask, q) for q in order])
            )

    server.script = script
    live = take(in_threads, input="abc")

    parallel = take(in_threads, again(live), input="cab")
    one_by_one = take(asking("a", "b", "c"), again(parallel))

    assert (parallel.output, parallel.difference) == (live.output, None)
    assert 0.45 <= parallel.seconds < 0.9 <= one_by_one.seconds
    assert one_by_one.difference is None


def test_a_shorter_deadline_is_not_hidden_by_a_quick_replay(server):
    server.script = lambda _: time.sleep(0.3) or "ok"
    live = take(asking("a"))

    shorter = take(asking("a"), again(live), timeout=0.2)
    slower = take(lambda _: time.sleep(0.3) or ask("a"), again(live), timeout=live.seconds + 0.2)

    assert "timeout" in shorter.difference.what and "timeout" in slower.difference.what
    assert (shorter.outcome, slower.outcome, len(server.requests)) == ("error", "error", 1)


def read_with_httpx(lines):
    with CLIENT.stream("POST", url(), json=body("a", stream=True)) as reply:
        return str(len(list(zip(range(lines), reply.iter_lines(), strict=False))))


def read_with_urllib3(lines):
    reply = urllib3.request("POST", url(), json=body("a", stream=True), preload_content=False)
    return str(len(reply.read(200) if lines == 1 else reply.read()))


async def read_with_aiohttp(lines):
    async with aiohttp.request("POST", url(), json=body("a", stream=True)) as reply:
        return str(len(await (reply.content.readline() if lines == 1 else reply.read())))


@pytest.mark.parametrize("read", [read_with_httpx, read_with_urllib3, read_with_aiohttp])
def test_a_stream_is_not_read_past_where_it_was_closed(server, read):
    live = take(read, input=1)

    same, further = take(read, again(live), input=1), take(read, again(live), input=99)
    taken_again = take(read, again(live, "all"), input=99)

    assert (same.output, same.difference) == (live.output, None)
    assert further.outcome == "error" and "stream" in further.difference.what
    assert (taken_again.replayed, taken_again.difference) == (False, further.difference)
    assert len(server.requests) == 2 and taken_again.output == take(read, input=99).output


def test_retried_faults_are_left_out_and_a_refusal_is_kept(server):
    def agent(_):
        ask("first")
        while (reply := CLIENT.post(url(), json=body("a"))).status_code == 429:
            pass
        if reply.status_code == 503:
            raise ConnectionResetError
        return reply.text

    statuses = {1: Status(429), 2: Status(503), 3: Status(400, {"error": "too long"})}
    server.script = lambda asked: statuses[asked.nth] if asked.question == "a" else "ok"
    live = take(agent)

    trial = take(agent, again(live))

    assert (trial.output, trial.difference) == ('{"error": "too long"}', None)
    assert (live.playback.recording.requests, len(trial.attempts)) == (2, 1)


def test_state_that_the_server_has_forgotten_does_not_fail_a_trial(server):
    def agent(text):
        return ask(text, {"previous_response_id": ask("first")})

    def script(asked):
        if asked.question == "first":
            return f"id {asked.nth}"
        return (
            "ok"
            if asked.body["previous_response_id"] == f"id {server.asked['first']}"
            else Status(400)
        )

    server.script = script
    live, _ = take(agent, input="a"), take(agent, input="a")

    trial = take(agent, again(live, "all"), input="b")

    assert (trial.output, trial.replayed, trial.difference.request) == ("ok", False, 2)


def test_what_cannot_be_replayed_says_why(server, monkeypatch):
    mocked = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={})))
    server.script = lambda asked: {"leak": KEY, "fault": Status(500)}.get(asked.question, "ok")
    monkeypatch.setattr(limits, "RECORDING_CHARACTERS", 5000)
    agents = {
        "secret": asking("leak"),
        "secret, or": lambda _: CLIENT.post(url(), json=body("leak", stream=True)).text,
        "without the reply": lambda _: CLIENT.post(url(), json=body("fault")).text,
        "transport": lambda _: mocked.post(url(), json=body("a")).text,
        "are over": asking("long " * 1000),
    }

    for why, agent in agents.items():
        trial = take(agent)
        assert why in trial.playback.unrecordable and trial.playback.recording is None
    late = take(lambda _: asyncio.sleep(5), timeout=0.05)
    assert (late.outcome, late.playback.unrecordable) == ("fail", "it overran its timeout")
    assert take(lambda _: "ok").playback.recording.requests == 0


def test_a_request_that_may_be_another_trials_makes_both_differ(server):
    both_are_open, asked = threading.Barrier(3), threading.Event()

    def agent(_):
        both_are_open.wait()
        asked.wait()
        return "ok"

    play = again(take(lambda _: "ok"), "all")
    with ThreadPoolExecutor() as pool:
        takings = [pool.submit(take, agent, play) for _ in range(2)]
        both_are_open.wait()
        ask("whose?")
        asked.set()

    for trial in (each.result() for each in takings):
        assert trial.difference and "share" in trial.playback.unrecordable


def test_secrets_are_not_stored_and_a_changed_one_differs(server, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "gateway-1234567")
    monkeypatch.setenv("GOOGLE_KEY", "google-1234567")
    server.script = lambda _: "ok"
    headers = {"authorization": "Bearer gateway-1234567", "x-virtual-key": "literal-123"}
    at = url() + "?key=google-1234567"
    live = take(asking(f"Use {KEY}.", headers=headers, at=at))
    recording = live.playback.recording

    stored = zlib.decompress(recording.exchanges)
    other = take(asking(f"Use {KEY}x.", headers=headers, at=at), again(live))
    rerouted = headers | {"x-virtual-key": "literal-456"}

    assert not any(each in stored for each in (b"1234567", b"literal", KEY[:8].encode()))
    assert set(recording.key_variables) == {"GATEWAY_KEY", "GOOGLE_KEY"}
    assert recording.models == (f"127.0.0.1:{server.server_port} gpt-4o-mini",)
    assert other.difference and KEY[:8] not in str(other.difference)
    assert take(asking(f"Use {KEY}.", headers=rerouted, at=at), again(live)).difference


def test_a_replay_uses_no_rate_limit_and_earns_no_retries(server):
    live, ledger = take(asking("a", "b")), MemoryLedger(POLICY, 1)
    admitted, throttle = [], Throttle(1)
    throttle.admit = lambda **_: admitted.append(1) or 0

    trial = take(asking("a", "b"), again(live), ledger=ledger, throttle=throttle)
    assert (admitted, ledger.requests, trial.live) == ([], 0, LivePart())

    take(asking("a", "c"), again(live, "all"), ledger=ledger, throttle=throttle)
    assert (admitted, ledger.requests) == ([1], 1)


def test_a_replay_whose_tools_reach_the_network_is_costly(server):
    def agent(_):
        CLIENT.get(url("/weather"))
        return ask("a")

    assert take(agent, again(take(agent))).playback.is_costly


def test_a_damaged_recording_is_a_difference(server):
    recording = take(asking("a")).playback.recording

    for data in (b"", recording.exchanges[:-3], zlib.compress(b"\x01")):
        trial = take(lambda _: "ok", Play(replace(recording, exchanges=data), "none"))
        assert (trial.outcome, trial.difference.what) == (
            "error",
            "a recording that could not be read",
        )
