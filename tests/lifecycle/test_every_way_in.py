"""Every way in goes through the same troubles, and none of them may end in a green."""

import fcntl
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from support.suites import case, run, write_suite

from nofluke.commands.accept import accept_run
from nofluke.commands.gate import gate_run
from nofluke.commands.merge import merge_runs
from nofluke.commands.run import resume_run
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.store.index import find_run

# The file `mood` says how it answers. When it hangs, case a has failed already.
AGENT = """
import pathlib, time

def answer(name):
    mood = pathlib.Path("mood").read_text()
    if mood == "outage":
        raise ConnectionResetError("reset")
    if mood == "hangs" and name == "b":
        time.sleep(200)
    return "no" if mood != "well" and name == "a" else "ok"
"""
TESTS = """
import pytest
from agent import answer

@pytest.mark.parametrize("name", "ab")
def test_answer(name):
    assert answer(name) == "ok"
"""
TOOL = """
import os, pathlib, time
mood = pathlib.Path("mood").read_text()
if mood == "hangs" and os.path.exists("ran"):
    time.sleep(200)
pathlib.Path("ran").write_text("") if mood == "hangs" else None
rows = {"well": "a,true,\\nb,true,", "outage": "a,,reset\\nb,,reset"}
rows = rows.get(mood, "a,false,\\nb,true,")
pathlib.Path("results.csv").write_text(f"case,passed,error\\n{rows}\\n")
"""
NOFLUKE = f"{sys.executable} -m nofluke"


class Way(NamedTuple):
    command: str
    can_resume: bool = False


WAYS = {
    "run": Way(f"{NOFLUKE} run", True),
    "merge": Way(f"{NOFLUKE} run --shard 1/1 --out $$ ; {NOFLUKE} merge $$", True),
    "pytest": Way(f"{sys.executable} -m pytest --nofluke -p no:cacheprovider"),
    "exec": Way(f"{NOFLUKE} exec --report results.csv -- {sys.executable} tool.py"),
    "import": Way(f"{sys.executable} tool.py; {NOFLUKE} import results.csv && {NOFLUKE} gate"),
}


