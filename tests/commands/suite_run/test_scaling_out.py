import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.suites import case, run, trials_in, write_suite

from nofluke.cli.commands.trials import run_command
from nofluke.commands.merge import merge_runs
from nofluke.commands.run import resume_run, run_suite
from nofluke.lifecycle.options import RunOptions
from nofluke.model.summary import Shard
from nofluke.suite.loader import load_suite

MEASURE = "[gate]\nmin_pass_rate = 0"
SEEDED = """
    import os, pathlib, random, signal, time
    import helper
    faulted = set()
    def answer(text, context):
        draw = random.Random(f"{context.case_id}/{context.repeat}")
        if log := context.settings.get("log"):
            with open(log, "a") as file:
                file.write(f"{context.case_id}/{context.repeat}\\n")
        if text == "kill" and context.repeat == 2:
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
        is_first_attempt = context.idempotency_key not in faulted
        if draw.random() < context.settings.get("faults", 0.06) and is_first_attempt:
            faulted.add(context.idempotency_key)
            raise ConnectionResetError()
        if context.settings.get("drop") == context.case_id and context.repeat % 3 == 0:
            return "no"
        return "ok" if draw.random() < helper.RATE else "no"
"""


def seeded_suite(project, *more, rate=0.7, **options):
    write_suite(project, [*(case(f"c{n}") for n in range(24)), *more], SEEDED, **options)
    project.write("helper.py", f"RATE = {rate}")


def shards(project, count, *arguments):
    return [
        project.nofluke(
            "run", "--shard", f"{n}/{count}", "--out", f"shards/{n}", "--json", *arguments
        )
        for n in range(1, count + 1)
    ]


def figures(summary):
    return [
        summary[key] for key in ("cases", "pass_rate", "trials", "retries", "verdict", "partial")
    ]


def test_the_same_counts_locally_in_three_merged_shards_and_on_dask(project):
    seeded_suite(project, tables=MEASURE)
    local = run(project).summary

    parts = shards(project, 3)
    merged = project.nofluke("merge", "shards/3", "shards/1", "shards/2", "--json")
    on_dask = project.nofluke("run", "--executor", "dask", "--json")

    assert local["retries"]["total"] > 0 and local["flaky"]
    assert figures(merged.json) == figures(local) == figures(on_dask.json)
    assert [(part.code, part.json["verdict"]) for part in parts] == [(0, "untrusted")] * 3
    assert project.nofluke("gate", "shards/1").code == 3

    missing = project.nofluke("merge", "shards/1", "shards/2")
    doubled = project.nofluke("merge", "shards", "shards/2")
    assert (missing.code, "shard 3 of 3 is missing" in missing.err) == (2, True)
    assert (doubled.code, "shard 2 of 3 is given twice" in doubled.err) == (2, True)


def test_shares_are_stable_and_shards_of_other_code_are_refused(project):
    seeded_suite(project, tables=MEASURE)
    before = project.nofluke("run", "--shard", "1/2", "--out", "one", "--json").json["cases"]
    project.write("cases.jsonl", [case("new"), *(case(f"c{n}") for n in reversed(range(24)))])

    after = project.nofluke("run", "--shard", "1/2", "--json").json["cases"]
    project.nofluke("run", "--shard", "2/2", "--out", "two")

    assert after.keys() - {"new"} == before.keys()
    assert "differs from the first shard in its cases" in project.nofluke("merge", "one", "two").err


def test_the_retry_budget_holds_for_the_shards_together(project):
    seeded_suite(project, tables=f"[settings]\nfaults = 1\n{MEASURE}", retry="budget = 71")

    assert [part.code for part in shards(project, 2)] == [0, 0]
    assert project.nofluke("merge", "shards", "--json").rules == ["retry_budget"]


def with_baseline(project):
    seeded_suite(project, rate=1, retry="budget = 500")
    run(project, repeats=60)
    assert project.nofluke("accept").code == 0


def test_merge_confirms_the_suspects_of_all_shards(project):
    with_baseline(project)
    parts = shards(project, 2, "--set", "drop=c5")

    merged = project.nofluke("merge", "shards", "--json")

    assert sum(part.json["trials"] for part in parts) == 24 * 3 < merged.json["trials"]
    assert (merged.code, [each["case"] for each in merged.json["regressions"]]) == (1, ["c5"])


@contextmanager
def cluster(folder):
    """A real scheduler, with its default of running lost tasks again, and two workers."""
    dask = [
        sys.executable,
        "-m",
        "distributed.cli.dask_{}",
        "--host",
        "127.0.0.1",
        "--no-dashboard",
    ]
    dask += ["--dashboard-address", "127.0.0.1:0"]
    folder.mkdir()
    with ExitStack() as stack:

        def start(role, *arguments):
            command = [word.format(role) for word in dask] + list(arguments)
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def line_with(process, words):
            return next(line for line in process.stderr if words in line)

        address = line_with(start("scheduler", "--port", "0"), "Scheduler at:").split()[-1]
        workers = [start("worker", address, "--no-nanny", "--nthreads", "1") for _ in range(2)]
        for worker in workers:
            line_with(worker, "Registered to:")
        yield address


