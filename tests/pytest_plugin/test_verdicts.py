"""Regressions, quarantine, and every way in which a run could be green without having earned it."""

import platform
from collections import Counter

import pytest
from support.clock import TODAY

XDIST = ("-n", "2", "-p", "xdist")

FIXTURES = """
import os

import pytest

from events import log


def logged(scope):
    log(f"{scope} up {os.getpid()}")
    yield
    log(f"{scope} down {os.getpid()}")


@pytest.fixture(scope="session", autouse=True)
def whole():
    yield from logged("session")


@pytest.fixture(scope="module", autouse=True)
def module(request):
    yield from logged(request.module.__name__)
"""
AGENT_TESTS = """
import os

import agent
import pytest


@pytest.mark.parametrize("question", ["refund", "hours"])
def test_{name}(question, nofluke_context):
    assert agent.is_right(f"{name} {{question}}", nofluke_context.repeat)


@pytest.mark.skipif("SKIP" in os.environ, reason="no key")
def test_{name}_optional():
    pass
"""
GOOD = "def is_right(question, repeat):\n    return True\n"
WORSE = "def is_right(question, repeat):\n    return question != 'a refund' or repeat % 2\n"
WRONG_ONCE = """
import os

def is_right(question, repeat):
    return (question, repeat) != (os.environ.get("WRONG"), 2)
"""


def write_suite(project):
    project.write("conftest.py", FIXTURES)
    project.write("agent.py", GOOD)
    for name in "ab":
        project.write(f"test_{name}.py", AGENT_TESTS.format(name=name))


def test_a_suspect_is_confirmed_while_its_fixtures_are_alive(project, run_pytest):
    write_suite(project)
    before = run_pytest("--nofluke-repeats=60", "--nofluke-label=before")
    project.write("agent.py", WORSE)
    command = ("--nofluke-baseline=before", "--nofluke-min-pass-rate=0.8")

    serial = run_pytest(*command, env={"SKIP": "1"})
    parallel = run_pytest(*command, *XDIST, env={"SKIP": "1"})
    one_file = run_pytest(*command, "test_b.py")

    assert (before.code, before.summary["partial"]) == (0, False)
    for run in (serial, parallel):
        assert (run.code, run.rules) == (1, ["regression", "incomplete"])
        assert [each["case"] for each in run.summary["regressions"]] == [
            "test_a.py::test_a[refund]"
        ]
        assert run.cases["test_a[refund]"]["confirmation"]["failures"] > 0
        assert set(Counter(run.events).values()) == {1}
        assert sum(" up " in event for event in run.events) * 2 == len(run.events) >= 6
        assert "2 tests that used to pass did not run" in run.text
        assert run.summary["fingerprint"]["code"] != before.summary["fingerprint"]["code"]
    assert parallel.summary["cases"] == serial.summary["cases"]
    assert (one_file.code, one_file.summary["partial"]) == (0, True)


def test_a_rerun_in_ci_goes_on_with_the_suspect_that_was_left_unsettled(project, run_pytest):
    write_suite(project)
    project.write("agent.py", WRONG_ONCE)
    run_pytest("--nofluke-repeats=60", "--nofluke-label=before", env={"SKIP": "1"})
    project.write("nofluke.toml", "[gate]\nconfirm_budget = 1\n")
    in_ci = {"CI": "true", "SKIP": "1"}
    first = run_pytest("--nofluke-baseline=before", env=in_ci | {"WRONG": "a refund"})
    project.write("nofluke.toml", "")

    second = run_pytest("--nofluke-baseline=before", *XDIST, env=in_ci)

    assert (first.code, first.summary["unsettled"]) == (3, ["test_a.py::test_a[refund]"])
    assert (second.code, len(second.summary["attempts"])) == (0, 1)
    assert second.cases["test_a[refund]"]["confirmation"]["passes"] > 0
    assert {n for event, n in Counter(second.events).items() if "session" in event} == {1}


def write_quarantined(project):
    entry = {
        "owner": "billing-team",
        "kind": "wrong_label",
        "reason": "the label predates the policy",
        "since": str(TODAY),
    }
    project.write(
        "test_x.py",
        f"import pytest\n@pytest.mark.nofluke(quarantine={entry})\ndef test_old(): assert False\n"
        "@pytest.mark.parametrize('n', range(4))\ndef test_fine(n): pass\n",
    )


