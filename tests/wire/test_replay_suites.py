"""Replay through a suite's worker: chat targets, judges, commands and a child process."""

import os
import sys

import pytest
from support.chat_server import Status
from support.plays import again, worker_of
from support.suites import case, chat, trials_in, write_suite

from nofluke.model.trial import LivePart, Spent

VERDICT = '{"reason": "fine", "score": 1}'
COMMAND = """
    import json, os, sys, urllib.error, urllib.request
    question, url = sys.stdin.read(), os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    messages = [{"role": "user", "content": open("prompt.txt").read() + question}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
    try:
        reply = urllib.request.urlopen(url, body)
        print(json.load(reply)["choices"][0]["message"]["content"])
    except urllib.error.HTTPError as error:
        sys.exit(75 if error.code in (400, 429) else 1)
"""


def taken(project, play=None):
    with worker_of(project) as take:
        return take("a", play)


def judging(asked):
    return VERDICT if "Is it" in str(asked.body) else "ok"


def test_an_edited_rubric_pays_for_the_judge_alone(project, server):
    def write(rubric, more=""):
        cases, judge = [case("a", ["hi", "and?"], {"judge": rubric})], f"[judge]\n{chat(server)}"
        write_suite(project, cases, target=chat(server, more=more), tables=judge)

    server.script = lambda asked: Status(429) if len(server.requests) == 1 else judging(asked)
    write("Is it kind?")
    live = taken(project)
    same = taken(project, again(live))
    assert (same.outcome, same.checks, same.live) == ("pass", live.checks, LivePart())
    assert (same.input_tokens, same.playback.recording.requests) == (live.input_tokens, 2)
    assert (len(server.requests), same.playback.graders_parted) == (4, False)

    write("Is it short?")
    refused, judged = taken(project, again(live)), taken(project, again(live, "graders"))
    assert (refused.outcome, refused.difference, refused.playback.graders_parted) == (
        "error",
        None,
        True,
    )
    assert (judged.outcome, judged.live.target, judged.live.graders.requests) == (
        "pass",
        Spent(),
        1,
    )
    assert len(server.requests) == 5

    write("Is it kind?", 'system = "Be brief."')
    assert taken(project, again(live, "graders")).outcome == "error"
    changed = taken(project, again(live, "all"))
    assert (changed.replayed, changed.difference.request, len(server.requests)) == (False, 1, 8)


def test_a_command_and_a_command_judge_replay_through_the_proxy(project, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
    command = f'command = ["{sys.executable}", "-I", "-S", "agent.py"]'
    cases = [case("a", "hi", {"judge": "Is it kind?"})]
    write_suite(project, cases, COMMAND, target=command, tables=f"[judge]\n{command}")
    project.write("prompt.txt", "Answer: ")
    server.script = lambda asked: Status(429) if len(server.requests) == 1 else judging(asked)

    with worker_of(project) as take:
        live = take("a")
        same = take("a", again(live))
        project.write("prompt.txt", "Reply: ")
        changed = take("a", again(live))

    assert (live.outcome, live.input_tokens) == ("pass", server.total["input_tokens"])
    assert [step.text for step in live.steps] == ["Answer: hi", "ok"]
    assert (same.outcome, same.cost_usd, same.live) == ("pass", live.cost_usd, LivePart())
    assert (changed.outcome, changed.difference.words) == ("error", ("Answer: hi", "Reply: hi"))
    assert len(server.requests) == 3 and not any(each.decision for each in changed.attempts)


def test_a_child_process_replays_and_its_loss_is_a_difference(project, server):
    agent = """
        import os, urllib3
        def answer(text):
            if os.path.exists("crash"):
                os._exit(1)
            body = {"model": "m", "messages": [{"role": "user", "content": text}]}
            url = os.environ["MODEL_SERVER_URL"] + "/v1/chat/completions"
            reply = urllib3.request("POST", url, json=body).json()
            return reply["choices"][0]["message"]["content"]
    """
    write_suite(project, [case("a")], agent)

    with worker_of(project, supervised=True) as take:
        same = take("a", again(take("a")))
        project.write("crash", "")
        lost = take("a", again(same))

    assert (same.outcome, same.replayed, same.difference) == ("pass", True, None)
    assert (lost.outcome, lost.playback.recording, len(server.requests)) == ("fail", None, 1)
    assert lost.difference.what == "its process, which was lost"


def test_a_command_keeps_a_base_url_that_it_sets_itself(project, monkeypatch):
    agent = "import os; print(*sorted(k for k, v in os.environ.items() if v.endswith('/' + k)))"
    write_suite(
        project, [case("a")], agent, target=f'command = ["{sys.executable}", "-IS", "agent.py"]'
    )
    project.write(".env", "ANTHROPIC_BASE_URL=http://127.0.0.1:9")
    for name in [name for name in os.environ if name.endswith(("_URL", "_BASE", "_HOST"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://127.0.0.1:9/")

    assert taken(project).output == "AZURE_OPENAI_ENDPOINT GOOGLE_GEMINI_BASE_URL"


@pytest.mark.cold
def test_sets_keep_their_order_in_every_process(project, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    agent = "import sys\ndef answer(_):\n    return f'ok {sys.flags.hash_randomization}'"
    write_suite(project, [case("a")], agent, top="repeats = 1", tables="[replay]\nenabled = true")

    project.nofluke("run", "--out", "out")

    assert trials_in(project.path / "out")[0]["output"] == "ok 0"
