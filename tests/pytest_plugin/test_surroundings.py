"""Neither the folder, the clock, the output nor the way out changes a verdict."""

import json
import os
import signal
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from nofluke.formats import clock
from nofluke.lifecycle.project import Project
from nofluke.sources.pytest_plan import PytestStart, home_of
from nofluke.suite.config import Config

SWITCH = "import os\ndef test_a(): assert 'BROKEN' not in os.environ\n"


def write_baseline(project, name, suite="pytest", at=""):
    cases = {name: {"passes": 60, "failures": 0}}
    project.write(f"{at}nofluke.baseline.json", json.dumps({"format": 1, "suites": {suite: cases}}))


def test_a_baseline_applies_from_any_folder(project, run_pytest):
    project.write("nofluke.toml", "")
    project.write("evals/test_x.py", SWITCH)
    write_baseline(project, "evals/test_x.py::test_a")

    run = run_pytest("test_x.py::test_a", folder="evals", env={"BROKEN": "1"})

    assert [found["case"] for found in run.summary["regressions"]] == ["evals/test_x.py::test_a"]
    assert run.summary["config"]["run"]["cases"] == ["evals/test_x.py::test_a"]


@pytest.mark.parametrize("started_in", [".", "evals"])
@pytest.mark.parametrize(
    ("configured", "stored", "at", "suite", "expected"),
    [
        (".", None, ".", "pytest", "evals/test_x.py::test_a"),
        (None, None, ".", "pytest", "evals/test_x.py::test_a"),
        ("evals", None, "evals", "pytest-evals", "evals/test_x.py::test_a"),
        (".", "test_x.py::test_a", ".", "pytest", "test_x.py::test_a"),
        (None, "test_x.py::test_a", "evals", "pytest", "test_x.py::test_a"),
        ("evals", "test_x.py::test_a", "evals", "pytest", "test_x.py::test_a"),
    ],
)
def test_ids_and_names_are_the_stored_ones_or_else_from_the_root(
    project, monkeypatch, started_in, configured, stored, at, suite, expected
):
    (project.path / ".git").mkdir()
    file, rootdir = project.write("evals/test_x.py", ""), project.path / started_in
    if stored:
        write_baseline(project, stored, suite, f"{at}/")
    monkeypatch.chdir(rootdir)
    found = Project(project.path / configured if configured else rootdir, Config())
    node_id = f"{file.relative_to(rootdir)}::test_a"

    home = home_of(PytestStart(found, bool(configured), rootdir, False), [node_id], None)

    assert (home.project.folder, home.suite) == (project.path / at, suite)
    assert home.case_id(node_id, rootdir) == expected


FROZEN = """
import datetime, pytest

@pytest.mark.nofluke(quarantine=dict(
    owner="billing-team", kind="wrong_label", reason="the label still says 5-7 days",
    since="{since}", until="{until}",
))
def test_excused(): assert False

@pytest.mark.parametrize("n", range(5))
def test_frozen(n): assert datetime.date.today().year == 2001
"""


FREEZES = """
import freezegun, time_machine
time_machine.travel(978350400, tick=False).start()
freezegun.freeze_time("2001-01-01").start()
"""


def test_a_clock_that_the_tests_freeze_is_not_ours(project, run_pytest):
    before = clock.now()
    since, until = (before.date() + timedelta(days) for days in (-2, 2))
    project.write("conftest.py", FREEZES)
    project.write("test_x.py", FROZEN.format(since=since, until=until))

    run = run_pytest()

    assert (run.code, run.summary["quarantine"]["count"]) == (0, 1)
    assert abs(datetime.fromisoformat(run.summary["started_at"]) - before) < timedelta(hours=1)
    assert 0 < run.summary["seconds"] < 3600


def test_a_red_verdict_survives_exit_hooks(project, run_pytest):
    hooks = "atexit.register(os._exit, 0), atexit.register(lambda: os._exit(0))"
    project.write("hook.py", f"import atexit, os\n{hooks}\n")
    project.write("test_x.py", "def test_a(): assert False")

    assert run_pytest("--nofluke-min-pass-rate=1", plugins=("hook", "nofluke")).code == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no full disk to write to")
@pytest.mark.parametrize(("output", "broken", "code"), [("full", "", 0), ("pipe", "BROKEN", 3)])
def test_lost_output_leaves_the_verdict_as_it_is(project, output, broken, code):
    project.write("test_x.py", f"print('chatter', flush=True)\n{SWITCH}")
    reader, writer = os.pipe()
    os.close(reader)

    with Path("/dev/full").open("wb") as full, os.fdopen(writer, "wb") as pipe:
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-s", "-p", "nofluke", "--nofluke"],
            cwd=project.path,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", broken or "FINE": "1"},
            stdout=full if output == "full" else pipe,
        )

    assert done.returncode == code


KILLED = """
import os, pytest
def test_a(): assert "KILLED" not in os.environ
def test_b(): "KILLED" in os.environ and os.kill(os.getpid(), 9)
@pytest.mark.skip
def test_c(): pass
"""


def test_a_killed_run_with_a_skipped_test_counts_when_runs_are_pooled(project, run_pytest):
    project.write("test_x.py", KILLED)
    project.write("nofluke.toml", "[gate]\nmin_pass_rate = 1\n")

    assert run_pytest(env={"KILLED": "1"}).code == -signal.SIGKILL
    assert run_pytest("--nofluke-pool").code == 1
    assert run_pytest("--nofluke-no-pool", env={"CI": "true"}).code == 0


PURE = """
import datetime, os, socket, uuid, nofluke

IMPORTED = datetime.date.today()

@nofluke.recorded
def search(query):
    return str(uuid.uuid4())

def test_clock():
    assert IMPORTED == datetime.date.today() == datetime.date(2020, 2, 2)

def test_tool(nofluke_context):
    nofluke_context.record(search("refund"))

def test_varies(nofluke_context):
    nofluke_context.record(str(uuid.uuid4()))

def test_network():
    try:
        socket.create_connection(("127.0.0.1", 9))
    except Exception:
        pass
"""


def test_a_deterministic_suite_is_sealed_recorded_and_compared(project, run_pytest):
    project.write("test_x.py", PURE)
    project.write("nofluke.toml", "deterministic = true\n[pure]\nnow = 2020-02-02T12:00:00Z\n")

    assert run_pytest("--nofluke-record", "-k", "tool").code == 0
    run = run_pytest()

    assert list(run.outcomes.values()) == ["PPP", "PPP", "PPP", "EEE"]
    impure = [reason["cases"] for reason in run.summary["reasons"] if reason["rule"] == "impure"]
    assert (run.code, impure) == (3, [["test_x.py::test_varies"], ["test_x.py::test_network"]])


def test_a_library_installed_inside_the_project_is_not_its_code(project, run_pytest):
    project.write("env/site-packages/library.py", "")
    project.write("agent.py", "import sys\nsys.path.append('env/site-packages')\nimport library\n")
    project.write("test_it.py", "import agent\ndef test_it(): pass\n")

    assert list(run_pytest().summary["code_files"]) == ["agent.py"]
