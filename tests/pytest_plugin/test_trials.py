"""What one trial is, and what pytest's reporters hear of it."""

from collections import Counter
from xml.etree import ElementTree

KEY = "a-key-from-a-fixture"

EVERY_KIND = f'''
import asyncio
import unittest

import pytest

from events import log

pytestmark = pytest.mark.nofluke(group="all", tags="module")
calls = []


@pytest.fixture(scope="module")
def wide():
    log("wide up")
    yield
    log("wide down")


@pytest.fixture
def fresh(wide):
    log("fresh up")
    yield []
    log("fresh down")


@pytest.fixture
def broken():
    raise ValueError("no database")


@pytest.fixture
def leaks():
    yield
    raise ValueError("still open")


@pytest.fixture
def verifies():
    yield
    assert False, "the tool was never called"


@pytest.mark.nofluke(repeats=2, tags=["own"], group="billing")
@pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.nofluke(repeats=4))])
def test_parameters(n, fresh, nofluke_context):
    assert not fresh and nofluke_context.input == {{"n": n}}
    fresh.append(n)
    assert nofluke_context.repeat != 3


@pytest.mark.asyncio
async def test_async(nofluke_context):
    await asyncio.sleep(0)
    assert nofluke_context.repeat != 2


class TestClass:
    @pytest.mark.asyncio
    async def test_new_instance(self):
        assert not hasattr(self, "used")
        self.used = True


class Old(unittest.TestCase):
    def test_unittest(self):
        calls.append(1)
        self.assertNotEqual(len(calls), 1)


def test_subtests(subtests, nofluke_context):
    with subtests.test():
        assert nofluke_context.repeat != 2


def test_setup(broken):
    pass


def test_teardown(leaks):
    pass


def test_teardown_asserts(verifies):
    pass


def test_secret(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "{KEY}")
    raise ValueError("refused {KEY} at https://me:hunter2@example.invalid")


@pytest.mark.skip
def test_skipped():
    pass


@pytest.mark.xfail
def test_xfail(nofluke_context):
    assert nofluke_context.repeat == 1


@pytest.mark.xfail(strict=True)
def test_strict_xpass():
    pass


def test_sometimes_skips(nofluke_context):
    if nofluke_context.repeat == 1:
        pytest.skip("bad luck")


def test_last(wide):
    log("last")
    assert False, "ConnectionError: 429"
'''


def test_each_kind_of_test_gives_its_trials(project, run_pytest):
    project.write("test_kinds.py", EVERY_KIND)
    project.write("doc.py", 'A = 1\n\ndef f():\n    """\n    >>> A\n    1\n    """\n')

    run = run_pytest("--doctest-modules", plugins=["nofluke", "asyncio"])

    assert run.outcomes == {
        "doc.f": "PPP",
        "test_parameters[1]": "PP",
        "test_parameters[2]": "PPFP",
        "test_async": "PFP",
        "TestClass::test_new_instance": "PPP",
        "Old::test_unittest": "FPP",
        "test_subtests": "PFP",
        "test_setup": "EEE",
        "test_teardown": "EEE",
        "test_teardown_asserts": "FFF",
        "test_secret": "FFF",
        "test_strict_xpass": "FFF",
        "test_sometimes_skips": "-PP",
        "test_last": "FFF",
    }
    assert run.code == 3 and run.summary["retries"]["total"] == 0
    assert Counter(run.events) == {
        "wide up": 1,
        "wide down": 1,
        "fresh up": 6,
        "fresh down": 6,
        "last": 3,
    }
    assert run.events[-1] == "wide down"
    case = run.cases["test_parameters[2]"]
    assert (case["group"], case["tags"]) == ("billing", ["module", "own"])
    assert case["source"].startswith("test_kinds.py:")
    assert "2 tests gave no trial, being skipped or xfail" in run.text
    assert "7 failed, 6 passed, 1 skipped, 1 xpassed, 3 errors" in run.text
    stored = (run.folder / "trials.jsonl").read_text()
    assert "refused ***" in stored and KEY not in stored and "hunter2" not in stored
    assert "no database" in stored and "no database" not in str(run.summary)


JUNIT = """
import pytest

faults = [ConnectionResetError("reset")]


@pytest.mark.parametrize("n", ["a", "b"])
def test_flaky(n, nofluke_context, record_property):
    record_property("model", "m")
    assert n == "a" or nofluke_context.repeat % 2


@pytest.mark.nofluke(must_pass=True)
def test_retried():
    if faults:
        raise faults.pop()


def test_outage():
    raise ConnectionResetError("reset")


@pytest.mark.skip
def test_skipped():
    pass
"""


def test_junit_lists_each_trial_and_imports_back_with_the_same_counts(project, run_pytest):
    project.write("test_x.py", JUNIT)
    project.write("nofluke.toml", "repeats = 4\n[retry]\ndelay = 0\ncount = 1\n")

    run = run_pytest("--junitxml=junit.xml")

    suite = ElementTree.parse(project.path / "junit.xml").find("testsuite")
    tests = {test.get("name"): [child.tag for child in test] for test in suite}
    assert len(tests) == len(suite) == 17
    counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["17", "2", "4", "1"]
    assert tests["test_flaky[b-2-4]"] == ["properties", "failure"]
    assert tests["test_flaky[b-3-4]"] == []
    imported = project.nofluke("import", "junit.xml", "--json").json
    assert {name: case["outcomes"] for name, case in imported["cases"].items()} == {
        name: case["outcomes"] for name, case in run.summary["cases"].items()
    }
    required = [name for name, case in imported["cases"].items() if case.get("must_pass")]
    assert required == ["test_x.py::test_retried"]
    assert imported["retries"]["total"] == run.summary["retries"]["total"] == 5
