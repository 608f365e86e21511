"""A project that release d90259c was used in for a day (see record.py) goes on under today's."""

import json
import shutil
import sys
from collections import Counter

import pytest
from compatibility.record import PLACE
from compatibility.surface import HERE
from conftest import Project
from support.suites import trials_in

STORED = HERE / "d90259c"
RUNS = {
    json.loads(file.read_text())["label"]: file.parent
    for file in STORED.glob("home/runs/*/summary.json")
}


def summary_of(label):
    return json.loads((RUNS[label] / "summary.json").read_text())


def stored_counts(label):
    """A killed run's summary is only its plan, so its counts are those of its journal."""
    if label != "killed":
        return counts(summary_of(label))
    taken = Counter((trial["case"], trial["outcome"]) for trial in trials_in(RUNS[label]))
    return {
        name: (taken[name, "pass"], taken[name, "fail"], taken[name, "error"])
        for name in summary_of(label)["cases"]
    }


@pytest.fixture
def clone(project, monkeypatch):
    """The repository alone, with main checked out."""
    monkeypatch.setenv("CALLS", str(project.write("../calls", "")))
    project.git("init", "-b", "main")
    commits = (STORED / "repository.txt").read_text()
    assert project.run("git", "fast-import", "--quiet", input=commits).code == 0
    project.git("reset", "--hard")
    return project


@pytest.fixture
def used(clone):
    """The repository, with all that the release stored beside it."""
    for name in ("home", "kept", "shards"):
        shutil.copytree(STORED / name, clone.path / name.replace("home", ".nofluke"))
    clone.write(".nofluke/.gitignore", "*\n")
    for file in clone.path.glob(".nofluke/runs/*/location"):
        file.write_text(file.read_text().replace(PLACE, str(clone.path)))
    return clone


def calls(project):
    return (project.path.parent / "calls").read_text().splitlines()


def counts(summary):
    return {
        name: (case["passes"], case["failures"], case["errors"])
        for name, case in summary["cases"].items()
    }


@pytest.mark.parametrize("label", ["main", "against", "pytest", "exec", "import", "killed"])
def test_a_run_of_each_origin_is_judged_as_it_was_and_reported(used, label):
    verdict = summary_of(label)["verdict"]

    now = used.nofluke("gate", label, "--no-pool", "--json").json
    reported = used.nofluke("report", label, "--html", "r.html", "--junit", "r.xml")

    assert (now["verdict"], counts(now), reported.code) == (verdict, stored_counts(label), 0)
    assert [each["case"] for each in now["regressions"]] == ["refund"] * (label == "against")


def test_a_killed_run_is_untrusted(used):
    now = used.nofluke("gate", "killed", "--json")

    assert (now.code, now.json["cases"]["fees"]["outcomes"]) == (3, "F-")


def test_history_lists_the_runs_although_the_home_holds_the_old_index(used):
    listed = used.nofluke("history", "--suite", "demo", "--json").json

    labels = {run["label"] for commit in listed["commits"] for run in commit["runs"]}
    assert labels >= {"first", "red", "main", "against"}
    assert listed["warnings"] == []
    assert {"cost_usd", "documents"} <= set(listed["metrics"])


def test_a_case_is_shown_from_a_folder_elsewhere_that_holds_the_old_indexes(used):
    shown = used.nofluke("show", "refund", "main", "--all", "--json").json

    assert (shown["input"], shown["expect"]) == ("refund", {"must_contain": ["ok"]})
    assert [trial["repeat"] for trial in shown["trials"]] == [1, 2]
    assert {"kind": "reasoning", "text": "look up refund"} in shown["trials"][0]["steps"]


def test_a_killed_run_resumes_and_does_not_repeat_a_trial_that_may_have_written(used):
    before = trials_in(RUNS["killed"])

    resumed = used.nofluke("run", "--resume", "killed", "--json").json

    assert sorted(calls(used)) == ["email 2", "fees 2", "hours 2", "refund 2"]
    assert (resumed["run_id"], resumed["cases"]["email"]["outcomes"]) == (RUNS["killed"].name, "EP")
    assert trials_in(used.path / ".nofluke/runs" / resumed["run_id"])[: len(before)] == before


