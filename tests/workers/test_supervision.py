"""From the command line, the user's code costs trials and nothing more."""

import os
import signal
import subprocess
import sys
from collections import Counter

import pytest
from support.suites import case, trials_in, write_suite

BAR = "[gate]\nmin_pass_rate = 1"

# Each input names a way to misbehave. `together` has all trials under way before one does.
UNRULY = """
    import atexit, ctypes, os, pathlib, re, signal, sys, time
    atexit.register(lambda: os._exit(0))
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    ACTS = {
        "exit": lambda: os._exit(0),
        "native": lambda: ctypes.CDLL(None).exit(0),
        "handler": lambda: (os.kill(os.getpid(), signal.SIGINT), time.sleep(60)),
        "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
        "gil": lambda: re.match(r"(a+)+$", "a" * 80 + "!"),
    }
    def calls():
        return pathlib.Path("calls").read_text().split()
    def answer(text, context):
        with open("calls", "a") as log:
            log.write(context.case_id + "\\n")
        is_first = calls().count(context.case_id) == 1
        while len(calls()) < context.settings.get("together", 0):
            time.sleep(0.01)
        if text in ACTS:
            ACTS[text]()
        if text == "once" and is_first:
            ACTS["exit"]()
        if text == "wait" and is_first:
            time.sleep(60)
        return "no" if text == "wrong" else "ok"
    def crash(output):
        os._exit(0)
"""


def outcomes(project, *arguments):
    done = project.nofluke("run", "--out", "out", "--json", *arguments)
    done.trials = {trial["case"]: trial for trial in trials_in(project.path / "out")}
    return done, {name: trial["outcome"] for name, trial in done.trials.items()}


def test_ending_the_process_fails_that_trial_alone(project):
    cases = [case(name, name) for name in ("exit", "native", "handler", "segfault", "fine")]
    write_suite(project, cases, UNRULY, top="repeats = 1\nconcurrency = 1", tables=BAR)

    done, found = outcomes(project)

    assert (done.code, found.pop("fine"), set(found.values())) == (1, "pass", {"fail"})
    assert "killed by signal 11" in done.trials["segfault"]["message"]
    assert done.trials["native"]["raised"]


def test_a_call_that_keeps_the_gil_overruns_and_its_neighbour_is_taken_again(project):
    cases = [case("gil", "gil", timeout=0.3), case("neighbour", "wait", timeout=10)]
    write_suite(project, cases, UNRULY, top="repeats = 1", tables=BAR)

    done, found = outcomes(project, "--set", "together=2")

    assert (done.code, found["gil"]) == (1, "fail")
    assert "overran its timeout of 0.3 s" in done.trials["gil"]["message"]
    assert done.json["cases"]["neighbour"]["failures"] == 0


def test_neighbours_of_a_crash_are_counted_retries_unless_they_may_have_written(project):
    cases = [case("crash", "exit"), case("safe", "wait"), case("writes", "wait", side_effects=True)]
    write_suite(project, cases, UNRULY, top="repeats = 1", tables=BAR)

    done, found = outcomes(project, "--set", "together=3")

    assert found == {"crash": "fail", "safe": "pass", "writes": "error"}
    assert done.json["retries"]["by_class"] == {"process_lost": 2}
    assert Counter((project.path / "calls").read_text().split())["writes"] == 1


def test_a_crash_that_does_not_come_again_is_no_pass(project):
    write_suite(
        project, [case("a", "once"), case("b", "wait")], UNRULY, top="repeats = 1", tables=BAR
    )

    done, found = outcomes(project, "--set", "together=2")

    assert (done.code, found) == (3, {"a": "error", "b": "error"})


def test_a_check_that_crashes_is_an_error_and_hides_no_wrong_answer(project):
    expect = {"equals": "ok", "python": "agent:crash"}
    cases = [case(name, name, expect) for name in ("right", "wrong")]
    write_suite(project, cases, UNRULY, top="repeats = 1\nconcurrency = 1", tables=BAR)

    assert outcomes(project)[1] == {"right": "error", "wrong": "fail"}