@pytest.mark.cold
def test_on_a_joined_cluster_suspects_are_confirmed_and_a_lost_trial_is_an_error(project, tmp_path):
    with_baseline(project)
    project.write("cases.jsonl", [*(case(f"c{n}") for n in range(24)), case("killer", "kill")])
    log = tmp_path / "calls.log"

    with cluster(tmp_path / "cluster") as address:
        settings = ("--set", "drop=c5", "--set", f"log={json.dumps(str(log))}")
        done = project.nofluke("run", "--executor", address, "--out", "out", "--json", *settings)

    assert done.json["cases"]["killer"]["outcomes"] == "PEP"
    assert log.read_text().split().count("killer/2") == 1
    errors = [trial for trial in trials_in(project.path / "out") if trial["outcome"] == "error"]
    assert all("worker that ran the trial was lost" in trial["message"] for trial in errors)
    assert done.json["cases"]["c5"]["confirmation"]["failures"] > 0
    assert done.code == 1


def test_a_worker_refuses_code_that_differs_from_the_fingerprint(project, here):
    from nofluke import UsageError
    from nofluke.model.summary import Fingerprint
    from nofluke.workers.workload import WorkloadFiles

    write_suite(project, [case("a")])
    stale = Fingerprint(**run(project).summary["fingerprint"])
    project.write("agent.py", "def answer(text):\n    return 'other'\n")
    spec = WorkloadFiles(project.path / "nofluke.toml", [project.path], {}, 3, "id", ["a"], stale)

    with pytest.raises(UsageError, match="the code that reached the worker differs"):
        spec.load()


def test_against_runs_the_bases_code_on_todays_cases_and_cleans_up(project):
    seeded_suite(project, rate=1, retry="budget = 500")
    base = project.commit()
    project.write("helper.py", "RATE = 1\n")
    assert project.nofluke("run", "--against", "main").code == 0

    project.write(
        "agent.py",
        (project.path / "agent.py")
        .read_text()
        .replace("helper.RATE", "(0.2 if text == 'new' else 1)"),
    )
    project.write("cases.jsonl", [*(case(f"c{n}") for n in range(24)), case("added", "new")])
    done = project.nofluke("run", "--against", "main", "--json")

    assert (done.code, done.json["against"]) == (1, base)
    assert [each["case"] for each in done.json["regressions"]] == ["added"]
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert "git knows no commit" in project.nofluke("run", "--against", "nowhere").err


@pytest.mark.parametrize(
    "target", ['python = "agent:answer"', 'command = ["python", "agent.py"]'], ids=["py", "command"]
)
def test_the_base_does_not_import_todays_code_through_an_install(project, monkeypatch, target):
    agent = """
        from core import reply
        def answer(text):
            return reply.TEXT
        if __name__ == "__main__":
            print(reply.TEXT)
    """
    write_suite(project, [case("a")], agent, target=target)
    project.write("lib/core/__init__.py", "")
    project.write("lib/core/reply.py", "TEXT = 'ok'")
    project.commit()
    project.write("lib/core/reply.py", "TEXT = 'wrong'")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "lib"))

    found = project.nofluke("run", "--against", "main", "--json").json["cases"]["a"]

    assert (found["passes"], found["reference"]["failures"]) == (0, 0)
    assert found["reference"]["passes"] > 0


def test_an_empty_against_is_refused():
    done = CliRunner().invoke(run_command, ["--against", ""])

    assert (done.exit_code, "it is empty" in done.output) == (2, True)


def shard_in_process(index, count, out):
    options = RunOptions(shard=Shard(index, count), out=Path(out))
    return run_suite(load_suite(Path("nofluke.toml")), options).summary


@pytest.mark.parametrize("record_is_with", ["shard", "merge"])
def test_running_a_shard_again_in_ci_cancels_no_must_pass_failure(
    project, monkeypatch, tmp_path, record_is_with
):
    agent = "import os\ndef answer(text):\n    return os.environ['REPLY']\n"
    write_suite(project, [case("a", must_pass=True)], agent)
    project.commit()
    monkeypatch.chdir(project.path)

    def job(attempt, reply, has_record):
        home = tmp_path / ("kept" if has_record else "fresh")
        given = {"ACTIONS": "true", "RUN_ID": "7", "RUN_ATTEMPT": str(attempt)}
        for name, value in given.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        monkeypatch.setenv("REPLY", reply)
        monkeypatch.setenv("NOFLUKE_HOME", str(home))

    job(1, "no", has_record=True)
    shard_in_process(1, 1, tmp_path / "first")
    job(2, "ok", has_record=record_is_with == "shard")
    shard_in_process(1, 1, tmp_path / "second")
    job(2, "ok", has_record=record_is_with == "merge")
    merged = merge_runs([str(tmp_path / "second")], RunOptions())
    resumed = resume_run(str(merged.folder), RunOptions())

    for summary in (merged.summary, resumed.summary):
        assert [(each.rule, each.cases) for each in summary.reasons] == [("must_pass", ("a",))]


def test_resuming_a_merged_run_repeats_no_side_effect(project, monkeypatch):
    agent = "def answer(text):\n    with open('calls', 'a') as log:\n        log.write('x')\n"
    write_suite(project, [case("a", side_effects=True)], agent + "    raise TimeoutError\n")
    monkeypatch.chdir(project.path)
    shard_in_process(1, 1, "one")

    resume_run(str(merge_runs(["one"], RunOptions()).folder), RunOptions())

    assert (project.path / "calls").read_text() == "xxx"
