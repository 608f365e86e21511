"""A secret in what a case is called or filed under reaches no stored file and no report."""

import json

import pytest
from support.clock import TODAY
from support.suites import case, write_suite

SECRET = "tenant-5c1d7e93b0a24f68"
ENTRY = {"owner": SECRET, "kind": "broken_fixture", "reason": f"{SECRET} has no orders"}
ENTRY |= {"since": str(TODAY), "until": str(TODAY)}
LABELS = {"group": SECRET, "tags": [f"for {SECRET}"]}
TESTS = """
import os, pytest
secret = os.environ["TENANT_TOKEN"]

@pytest.mark.nofluke(group=secret, tags=["for " + secret])
@pytest.mark.parametrize("name", [secret, "other"])
def test_answer(name):
    assert name
"""
WAYS = {
    "run": ["nofluke", "run", "-v"],
    "a filtered run": ["nofluke", "run", "-v", "--tag", f"for {SECRET}", "--tag", "for tenant"],
    "pytest": ["pytest", "--nofluke", "-q", "-p", "no:cacheprovider"],
    "import": ["nofluke", "import", "results.csv"],
}


def write(project):
    cases = [case(f"for-{SECRET}", **LABELS), case("b", quarantine=ENTRY), case("c", **LABELS)]
    tables = f'[gate.coverage]\n"for {SECRET}" = 1\n[quarantine]\nmax_share = 0.5'
    write_suite(project, cases, tables=tables)


@pytest.mark.parametrize("way", WAYS)
def test_no_way_in_stores_or_prints_it(project, monkeypatch, way):
    monkeypatch.setenv("TENANT_TOKEN", SECRET)
    if "run" in way:
        write(project)
    project.write("test_agent.py", TESTS)
    project.write("results.csv", f"case,group,passed\n{SECRET},{SECRET},1\n")

    done = project.run(*WAYS[way])
    project.nofluke("report", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")
    project.nofluke("accept")

    assert done.code == 0, done.text
    [summary] = project.path.glob(".nofluke/runs/*/summary.json")
    written = [*project.path.glob("r.*"), *project.path.glob("*.json"), *summary.parent.iterdir()]
    assert [file.name for file in written if SECRET.encode() in file.read_bytes()] == []
    assert SECRET not in done.text
    assert len(json.loads(summary.read_text())["groups"]) == 1


def test_a_tag_that_was_accepted_unmasked_is_still_covered(project):
    write_suite(project, [case("a", **LABELS)])
    project.nofluke("run")
    assert project.nofluke("accept").code == 0

    assert project.nofluke("run", env={"TENANT_TOKEN": SECRET}).code == 0
