"""The steps that every trial goes through, whether its call is a target or a pytest test."""

import os
import resource
import subprocess
import sys
from contextlib import closing

from support.suites import case, run, trials_in, write_suite

from nofluke.model.transcript import Transcript
from nofluke.model.usage import Usage
from nofluke.retry.ledger import MemoryLedger
from nofluke.store.journal import read_trials
from nofluke.suite.loader import load_suite
from nofluke.targets.context import TrialState
from nofluke.targets.imports import Imports
from nofluke.targets.process import Processes
from nofluke.trial.assembly import load_graders, suite_grader
from nofluke.trial.capture import Capture
from nofluke.trial.pipeline import as_trial
from nofluke.workers.guard import Guard

REFUNDER = """
    from nofluke import Reply
    def answer(text):
        return Reply("Refunded in 10 days.", tool_calls=["refund"], input_tokens=7)
"""
GRADERS = """
from nofluke import Reply
def called_refund(output, context):
    return [call.name for call in context.tool_calls] == ["refund"]
def judge(prompt):
    return Reply({"score": float("10 days" in prompt)}, input_tokens=2)
"""


def graded_again(project, stored):
    """Grade a stored trial by the project's checks as they are now."""
    suite = load_suite(project.path / "nofluke.toml", {})
    capture = Capture(
        Transcript(stored.output, stored.output, stored.steps, stored.tool_calls),
        usage=Usage(input_tokens=stored.target_usage.input_tokens),
        seconds=stored.seconds,
        attempts=stored.attempts[:1],
    )
    processes, ledger = Processes(), MemoryLedger(suite.config.retry, 1)
    with Imports([project.path]) as imports, closing(Guard()) as guard:
        graders = load_graders(suite, imports, processes)
        grader = suite_grader(suite, graders, guard, processes, ledger)
        graded = guard.loop.wait_for(grader.grade(capture, TrialState(suite.cases[stored.case])))
    return as_trial(stored.request, capture, graded)


def test_a_stored_trial_is_graded_again_with_no_target(project):
    def write(phrase, agent):
        expect = {"must_contain": phrase, "python": "graders:called_refund", "judge": "Is kind."}
        tables = '[judge]\npython = "graders:judge"'
        write_suite(project, [case("a", expect=expect)], agent, top="repeats = 1", tables=tables)

    project.write("graders.py", GRADERS)
    write("10 days", REFUNDER)
    (stored,) = read_trials(run(project).folder)

    write("10 days", "raise SystemExit('the target was loaded')")
    same = graded_again(project, stored)
    write("5 days", "raise SystemExit('the target was loaded')")
    edited = graded_again(project, stored)

    assert (stored.outcome, stored.input_tokens, len(stored.checks)) == ("pass", 7 + 2, 3)
    assert same == stored
    assert edited.outcome == "fail"
    assert [check.outcome for check in edited.checks] == ["fail", "pass", "pass"]


def run_its_test(project):
    command = [sys.executable, "-m", "pytest", "-p", "nofluke", "--nofluke", "--nofluke-out=tests"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=project.path, env=env, capture_output=True)


SHAKY = """
    import asyncio, os
    from nofluke import Reply
    faults = [ConnectionResetError("reset")]
    def answer(text, context):
        asyncio.run(asyncio.sleep(0))
        (context.workdir / f"{len(faults)} faults left").touch()
        if faults:
            raise faults.pop()
        files = str(os.listdir(context.workdir))
        return Reply(files, tool_calls=["search"], cost_usd=0.5, metrics={"recall": 1})
"""
ITS_TEST = """
import threading, agent
def test_it(nofluke_context):
    assert threading.current_thread() is threading.main_thread()
    nofluke_context.record(agent.answer("ok", nofluke_context))
"""


def test_a_suite_and_a_test_store_the_same_trial_for_the_same_agent(project):
    write_suite(project, [case("a", expect={"must_contain": "0 faults"})], SHAKY, top="repeats = 1")
    project.write("test_x.py", ITS_TEST)

    (from_suite,) = run(project).trials
    run_its_test(project)
    (from_test,) = trials_in(project.path / "tests")

    own = dict.fromkeys(("case", "checks", "seconds", "returned", "unkept"))
    assert from_suite | own == from_test | own
    assert (from_test["outcome"], from_test["output"]) == ("pass", "['0 faults left']")
    assert [attempt["decision"] for attempt in from_test["attempts"]] == ["retried", None]


SWALLOWER = """
    def answer(text, context):
        try:
            return str(context.workdir)
        except OSError:
            return "sorry"
"""


def test_no_space_for_the_working_folder_is_not_blamed_on_the_target(project):
    write_suite(project, [case("a", workspace="files")], SWALLOWER)
    project.write("files/big.txt", "x" * 2_000_000)

    done = subprocess.run(
        [sys.executable, "-m", "nofluke", "run", "--out", "out"],
        cwd=project.path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000)),
    )

    assert done.returncode == 2, done.stdout + done.stderr
    assert "cannot be written" in done.stderr
    assert not list(project.path.glob("out/trials.jsonl")) or not trials_in(project.path / "out")