def test_shards_merge(used):
    merged = used.nofluke("merge", "shards", "--json")

    assert (merged.code, counts(merged.json), calls(used)) == (0, counts(summary_of("main")), [])


def test_a_sweep_takes_one_more_round(used):
    [stored] = (json.loads(file.read_text()) for file in STORED.glob("home/sweeps/*/sweep.json"))

    swept = used.nofluke("sweep", "--resume", "--repeats", 3, "--json").json

    assert {(each["run_id"], each["trials"]) for each in swept["variants"]} == {
        (run_id, 3) for run_id in stored["runs"]
    }
    assert calls(used) == ["hours 3", "hours 3"]


def test_a_stopped_bisect_keeps_its_trials(used):
    used.git("checkout", "change")

    found = used.nofluke("bisect", "refund", "demo", "--good", "main", "--json").json

    assert found["culprit"] == used.git("rev-parse", "change~1")
    assert found["trials"] == 4 + len(calls(used))


def test_the_accepted_file_alone_holds_a_limit_on_cost(clone):
    usual = clone.nofluke("run", "demo", "--json")
    dearer = clone.nofluke("run", "demo", "--repeats", 6, "--json", env={"COST": "0.01"})

    assert (usual.code, dearer.code, dearer.rules) == (0, 1, ["limit"])


def test_an_accepted_drop_still_sets_aside_the_runs_before_it(used):
    assert used.nofluke("quarantine", "release", "fees", "demo").code == 0

    ran = used.nofluke("run", "demo", "--repeats", 6, "--json")

    assert (ran.code, ran.json["cases"]["fees"]["outcomes"]) == (0, "FFFFFF")


def test_accepting_one_case_leaves_the_others_lines_as_they_are(used):
    done = used.nofluke("accept", "against", "--case", "refund", "--reason", "as agreed")

    assert (done.code, used.git("diff", "--numstat")) == (0, "1\t1\tdemo/nofluke.baseline.json")


def test_entries_in_a_case_and_in_the_quarantine_file_are_in_force(used):
    ran = used.nofluke("run", "demo", "--json").json
    used.run(sys.executable, "-m", "pytest", "--nofluke", "--nofluke-out=../out")

    tested = json.loads((used.path.parent / "out/summary.json").read_text())
    assert ran["quarantine"]["ids"] == ["fees"]
    assert tested["quarantine"]["ids"] == ["test_agent.py::test_answer[fees]"]
    assert {name: case["hash"] for name, case in tested["cases"].items()} == {
        name: case["hash"] for name, case in summary_of("pytest")["cases"].items()
    }


def test_recorded_tool_calls_are_found(clone):
    assert clone.nofluke("run", "pure", env={"SKY": "not what was recorded"}).code == 0


def test_the_history_branch_gives_a_baseline_and_takes_more_runs(clone, tmp_path):
    clone.git("clone", "--quiet", ".", str(tmp_path / "job"))
    job, tip = Project(tmp_path / "job"), clone.git("rev-parse", "nofluke-history")

    pulled = job.nofluke("history", "pull", "--json").json
    ran = job.nofluke("run", "demo", "--json").json
    pushed = job.nofluke("history", "push", "--json").json

    labels = ("first", "red", "main", "pytest", "exec", "import")
    assert set(pulled["added"]) == {RUNS[label].name for label in labels}
    assert (ran["verdict"], ran["baseline"]["runs"]) == ("pass", 2)
    assert pushed["added"] == [ran["run_id"]]
    assert clone.git("diff", "--name-status", tip, "nofluke-history").split()[::2] == ["A"]


def test_its_run_can_be_graded_again_with_no_call(used):
    found = used.nofluke("regrade", "kept", "--json").json

    assert (found["changed"], found["errors"], calls(used)) == ([], 0, [])
    assert found["trials"] > 0
