"""The fixture's life, `state`, and the tools that a chat target carries out with it."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest
from support.model_apis import Call
from support.model_server import ModelServer
from support.suites import case, chat, problems, run, write_suite

from nofluke.suite.loader import load_suite

TOP = 'repeats = 1\nfixture = "agent:make"\n'
WORLD = """
import asyncio, contextvars, os, pathlib, sqlite3, time

current, tries = contextvars.ContextVar("current"), []

def log(word, context):
    with open(pathlib.Path(__file__).parent / "log", "a") as file:
        file.write(f"{word}:{context.case_id}\\n")

class World:
    def __init__(self, context):
        self.name, self.db = context.case_id, sqlite3.connect(":memory:")
        self.db.execute("create table notes (text)")
        if self.name == "no-set-up":
            raise OSError("no disk")

    def add(self, text):
        if text == "typo":
            return nothing
        if text == "boom":
            raise ValueError("no such note")
        self.db.execute("insert into notes values (?)", (text,))
        return {"added": text}

    def wipe(self):
        self.db.execute("delete from notes")

    def state(self):
        assert self.name != "no-state"
        return {"notes": [text for text, in self.db.execute("select * from notes")]}

{kind}def make(context):
    token = current.set(world := World(context))
    log("up", context)
    yield world
    current.reset(token)
    log("down", context)
    assert context.case_id != "no-tear-down"

{kind}def answer(text, context):
    assert current.get() is context.fixture and not context.memory
    context.memory["seen"] = context.fixture.add(text)
    if text == "retried" and not tries:
        tries.append(1)
        raise ConnectionResetError
    if text == "hangs":
        log("hangs", context)
        {sleep}(30)
    return 1 / 0 if text == "raises" else "ok"
"""
KINDS = {"plain": ("", "time.sleep"), "async": ("async ", "await asyncio.sleep")}


def world(kind="plain"):
    return WORLD.replace("{kind}", KINDS[kind][0]).replace("{sleep}", KINDS[kind][1])


def noting(name, notes=None, **fields):
    return case(name, name, {"state": {"notes": [name] if notes is None else notes}}, **fields)


def logged(project):
    path = project.path / "log"
    return Counter(path.read_text().split() if path.exists() else ())


@pytest.mark.parametrize("kind", KINDS)
def test_each_attempt_gets_a_fixture_that_is_torn_down(project, kind):
    names = ("fine", "retried", "raises", "no-set-up", "no-tear-down", "no-state")
    cases = [*map(noting, names), noting("differs", ["other"]), noting("hangs", timeout=1)]
    write_suite(project, cases, world(kind), top=TOP)
    ran = run(project)

    assert {trial["case"]: trial["outcome"] for trial in ran.trials} == {
        **dict.fromkeys(("fine", "retried"), "pass"),
        **dict.fromkeys(("raises", "differs", "hangs"), "fail"),
        **dict.fromkeys(("no-set-up", "no-tear-down", "no-state"), "error"),
    }
    check = ran.trial("differs")["checks"][0]
    assert (check["expected"], check["got"]) == ('notes[0] = "other"', 'notes[0] = "differs"')
    log = logged(project)
    assert all(log[f"up:{each['id']}"] == log[f"down:{each['id']}"] for each in cases)
    assert (log["up:retried"], log["up:hangs"]) == (2, 1)
    assert ran.summary["errors_by_class"] == {"fixture": 2, "state check": 1}


@pytest.mark.parametrize(("kind", "concurrency"), [("plain", 1), ("plain", 2), ("async", 2)])
def test_ctrl_c_tears_the_fixtures_down(project, kind, concurrency):
    top = f"{TOP.replace('1', '3')}concurrency = {concurrency}"
    write_suite(project, [noting("hangs")], world(kind), top=top)
    command = [sys.executable, "-m", "nofluke", "run"]
    with subprocess.Popen(command, cwd=project.path, start_new_session=True) as process:
        while logged(project)["hangs:hangs"] < concurrency and process.poll() is None:
            time.sleep(0.02)
        os.kill(process.pid, signal.SIGINT)

    log = logged(project)
    assert (process.returncode, log["up:hangs"], log["down:hangs"]) == (130, *[concurrency] * 2)


TOOLS = 'max_steps = 3, tools = [{ name = "add", parameters = { type = "object" } }]'
CALLS = {
    "good": Call("add", {"text": "good"}),
    "undeclared": Call("wipe", {}),
    "misnamed": Call("add", {"txt": "a"}),
    "raises": Call("add", {"text": "boom"}),
    "broken": Call("add", {"text": "typo"}),
    "loops": Call("add", {"text": "again"}),
}


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_chat_target_carries_out_only_its_declared_tools(project, api):
    def model(asked):
        if asked.results and asked.question != "loops":
            return f"ok: {asked.results[-1]}"
        return CALLS[asked.question]

    cases = [noting(name, ["good"], user={"says": [name]}) | {"input": "good"} for name in CALLS]
    cases[0] = noting("good")
    with ModelServer(model) as server:
        target = chat(server, "anthropic", TOOLS)
        if api != "anthropic":
            target = chat(server, more=f'api = "{api}", {TOOLS}')
        write_suite(project, cases, world(), target=target, top=TOP)
        ran = run(project)

    assert [name for name in CALLS if ran.counts(name) != (1, 0, 0)] == ["broken", "loops"]
    assert (ran.counts("broken"), ran.counts("loops")) == ((0, 0, 1), (0, 1, 0))
    assert ran.trial("good")["output"] == 'ok: {"added": "good"}'
    assert 'Error: there is no tool "wipe"' in ran.trial("undeclared")["output"]
    assert "Error: TypeError" in ran.trial("misnamed")["output"]
    assert ran.trial("raises")["output"] == "ok: Error: ValueError: no such note"
    assert [call["name"] for call in ran.trial("undeclared")["tool_calls"]] == ["add", "wipe"]
    assert "still calling tools after 3 steps" in ran.trial("loops")["message"]
    later = next(each for each in server.requests if each.question == "raises")
    assert str(later.body).count('{"added": "good"}') == 2
    assert ran.summary["requests"] == len(server.requests)


def test_a_tool_with_no_method_is_refused_before_any_call(project):
    with ModelServer() as server:
        target = chat(server, more=TOOLS.replace("add", "refund"))
        write_suite(project, [noting("a")], world(), target=target, top=TOP)
        found = problems(project)

    assert 'no method for the tool "refund"' in found
    assert "nofluke.toml:" in found
    assert (server.requests, logged(project)) == ([], {"up:a": 1, "down:a": 1})


def test_a_fixture_must_yield(project):
    write_suite(project, [noting("a")], "def make(context): ...\nanswer = make", top=TOP)

    assert "not a generator function" in problems(project)


@pytest.mark.parametrize(
    "start", ["", "import shop.desk", "from .desk import Desk", "from . import desk"]
)
def test_an_edit_to_state_redefines_the_cases_that_check_it(project, start):
    cases = [case("words"), case("state", expect={"state": {"paid": True}})]
    write_suite(project, cases, top='fixture = "shop.world:make"')

    def hashes(state="self.paid", paid="True"):
        desk = f"class Desk:\n def pay(self): self.paid = {paid}\n def state(self): return {state}"
        project.write("shop/desk.py", desk)
        project.write("shop/world.py", f"{start or desk}\ndef make(): yield")
        return {n: each.hash for n, each in load_suite(project.path / "nofluke.toml").cases.items()}

    first = hashes()
    assert hashes(paid="False") == first
    assert [name for name, now in hashes(state="True").items() if now != first[name]] == ["state"]