class Job:
    """One CI job, which can be run again."""

    def __init__(self, project, way):
        self.project, self.way, self.attempt = project, WAYS[way], 0
        top, bar = "repeats = 2\nconcurrency = 1", "[gate]\nmin_pass_rate = 1"
        write_suite(project, [case("a", "a"), case("b", "b")], AGENT, top=top, tables=bar)
        project.write("test_agent.py", TESTS)
        project.write("tool.py", TOOL)

    def start(self, mood, prefix=""):
        self.project.write("mood", mood)
        self.attempt += 1
        job = {"GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": str(self.attempt)}
        return subprocess.Popen(
            ["sh", "-c", prefix + self.way.command],
            cwd=self.project.path,
            env=os.environ | job,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def ends_with(self, mood):
        return self.start(mood).wait(200)

    def killed_after_a_failure(self):
        process, deadline = self.start("hangs", "exec "), time.monotonic() + 120
        while not any(b'"fail"' in p.read_bytes() for p in self.project.path.rglob("trials.jsonl")):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        process.kill()
        process.wait()
        # A warm start's fork dies a moment after its stand-in, and holds the run until then.
        for path in self.project.path.rglob("trials.jsonl"):
            with path.open() as journal:
                fcntl.flock(journal, fcntl.LOCK_EX)


def refusal(function, *arguments):
    with pytest.raises(UsageError) as caught:
        function(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("way", WAYS)
def test_no_trouble_ends_in_a_green(here, way):
    job = Job(here, way)
    assert job.ends_with("well") == 0
    green = find_run(None)

    if way != "import":  # which takes no trial, and so has no moment in which to lose one
        job.killed_after_a_failure()
        killed = gate_run(None)
        assert killed.summary.run_id != green.summary.run_id
        assert killed.summary.verdict != "pass"
        assert any(case.failures for case in killed.summary.cases.values())

        here.write("mood", "well")
        if way == "run":
            assert resume_run(str(killed.folder), RunOptions()).summary.verdict == "fail"
        elif way == "merge":
            assert merge_runs([str(killed.folder)], RunOptions()).summary.verdict == "fail"
        else:
            assert "cannot be continued" in refusal(resume_run, str(killed.folder), RunOptions())
        assert job.ends_with("well") == 1

    assert job.ends_with("outage") in ((3,) if way == "import" else (1, 3))

    latest = find_run(None)
    if job.way.can_resume:
        (latest.folder / "trials.jsonl").write_text("")
        assert "lacks trials" in refusal(resume_run, str(latest.folder), RunOptions())
    summary = latest.folder / "summary.json"
    for size in (300, 0):
        os.truncate(summary, size)
        assert "the latest run cannot be read" in refusal(gate_run, None)


def test_a_killed_attempts_failure_reaches_the_next_machine(here, tmp_path):
    job = Job(here, "run")
    here.write(".gitignore", "mood\n__pycache__\n")
    here.commit()
    here.git("init", "--bare", str(tmp_path / "origin"))
    here.git("remote", "add", "origin", str(tmp_path / "origin"))
    job.killed_after_a_failure()

    assert here.nofluke("history", "push").code == 0
    (here.path / ".nofluke").rename(tmp_path / "the first machine")
    assert here.nofluke("history", "pull").code == 0

    assert job.ends_with("well") == 1


def test_a_run_killed_while_its_code_loads_is_the_latest_and_a_mistake_is_no_run(here):
    write_suite(here, [case("a")], "def answer(text):\n    return 'ok'\n")
    green = here.nofluke("run", "--json").json["run_id"]

    here.write("agent.py", "import nothing_of_that_name\n")
    assert here.nofluke("run", "--out", "out").code == 2
    assert find_run(None).summary.run_id == green and not (here.path / "out").exists()

    here.write("agent.py", "import os\nos.kill(os.getppid(), 9)\n")
    assert here.nofluke("run").code == -9
    assert gate_run(None).summary.verdict == "untrusted"


def test_a_resume_keeps_its_baseline_and_its_pooling(here):
    Job(here, "run")
    here.write("mood", "well")
    first = run(here, label="good").summary["run_id"]
    stopped = run(here, baseline="good", max_trials=1)
    here.write("mood", "wrong")
    run(here, label="good")
    here.write("mood", "well")

    resumed = resume_run(str(stopped.folder), RunOptions()).summary
    assert (resumed.verdict, resumed.asked.baseline_run) == ("pass", first)

    here.write("mood", "wrong")
    run(here)
    here.write("mood", "well")
    here.nofluke("run", "--pool", "--max-trials", 1, "--out", "pooled")
    assert resume_run("pooled", RunOptions()).summary.verdict == "fail"


def test_a_damaged_run_hides_only_its_own_label(here):
    Job(here, "run")
    here.write("mood", "well")
    run(here, label="other"), run(here, label="nightly")
    os.truncate(run(here, label="nightly").folder / "summary.json", 300)

    assert gate_run("other").summary.verdict == "pass"
    assert "the latest run cannot be read" in refusal(gate_run, "nightly")


def test_accepts_at_once_lose_nothing(here):
    for name in "abcd":
        write_suite(here, [case(f"c{n}") for n in range(50)], at=f"{name}/")
        config = (here.path / name / "nofluke.toml").read_text()
        here.write(f"{name}.toml", config.replace("cases.jsonl", f"{name}/cases.jsonl"))
        here.write("agent.py", "def answer(text): return text")
        run(here, f"{name}.toml", label=name, repeats=1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(accept_run, "abcd"))

    assert len(json.loads((here.path / "nofluke.baseline.json").read_text())["suites"]) == 4
