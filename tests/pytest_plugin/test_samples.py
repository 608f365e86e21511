"""Each repeat is a sample of its own, and where it cannot be, the run says so."""

import json

import pytest
from support.chat_server import ChatServer

from nofluke.commands.accept import accept_run
from nofluke.model.errors import UsageError

PARAMETERS = """
import dataclasses, threading, pytest

class Agent:
    def __init__(self):
        self.memory, self.lock = {"turns": []}, threading.Lock()

@dataclasses.dataclass
class Row:
    seen: set

AGENT = Agent()

@pytest.mark.parametrize(("messages", "agent", "row"), [([{"content": "hi"}], AGENT, Row(set()))])
def test_fresh(messages, agent, row, nofluke_context):
    assert agent is AGENT and not hasattr(agent, "warm")
    assert (messages, agent.memory, row.seen) == ([{"content": "hi"}], {"turns": []}, set())
    messages[0]["content"] += "!"
    messages.append("reply"), agent.memory["turns"].append(1), row.seen.add(1)
    agent.warm = True
"""


# Reseeds as pytest-randomly does.
RANDOMLY = """
import random

def pytest_addoption(parser):
    parser.addoption("--randomly-seed", type=int, default=1)

def pytest_runtest_call(item):
    random.seed(item.config.getoption("randomly_seed"))
"""
KINDS = """
import json, os, random, urllib.request
import pytest, vcr
from nofluke import Reply

def ask():
    request = urllib.request.Request(os.environ["MODEL"], b'{"messages": [{"content": "q"}]}')
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

def local(question):
    return "ok"

@pytest.fixture(scope="module")
def answer():
    return ask()

@pytest.fixture(scope="module")
def client():
    return local("warm up") and local

def test_wide_answer(answer, nofluke_context):
    assert nofluke_context.record(Reply(answer, input_tokens=7)).output != os.environ.get("WRONG")

def test_wide_answer_tidied(answer):
    assert local(answer)

def test_wide_client(client):
    assert client("q")

def test_wide_answer_and_a_fresh_one(answer):
    assert ask() == answer

class TestShared:
    @classmethod
    def setup_class(cls):
        cls.answer = ask()

    def test_it(self):
        assert self.answer

def test_cassette():
    with vcr.use_cassette("cassette.yaml"):
        assert ask()

def test_cassette_beside_a_live_model():
    with vcr.use_cassette("other.yaml", record_mode="all"):
        assert ask()

def test_randomly():
    assert random.random() < 0.5
"""


@pytest.fixture
def model():
    with ChatServer(lambda request: "ok") as server:
        yield {"MODEL": f"{server.url}/v1/chat/completions"}


def test_copies_are_named_and_neither_accepted_nor_confirmed(here, run_pytest, model):
    here.write("conftest.py", RANDOMLY)
    here.write("test_x.py", KINDS)
    path = here.path / "nofluke.baseline.json"

    run = run_pytest("--nofluke-repeats=8", env=model)
    changes = accept_run(str(run.folder)).changes

    copies = [name for name, case in run.cases.items() if case.get("copies")]
    assert copies == [
        "test_wide_answer",
        "test_wide_answer_tidied",
        "TestShared::test_it",
        "test_cassette",
    ]
    assert run.summary["input_tokens"] == 7
    assert set(run.outcomes["test_randomly"]) == {"P", "F"}
    assert "since the fixture answer (module scope) answers once for all repeats" in run.text
    assert "since a recorded HTTP cassette answers every request" in run.text
    assert (len(changes.copies), len(changes.added)) == (4, 4)
    with pytest.raises(UsageError, match="copies of one answer"):
        accept_run(str(run.folder), cases=["test_x.py::test_cassette"])

    accepted = json.loads(path.read_text())  # as a release would have accepted it
    accepted["suites"]["pytest"]["test_x.py::test_wide_answer"] = {"passes": 60, "failures": 0}
    path.write_text(json.dumps(accepted))
    wrong = run_pytest("test_x.py::test_wide_answer", env=model | {"WRONG": "ok"})

    assert (wrong.code, wrong.summary["regressions"], wrong.summary["trials"]) == (3, [], 3)
    assert "cannot tell a regression from a fluke" in wrong.text


SEEDED = """
import random, pytest

@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)

def test_draws():
    assert random.choice("ab")

def test_does_not():
    pass
"""


def test_parameters_are_fresh_for_each_repeat_and_a_fixed_seed_makes_copies(project, run_pytest):
    project.write("test_parameters.py", PARAMETERS)
    project.write("test_x.py", SEEDED)

    run = run_pytest()

    assert [name for name, case in run.cases.items() if case.get("copies")] == ["test_draws"]
    assert set(run.outcomes.values()) == {"PPP"}
    assert "gives every repeat the same random seed" in run.text