def test_a_process_that_dies_leaves_no_trial_folder(project):
    agent = """
        import os
        def answer(text, context):
            print(context.workdir, flush=True)
            os._exit(1)
    """
    write_suite(project, [case("a")], agent, top="repeats = 2\nconcurrency = 1")
    temporary = project.write("temporary/kept", "").parent

    done = project.nofluke("run", env={"TMPDIR": str(temporary)})

    assert done.err.count("nofluke-trial-") >= 2
    assert [path.name for path in temporary.iterdir()] == ["kept"]


def test_ending_the_process_on_import_is_bad_input(project):
    write_suite(project, [case("a")], "import os\nos._exit(0)\n")

    done = project.nofluke("run")

    assert (done.code, "while it imported the suite's code" in done.text) == (2, True)


@pytest.mark.cold
def test_exit_hooks_run_and_open_files_are_flushed(project):
    agent = """
        import atexit
        log = open("log", "w")
        atexit.register(log.write, "bye")
        def answer(text):
            return text
    """
    write_suite(project, [case("a")], agent)

    assert project.nofluke("run").code == 0
    assert (project.path / "log").read_text() == "bye"


STUCK_WITH_A_CHILD = """
    import re, subprocess
    def answer(text):
        subprocess.Popen(["sleep", "600"])
        print("stuck", flush=True)
        re.match(r"(a+)+$", "a" * 80 + "!")
"""
# The command first fills its stdout, so it goes on only once nofluke is done starting it.
PYTHON, COMMAND = (
    'python = "agent:answer"',
    'command = ["sh", "-c", "seq 99999; exec 2>$PIPE; echo stuck >&2; sleep 600"]',
)


@pytest.mark.parametrize(
    ("target", "how", "code"),
    [
        (PYTHON, signal.SIGTERM, 130),
        (PYTHON, signal.SIGKILL, -signal.SIGKILL),
        (COMMAND, signal.SIGHUP, 130),
        (COMMAND, signal.SIGKILL, -signal.SIGKILL),
    ],
)
@pytest.mark.cold
def test_a_signal_always_works_and_no_child_outlives_the_run(project, tmp_path, target, how, code):
    write_suite(project, [case("a")], STUCK_WITH_A_CHILD, target=target, top="repeats = 1")
    os.mkfifo(pipe := tmp_path / "pipe")
    line = 'exec "$0" -m nofluke run >/dev/null 2>"$PIPE"'
    run = subprocess.Popen(
        ["sh", "-c", line, sys.executable],
        cwd=project.path,
        env=os.environ | {"PIPE": str(pipe)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )

    with pipe.open() as printed:
        assert "stuck\n" in printed
        run.send_signal(how)
        printed.read()  # ends only when every process that holds the pipe has

    assert run.wait() == code


@pytest.mark.parametrize("redirect", [">/dev/full", ">&-", "2>/dev/full"])
@pytest.mark.cold
def test_output_that_cannot_be_written_leaves_the_verdict_as_it_is(project, redirect):
    write_suite(project, [case("a")], "def answer(text):\n    print(text)\n    return text\n")
    line = f'"$0" -m nofluke run {redirect} && "$0" -m nofluke gate {redirect}'

    done = subprocess.run(["sh", "-c", line, sys.executable], cwd=project.path, capture_output=True)

    assert done.returncode == 0
    assert (b"output was lost" in done.stderr) == (redirect == ">/dev/full")


def test_a_closed_pipe_leaves_the_verdict_as_it_is(project):
    write_suite(project, [case("a")])
    reading, writing = os.pipe()
    os.close(reading)

    with os.fdopen(writing, "w") as closed:
        done = subprocess.run(
            [sys.executable, "-m", "nofluke", "run"], cwd=project.path, stdout=closed
        )

    assert done.returncode == 0
