"""What a run starts ends with the run, however it detaches itself. Nothing else is ended."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from support.suites import case, write_suite

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

# Each way writes the detached process's id to the file `pids`, or to the one that it is given.
DETACH = """
import os, pathlib, subprocess, sys, time

def note(pid, name="pids"):
    with (pathlib.Path(__file__).parent / name).open("a") as file:
        print(pid, file=file)

def new_session(name="pids"):
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    note(subprocess.Popen(["/bin/sleep", "90"], start_new_session=True, env={}, **quiet).pid, name)

def double_fork():
    if (child := os.fork()) == 0:
        if (grandchild := os.fork()) == 0:
            os.closerange(0, 3)
            time.sleep(90)
        else:
            note(grandchild)
        os._exit(0)
    os.waitpid(child, 0)

def answer(then):
    new_session()
    double_fork()
    if then == "crash":
        os._exit(1)
    time.sleep(90 if then == "hang" else 0)
    return "ok"

def check(output):
    return answer("") == "ok"

if __name__ == "__main__":
    print(answer(sys.argv[1] if sys.argv[1:] else sys.stdin.read()))
    pathlib.Path("results.csv").write_text("case,passed\\na,true\\n")
"""
PYTHON, COMMAND = 'python = "agent:answer"', 'command = ["python", "agent.py"]'
NOFLUKE = [sys.executable, "-m", "nofluke"]
API = [sys.executable, "-c", "import nofluke; nofluke.run('.')"]
EXEC = [*NOFLUKE, "exec", "--report", "results.csv"]


@pytest.fixture
def started(project):
    """Gives the processes that a file lists, and ends them after the test."""
    seen = set()

    def listed(name="pids"):
        file, processes = project.path / name, []
        pids = file.read_text().split() if file.exists() else []
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                processes.append(psutil.Process(int(pid)))
        seen.update(processes)
        return len(pids), processes

    yield listed
    for process in seen:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return alive


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds()


def all_end(started):
    count, processes = started()
    return count >= 2 and eventually(lambda: not running(processes))


@pytest.mark.parametrize(
    ("target", "then", "timeout"),
    [
        pytest.param(PYTHON, "", 60, marks=pytest.mark.cold),
        (PYTHON, "crash", 60),
        (PYTHON, "hang", 1),
        (COMMAND, "", 60),
    ],
)
def test_what_a_target_detaches_ends_with_the_run(project, started, target, then, timeout):
    cases = [case("a", then, timeout=timeout)]
    write_suite(project, cases, DETACH, target=target, top="concurrency = 1\nrepeats = 2")

    done = project.nofluke("run", "--json")

    assert done.json["cases"]["a"]["outcomes"] == ("FF" if then else "PP")
    assert all_end(started)


@pytest.mark.parametrize("check", [{"python": "agent:check"}, {"command": ["python", "agent.py"]}])
def test_so_does_what_a_check_detaches(project, started, check):
    write_suite(project, [case("a", "ok", check)], DETACH, target='command = "cat"')

    assert project.nofluke("run", "--repeats", "1").code == 0
    assert all_end(started)


@pytest.mark.cold
def test_so_does_what_the_runner_of_exec_detaches_but_not_a_set_up_step(project, started):
    project.write("agent.py", DETACH)
    setup = [sys.executable, "-c", "import agent; agent.new_session('server')"]

    assert project.nofluke("exec", "--setup", "--", *setup).code == 0
    project.run(*EXEC, "--", sys.executable, "agent.py", "")

    assert all_end(started)
    assert len(running(started("server")[1])) == 1


@pytest.mark.parametrize(
    ("command", "target", "how"),
    [
        ([*NOFLUKE, "run"], PYTHON, signal.SIGINT),
        ([*NOFLUKE, "run"], PYTHON, signal.SIGKILL),
        ([*NOFLUKE, "run"], COMMAND, signal.SIGKILL),
        (API, PYTHON, signal.SIGKILL),
        ([*EXEC, "--", sys.executable, "agent.py", "hang"], PYTHON, signal.SIGKILL),
    ],
)
@pytest.mark.cold
def test_it_also_ends_when_nofluke_is_stopped(project, started, command, target, how):
    write_suite(project, [case("a", "hang")], DETACH, target=target, top="repeats = 1")

    with subprocess.Popen(command, cwd=project.path, stderr=subprocess.DEVNULL) as run:
        assert eventually(lambda: started()[0] == 2)
        os.kill(run.pid, how)

    assert all_end(started)


CALLER = """
import pathlib, resource, subprocess, sys, threading, time
import agent, nofluke

def meanwhile():
    while not pathlib.Path("pids").exists():
        time.sleep(0.01)
    agent.new_session("callers")
    started.set()

def answer(then):
    agent.pool = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    detach(then)
    started.wait()
    return "ok"

started, detach, agent.answer = threading.Event(), agent.answer, answer
threading.Thread(target=meanwhile).start() if sys.argv[1] == "threads" else started.set()
agent.new_session("callers")
limit = resource.prlimit(0, 10)
assert nofluke.run(".")
agent.new_session("callers")
assert resource.prlimit(0, 10) == limit and agent.pool.poll() is None
print("done", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(("kind", "own"), [("alone", 2), ("threads", 3)])
def test_a_calling_program_keeps_its_own_processes(project, started, kind, own):
    write_suite(project, [case("a", "")], DETACH, top="repeats = 1")
    project.write("caller.py", CALLER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with subprocess.Popen([sys.executable, "caller.py", kind], cwd=project.path, **pipes) as caller:
        assert caller.stdout.readline() == b"done\n"
        assert all_end(started)

    assert len(running(started("callers")[1])) == own
