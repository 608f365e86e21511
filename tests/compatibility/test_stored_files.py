"""The files that releases stored open whole, and mean what they meant."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from support.suites import run

from nofluke.commands.gate import gate_run
from nofluke.model.policy import QuarantinePolicy
from nofluke.store.journal import read_trials
from nofluke.store.runs import open_run
from nofluke.suite.quarantine import read_quarantine_file

HERE = Path(__file__).parent
STORED = HERE / "format-1"
# One was judged by its pairs alone, and one was screened first.
WITH_A_BASE = sorted(HERE.glob("with-a-base/*"))
# A killed run is left out, since opening it counts the trials that its summary does not have yet.
D90259C = [
    file.parent
    for file in sorted(HERE.glob("d90259c/**/trials.jsonl"))
    if json.loads(file.with_name("summary.json").read_text())["label"] != "killed"
]


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.path, dirs_exist_ok=True)
    return project


def holds_all_of(now, before):
    if isinstance(before, dict):
        return all(key in now and holds_all_of(now[key], item) for key, item in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds_all_of, now, before))
    return now == before


@pytest.mark.parametrize(
    "folder", [*sorted(STORED.glob("runs/*")), *WITH_A_BASE, *D90259C], ids=lambda f: f.name
)
def test_a_format_1_run_opens_whole(folder):
    opened = [open_run(folder).summary, *read_trials(folder)]

    lines = [
        (folder / "summary.json").read_text(),
        *(folder / "trials.jsonl").read_text().splitlines(),
    ]
    assert holds_all_of(json.loads(msgspec.json.encode(opened)), list(map(json.loads, lines)))


def test_a_format_1_run_can_be_judged_and_reported(stored):
    gated = stored.nofluke("gate", "runs/regressed", "--json")
    reported = stored.nofluke("report", "runs/regressed", "--html", "r.html", "--junit", "r.xml")

    assert (gated.code, [each["case"] for each in gated.json["regressions"]]) == (1, ["drops"])
    assert (reported.code, "drops" in (stored.path / "r.html").read_text()) == (0, True)


@pytest.mark.parametrize("folder", WITH_A_BASE, ids=lambda folder: folder.name)
def test_a_run_with_a_base_commit_is_judged_as_it_was(here, folder):
    # Without pooling, the verdict is made afresh and not taken from the stored one.
    judged = gate_run(str(shutil.copytree(folder, here.path / "run")), pool=False).summary

    assert (judged.verdict, [each.case for each in judged.regressions]) == ("fail", ["drops"])


def test_a_format_1_suite_keeps_its_hashes_and_so_its_baseline(stored):
    before = open_run(STORED / "runs/regressed").summary

    now = run(stored, settings={"worse": True}).summary

    assert now["fingerprint"] == msgspec.to_builtins(before.fingerprint)
    assert {name: case["hash"] for name, case in now["cases"].items()} == {
        name: case.hash for name, case in before.cases.items()
    }
    assert [each["case"] for each in now["regressions"]] == ["drops"]


def test_a_format_1_quarantine_file_opens():
    [(entry, _)] = read_quarantine_file(STORED, QuarantinePolicy()).values()

    assert (entry.owner, entry.kind, str(entry.until)) == (
        "billing-team",
        "broken_fixture",
        "2027-01-03",
    )


@pytest.mark.parametrize("name", ["runs/passing/summary.json", "nofluke.baseline.json"])
def test_a_newer_format_is_refused(stored, name):
    stored.write(name, json.dumps(json.loads((stored.path / name).read_text()) | {"format": 2}))

    done = stored.nofluke("gate", "runs/passing")

    assert (done.code, "format 2" in done.err, "Upgrade nofluke" in done.err) == (2, True, True)


def test_recordings_of_format_1_are_still_replayed(project):
    """The job has no key, so nothing is sent."""
    shutil.copytree(HERE / "recordings-1/replay", project.path / ".nofluke/replay")
    for name in ("nofluke.toml", "cases.jsonl"):
        shutil.copy(HERE / "recordings-1" / name, project.path)
    project.write(".gitignore", ".nofluke\n")
    project.commit()
    project.git("switch", "-c", "change")
    project.commit("notes")

    ran = run(project)

    assert (ran.code, ran.summary["replay"]["unchanged"], ran.summary["trials"]) == (0, ["a"], 0)
    assert (ran.summary["requests"], ran.summary["cost_usd"]) == (0, 0)