def test_quarantine_excuses_its_test_and_no_import_error(project, run_pytest, tmp_path):
    write_quarantined(project)
    excused = run_pytest("-x", env={"GITHUB_OUTPUT": str(tmp_path / "output")})
    project.write("test_y.py", "import no_such_module")

    broken = run_pytest("--continue-on-collection-errors", "--junitxml=junit.xml")

    assert (excused.code, excused.outcomes["test_old"]) == (0, "FFF")
    assert "4 passed, 1 xfailed" in excused.text
    assert "verdict=pass" in (tmp_path / "output").read_text()
    assert (broken.code, broken.rules) == (3, ["incomplete"])
    assert "could not collect test_y.py" in broken.text
    assert 'name="executionError"' in (project.path / "junit.xml").read_text()


def test_a_filter_is_no_way_around_the_quarantine_cap(project, run_pytest):
    write_quarantined(project)
    project.write("nofluke.toml", "[quarantine]\nmax_count = 0\n")

    run = run_pytest("-k", "fine")

    assert (run.code, run.rules, run.summary["partial"]) == (3, ["quarantine_cap"], True)


def test_what_x_left_out_is_missing(project, run_pytest):
    project.write("test_x.py", "def test_a(): assert False\ndef test_b(): pass\n")

    run = run_pytest("-x", "--nofluke-min-pass-rate=0")

    assert (run.code, run.outcomes) == (3, {"test_a": "FFF", "test_b": "---"})


def test_a_run_of_skips_is_not_green(project, run_pytest):
    marks = "@pytest.mark.skip\n@pytest.mark.nofluke(must_pass=True)\n"
    project.write("test_x.py", f"import pytest\n{marks}def test_a(): pass\n")
    project.write("test_y.py", "import pytest\npytest.importorskip('no_such_module')\n")

    run = run_pytest()

    assert (run.code, run.rules) == (3, ["incomplete", "empty_suite"])
    assert "must always pass did not run" in run.text and "skipped whole: test_y.py" in run.text


SESSION_TROUBLE = """
import pytest


@pytest.fixture(scope="session", autouse=True)
def server():
    yield
    raise RuntimeError("it would not stop")


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    yield
    session.testsfailed += 1  # as pytest-cov does for --cov-fail-under
"""


def test_passing_tests_do_not_paint_over_a_broken_session(project, run_pytest):
    project.write("conftest.py", SESSION_TROUBLE)
    project.write("test_x.py", "def test_a(): pass\n")

    run = run_pytest("test_x.py::test_a")

    assert (run.code, run.outcomes, run.summary["partial"]) == (3, {"test_a": "PPP"}, True)
    assert "broke in its teardown" in run.text and "outside its tests" in run.text


def test_ctrl_c_keeps_the_finished_trials(project, run_pytest):
    body = "    if nofluke_context.repeat == 2:\n        raise KeyboardInterrupt\n"
    project.write("test_x.py", f"def test_a(nofluke_context):\n{body}")

    run = run_pytest()

    assert (run.code, run.outcomes, run.summary["verdict"]) == (130, {"test_a": "P--"}, "untrusted")


@pytest.mark.parametrize(
    "conftest",
    [
        pytest.param("sys.exit(0)", marks=pytest.mark.cold),
        "def pytest_sessionstart(): pytest.exit('no key', returncode=0)",
        "def pytest_sessionfinish(): pytest.exit('done', returncode=0)",
        "def pytest_runtest_call(): os._exit(0)",
        pytest.param(
            "import ctypes\ndef pytest_runtest_call(): ctypes.CDLL(None).exit(0)",
            marks=[
                pytest.mark.cold,
                pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc"),
            ],
        ),
    ],
)
def test_leaving_early_with_code_0_is_not_green(project, run_pytest, conftest):
    project.write("conftest.py", f"import os, sys, pytest\n{conftest}\n")
    project.write("test_x.py", "def test_a(): pass\n")

    run = run_pytest()

    assert run.code == 3 and "untrusted" in run.text.lower()


LEAKS_ONCE = """
import multiprocessing

import pytest


@pytest.fixture
def sandbox(nofluke_context):
    yield
    if nofluke_context.repeat == 2:
        raise RuntimeError("it would not stop")


def test_leaks(sandbox):
    pass


def test_a_forked_child_keeps_its_exit_code():
    child = multiprocessing.get_context("fork").Process()
    child.start()
    child.join()
    assert child.exitcode == 0
"""


def test_one_broken_teardown_is_not_green_where_errors_are_allowed(project, run_pytest):
    project.write("nofluke.toml", "[gate]\nmax_error_share = 0.5\n")
    project.write("test_x.py", LEAKS_ONCE)

    run = run_pytest()

    assert (run.code, list(run.outcomes.values())) == (3, ["PEP", "PPP"])
    assert [reason["cases"] for reason in run.summary["reasons"]] == [["test_x.py::test_leaks"]]
