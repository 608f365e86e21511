import json
import random
import resource
import signal
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.chat_server import ChatServer, Status
from support.processes import cold_starts
from support.suites import case, chat, run, trials_in, write_suite

from nofluke import UsageError
from nofluke.commands.run import resume_run
from nofluke.gate.tally import untried
from nofluke.lifecycle.options import RunOptions
from nofluke.model.summary import UNFINISHED
from nofluke.store.runs import open_run, write_summary

MEASURE = "[gate]\nmin_pass_rate = 0"

# Signals nofluke at the call that the environment names, while other trials are under way.
SELF_KILLING = """
    import itertools, os, random, time
    calls = itertools.count(1)
    def answer(text, context):
        with open("calls.log", "a") as log:
            log.write(f"{context.case_id}/{context.repeat}\\n")
        if text == "write":
            context.mark_written()
        if next(calls) == int(os.environ.get("STOP_AT", 0)):
            os.kill(os.getppid(), int(os.environ["SIGNAL"]))
            time.sleep(60)
        return "ok" if random.Random(f"{context.case_id}/{context.repeat}").random() < 0.7 else "no"
"""


def stopped_at(project, call, how=signal.SIGKILL, *arguments):
    return project.nofluke("run", *arguments, env={"STOP_AT": str(call), "SIGNAL": str(int(how))})


def resume(project, monkeypatch, folder="out", **options):
    monkeypatch.chdir(project.path)
    return resume_run(str(folder), RunOptions(**options)).summary


def keys(trials):
    return Counter((trial["case"], trial["repeat"]) for trial in trials)


def test_killed_at_twenty_random_points_every_planned_trial_stands_exactly_once(
    project, monkeypatch
):
    write_suite(project, [case(f"c{n}") for n in range(20)], SELF_KILLING, tables=MEASURE)
    monkeypatch.chdir(project.path)
    unbroken = run(project)

    for call in random.Random(8).sample(range(1, 61), 20):
        out = project.path / f"killed-at-{call}"
        assert stopped_at(project, call, signal.SIGKILL, "--out", out).code == -signal.SIGKILL
        assert json.loads((out / "summary.json").read_text())["verdict"] == "untrusted"
        summary = resume(project, monkeypatch, out)

        assert keys(trials_in(out)) == keys(unbroken.trials)
        assert (summary.trials, summary.verdict) == (60, "pass")
        assert summary.pass_rate.mean == unbroken.summary["pass_rate"]["mean"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.floats(0, 1))
def test_a_journal_cut_at_any_byte_resumes_whole(project, monkeypatch, share):
    write_suite(project, [case(f"é{n}") for n in range(4)], SELF_KILLING, tables=MEASURE)
    monkeypatch.chdir(project.path)
    whole = run(project)
    journal = whole.folder / "trials.jsonl"
    kept = journal.read_bytes()[: int(share * journal.stat().st_size)]
    journal.write_bytes(kept)
    # A kill leaves the summary that the run began with. A finished one would refuse this journal.
    stored = open_run(whole.folder).summary
    cases = {name: untried(each) for name, each in stored.cases.items()}
    write_summary(whole.folder, replace(stored, cases=cases, flags=(UNFINISHED,)))

    resume(project, monkeypatch, whole.folder)

    assert keys(trials_in(whole.folder)) == keys(whole.trials)
    assert journal.read_bytes().startswith(kept[: kept.rfind(b"\n") + 1])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_keeps_what_was_finished(project, how):
    write_suite(
        project, [case("a")], SELF_KILLING, top="concurrency = 1\nrepeats = 9", tables=MEASURE
    )

    with cold_starts():
        done = stopped_at(project, 5, how, "--out", "out")

    assert (done.code, len(trials_in(project.path / "out"))) == (130, 4)
    assert "`nofluke run --resume out`" in done.out
    assert project.nofluke("gate", "out").code == 3
    assert project.nofluke("run", "--resume", "out", "--json").json["trials"] == 9


def test_only_ungraded_trials_run_again_and_a_failure_stays(project, monkeypatch):
    replies = ["ok"] * 7 + ["no", Status(503), Status(503), "ok", "ok"]
    with ChatServer(lambda request: replies[request.nth - 1]) as server:
        write_suite(project, [case("a")], target=chat(server), retry="count = 0", tables=MEASURE)
        assert run(project, repeats=10, out="out").counts("a") == (7, 1, 2)
        with (project.path / "out/trials.jsonl").open("a") as journal:
            journal.write('{"case":"a","repeat":9,"outc')
        summary = resume(project, monkeypatch)

    found = summary.cases["a"]
    assert (found.passes, found.failures, found.errors, summary.trials) == (9, 1, 0, 10)
    assert len(server.requests) == 12


def test_a_blown_budget_is_renewed_and_every_retry_stays_counted(project, monkeypatch):
    with ChatServer(lambda request: Status(503) if request.nth <= 5 else "ok") as server:
        write_suite(
            project, [case("a")], target=chat(server), top="concurrency = 1", retry="budget = 1"
        )
        assert "retry_budget" in run(project, out="out").rules
        summary = resume(project, monkeypatch)

    assert (summary.verdict, summary.retries.total, summary.retries.budget) == ("pass", 2, 2)
    assert "budget was renewed" in summary.notes[-1]


