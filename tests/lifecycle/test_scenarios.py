"""One table of scenarios, each played through `run`, pytest and `exec`.

All three must give the same answer, but where a row says that a difference is meant, and why.
"""

import json
import sys
from typing import NamedTuple

import pytest
from support.suites import case, write_suite

AGENT = """
import os
{imports}

def answer(name):
    {first}
    return "no" if name in {broken!r} + os.environ.get("PROVIDER_BREAKS", "") else "ok"
"""
TESTS = """
import pytest
from agent import answer

@pytest.mark.parametrize(("name", "label"), {labels!r}.items(), ids={names!r})
def test_answer{suffix}(name, label):
    assert answer(name) == label
"""
# It reports as pytest does, and starts much sooner.
RUNNER = """
def entries():
    try:
        from agent import answer
    except ImportError:
        yield "test_agent", '<error message="collection failure">ImportError</error>'
        return
    for name, label in {labels!r}.items():
        try:
            yield name, "" if answer(name) == label else '<failure message="assert"/>'
        except ConnectionError:
            yield name, '<error message="ConnectionResetError: reset"/>'
        except KeyError:
            yield name, '<failure message="KeyError: 1"/>'

rows = "".join(f'<testcase name="{{n}}{suffix}">{{e}}</testcase>' for n, e in entries())
with open("junit.xml", "w") as file:
    file.write(f'<testsuites><testsuite name="pytest">{{rows}}</testsuite></testsuites>')
"""


class Commit(NamedTuple):
    """`broken` are the cases that the agent gets wrong. `first` is its first statement.

    `suffix` ends the name of each case, test and file of tests.
    """

    broken: str = ""
    names: str = "abc"
    mistyped: str = ""
    imports: str = ""
    first: str = "pass"
    requirements: str = "agentkit==1"
    has_agent: bool = True
    suffix: str = ""

    def write(self, project, gate):
        labels = {name: "ko" if name in self.mistyped else "ok" for name in self.names}
        cases = [
            case(name + self.suffix, name, {"equals": label}) for name, label in labels.items()
        ]
        agent, tables = AGENT.format(**self._asdict()), f'[gate]\nagainst = "auto"\n{gate}'
        write_suite(project, cases, agent, top="concurrency = 1", tables=tables)
        (project.path / "test_agent.py").unlink(missing_ok=True)
        tests = TESTS.format(labels=labels, names=list(labels), suffix=self.suffix)
        project.write(f"test_agent{self.suffix}.py", tests)
        project.write("runner.py", RUNNER.format(labels=labels, suffix=self.suffix))
        project.write("Pipfile.lock", self.requirements)
        project.write(".gitignore", "__pycache__\njunit.xml\n")
        if not self.has_agent:
            (project.path / "agent.py").unlink()
        return project.commit()


class Scenario(NamedTuple):
    """`answer` is what `answer_of` gives. `meant` has each way in that differs, with its answer."""

    answer: str
    base: Commit = Commit()
    change: Commit = Commit()
    against: str | None = None
    gate: str = ""
    provider_breaks: str = ""
    meant: dict = {}  # noqa: RUF012


SETUP_FAILS = 'base_setup = "exit 3"'
CANNOT_IMPORT = Commit(imports="import not_installed")
OUTAGE = Commit(first="raise ConnectionResetError('reset')")
CRASHES = Commit(first="os._exit(9)")
BREAKS_B = Commit(broken="b")

SCENARIOS = {
    "a harmless change": Scenario("pass"),
    "a change breaks a case": Scenario("fail: regression", change=BREAKS_B),
    "a change breaks a case, against a named base": Scenario(
        "fail: regression", change=BREAKS_B, against="main"
    ),
    "a change renames the cases, and breaks one": Scenario(
        "fail: regression",
        change=Commit(broken="b", suffix="_two"),
        # A report gives only a case's name, so these look like new cases.
        meant={"exec": "untrusted: no_baseline"},
    ),
    "a change fixes a case": Scenario("pass", base=BREAKS_B),
    "a change adds a case": Scenario("pass", change=Commit(names="abcd"), against="main"),
    "a case fails on both": Scenario("pass", provider_breaks="b"),
    "every case fails on both": Scenario("untrusted: no_baseline", provider_breaks="abc"),
    "a dependency bump that has no installer, and a case fails on both": Scenario(
        "untrusted: no_baseline", change=Commit(requirements="agentkit==2"), provider_breaks="b"
    ),
    "a change mistypes a label": Scenario(
        "untrusted: no_baseline",
        change=Commit(mistyped="b"),
        # A report does not say what a case expects, so the edit looks like a broken agent.
        meant={"exec": "fail: regression"},
    ),
    "a change mistypes a label, under a minimum that the suite still meets": Scenario(
        "untrusted: no_baseline",
        change=Commit(mistyped="b"),
        gate="min_pass_rate = 0.5",
        meant={"exec": "fail: regression"},
    ),
    "a change meets an outage": Scenario(
        "untrusted: retry_budget",
        change=OUTAGE,
        # Another tool's command is never retried, so it has no budget to spend.
        meant={"exec": "untrusted: incomplete"},
    ),
    # A base that cannot be checked out.
    "a named base does not exist": Scenario("refused", against="no-such-ref"),
    "a named base cannot be set up": Scenario("refused", gate=SETUP_FAILS, against="main"),
    "a chosen base cannot be set up": Scenario("pass, with no base", gate=SETUP_FAILS),
    "a chosen base cannot be set up, and a case fails": Scenario(
        "untrusted: no_baseline, with no base", change=BREAKS_B, gate=SETUP_FAILS
    ),
    # A base that cannot be started.
    "a named base cannot import its agent": Scenario("refused", CANNOT_IMPORT, against="main"),
    "a named base has no agent": Scenario("refused", Commit(has_agent=False), against="main"),
    "a chosen base cannot import its agent": Scenario("pass, with no base", CANNOT_IMPORT),
    "a chosen base cannot import its agent, and a case fails": Scenario(
        "untrusted: no_baseline, with no base", CANNOT_IMPORT, BREAKS_B
    ),
    # A base that cannot be graded.
    "the base meets an outage, and a case fails": Scenario(
        "untrusted: retry_budget", OUTAGE, BREAKS_B, meant={"exec": "untrusted: no_baseline"}
    ),
    "the base raises, and a case fails": Scenario(
        "untrusted: no_baseline", Commit(first="{}[1]"), BREAKS_B
    ),
    # Under `run` a crash is one failed trial. Otherwise it takes the test runner down with it.
    "the base crashes, and a case fails": Scenario(
        "untrusted: no_baseline, with no base",
        CRASHES,
        BREAKS_B,
        meant={"run": "untrusted: no_baseline"},
    ),
    "a named base crashes": Scenario("refused", CRASHES, against="main", meant={"run": "pass"}),
}


def start(project, way, against):
    if way == "pytest":
        named = [f"--nofluke-against={against}"] if against else []
        plugins = ["--disable-plugin-autoload", "-p", "nofluke.pytest_plugin"]
        return project.run("pytest", "--nofluke", *plugins, "-p", "no:cacheprovider", *named).code
    runner = ["--report", "junit.xml", "--", sys.executable, "-S", "runner.py"]
    named = ["--against", against] if against else []
    return project.nofluke(way, *named, *(runner if way == "exec" else ())).code


def answer_of(project, code):
    if code == 2:
        return "refused"
    [stored] = project.path.glob(".nofluke/runs/*/summary.json")
    run = json.loads(stored.read_text())
    assert code == {"pass": 0, "fail": 1, "untrusted": 3}[run["verdict"]]
    rule = f": {run['reasons'][0]['rule']}" if run["reasons"] else ""
    return run["verdict"] + rule + ("" if run["against"] else ", with no base")


@pytest.mark.parametrize("way", ["run", "pytest", "exec"])
@pytest.mark.parametrize("title", SCENARIOS)
def test_every_way_in_gives_the_same_answer(project, monkeypatch, title, way):
    scenario = SCENARIOS[title]
    scenario.base.write(project, scenario.gate)
    project.git("checkout", "-q", "-b", "change")
    scenario.change.write(project, scenario.gate)
    monkeypatch.setenv("PROVIDER_BREAKS", scenario.provider_breaks)

    code = start(project, way, scenario.against)

    assert answer_of(project, code) == scenario.meant.get(way, scenario.answer)
    assert len(project.git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("way", ["run", "pytest", "exec"])
def test_a_kill_during_base_setup_would_leave_an_unfinished_run(project, tmp_path, way):
    """Otherwise `nofluke gate` would answer with the green run before it."""
    seen = tmp_path / "seen.json"
    gate = f"""base_setup = 'cp "{project.path}"/.nofluke/runs/*/summary.json "{seen}"'"""
    Commit().write(project, gate)
    project.git("checkout", "-q", "-b", "change")
    Commit(imports="import sys").write(project, gate)

    assert answer_of(project, start(project, way, None)) == "pass"
    assert json.loads(seen.read_text())["verdict"] == "untrusted"


@pytest.mark.parametrize("way", ["run", "pytest", "exec"])
def test_a_named_base_that_cannot_be_set_up_leaves_no_run(project, way):
    Commit().write(project, SETUP_FAILS)
    project.git("checkout", "-q", "-b", "change")
    BREAKS_B.write(project, SETUP_FAILS)

    assert start(project, way, "main") == 2
    assert not list(project.path.glob(".nofluke/runs/*"))