@pytest.mark.parametrize(
    ("fields", "calls"),
    [({"side_effects": True}, 1), ({"input": "write"}, 1), ({"side_effects": "idempotent"}, 2)],
)
def test_a_trial_that_may_have_written_is_not_repeated(project, monkeypatch, fields, calls):
    write_suite(project, [case("a", **fields)], SELF_KILLING, top="concurrency = 1", tables=MEASURE)
    stopped_at(project, 2, signal.SIGKILL, "--out", "out")

    resume(project, monkeypatch)
    summary = resume(project, monkeypatch)

    assert (project.path / "calls.log").read_text().split().count("a/2") == calls
    assert (summary.cases["a"].errors, summary.cases["a"].missing) == (2 - calls, 0)


def test_resume_keeps_the_settings_and_refuses_a_change(project):
    write_suite(project, [case("a"), case("b")])
    project.nofluke("run", "--out", "out", "--set", "model=x", "--case", "a", "--max-trials", 1)

    changed = project.nofluke("run", "--resume", "out", "--set", "model=y")
    assert (changed.code, "the settings changed" in changed.err) == (2, True)
    assert project.nofluke("run", "--resume", "out", "--json").json["trials"] == 3
    project.write("agent.py", "def answer(text):\n    return 'ok!'\n")
    assert "the code changed" in project.nofluke("run", "--resume", "out").err


def test_a_full_disk_is_a_clear_error_and_the_run_resumes(project, monkeypatch):
    write_suite(project, [case("a", "ok" * 2000)], top="repeats = 40")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [sys.executable, "-m", "nofluke", "run", "--out", "out"]
    done = subprocess.run(
        command, cwd=project.path, preexec_fn=small_disk, capture_output=True, text=True
    )

    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "trials.jsonl: cannot be written" in done.stderr and "--resume out" in done.stderr
    assert resume(project, monkeypatch).verdict == "pass"
    assert set(keys(trials_in(project.path / "out")).values()) == {1}


def test_caps_stop_a_run_as_incomplete(project):
    agent = "import nofluke\ndef answer(text):\n    return nofluke.Reply(text, cost_usd=0.25)\n"
    write_suite(project, [case("a")], agent, top="concurrency = 1\nrepeats = 10")

    by_trials, by_cost = run(project, max_trials=7), run(project, max_cost=1)

    assert (by_trials.summary["trials"], by_cost.summary["cost_usd"]) == (7, 1)
    assert {*by_trials.rules, *by_cost.rules} == {"incomplete"}
    assert run(project, max_trials=10).code == 0


def test_two_runs_at_once_do_no_harm_and_one_cannot_be_resumed_while_it_goes(project):
    agent = """
        import os, pathlib, time
        def answer(text):
            print("started", flush=True)
            while not pathlib.Path("go").exists():
                time.sleep(0.01)
            return text
    """
    write_suite(project, [case("a")], agent, top="concurrency = 1")
    command = [sys.executable, "-m", "nofluke", "run", "--label", "twin"]
    quiet = {
        "cwd": project.path,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with subprocess.Popen(command, **quiet) as one, subprocess.Popen(command, **quiet) as other:
        try:
            for twin in (one, other):
                assert "started\n" in twin.stderr
            refused = project.nofluke("run", "--resume", "twin")
        finally:
            project.write("go", "")
        assert (one.wait(), other.wait()) == (0, 0)

    assert (refused.code, "still going" in refused.err) == (2, True)
    assert [len(trials_in(each)) for each in project.path.glob(".nofluke/runs/*")] == [3, 3]


def test_a_masked_setting_must_be_given_again(project, monkeypatch):
    write_suite(project, [case("a")], tables='[settings]\nprompt_key = "old"')
    run(project, out="out", settings={"prompt_key": "new"}, max_trials=1)

    with pytest.raises(UsageError, match="--set prompt_key"):
        resume(project, monkeypatch)
    assert resume(project, monkeypatch, overrides={"prompt_key": "new"}).verdict == "pass"


def test_a_run_resumed_on_other_files_is_not_its_commits_run(project, monkeypatch):
    write_suite(project, [case("a")])
    project.commit()
    stopped = run(project, max_trials=1)
    assert resume(project, monkeypatch, stopped.folder, max_trials=2).dirty is False

    project.write("helper.py", "CHANGED = True")
    project.commit()

    assert resume(project, monkeypatch, stopped.folder).dirty is True


def test_a_renewed_budget_that_is_blown_again_stays_blown(project, monkeypatch):
    agent = """
        import os
        def down():
            raise TimeoutError
        def answer(text, context):
            try:
                context.retry(down)
            except TimeoutError:
                if not os.path.exists("fallback"):
                    raise
            return text
    """
    write_suite(project, [case("a")], agent, top="repeats = 1", retry="budget = 1")
    run(project, out="out")
    project.write("fallback", "")

    for _ in range(2):
        assert [each.rule for each in resume(project, monkeypatch).reasons] == ["retry_budget"]
