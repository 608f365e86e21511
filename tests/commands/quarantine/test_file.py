"""`quarantine.toml`, for cases that have no row of ours."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.quarantining import (
    FLAGS,
    NAMES,
    REASON,
    add,
    check,
    day,
    entry,
    held,
    refusal,
    release,
    result,
    write_suite,
)

from nofluke.commands.gate import gate_run
from nofluke.commands.import_ import import_results
from nofluke.lifecycle.quarantine import quarantine_from_file
from nofluke.model.policy import QuarantinePolicy

TABLE = f'owner = "team"\nkind = "broken fixture"\nreason = "{REASON}"\nsince = {day(0)}\n'


def results(project, failing=""):
    rows = [f"{name},{repeat},{name not in failing}" for name in NAMES for repeat in (1, 2, 3)]
    return project.write("results.csv", "\n".join(["case,trial,passed", *rows]))


def gate():
    return gate_run(None, min_pass_rate=1.0).summary


def test_gate_judges_an_import_by_todays_entries(project):
    import_results([results(project, "a")])
    assert gate().verdict == "fail"

    assert project.nofluke("quarantine", "add", "a", *FLAGS).code == 0
    assert project.nofluke("gate", "--min-pass-rate", "1").code == 0
    assert import_results([results(project, "a")]).summary.quarantine.ids == ("a",)

    release("a")
    assert not (project.path / "quarantine.toml").exists()
    assert gate().verdict == "fail"


def test_a_job_with_no_checkout_keeps_the_runs_entries(project, tmp_path, monkeypatch):
    project.write("quarantine.toml", f"[a]\n{TABLE}")
    project.commit()
    folder = import_results([results(project, "a")]).folder
    monkeypatch.chdir(tmp_path)
    assert gate_run(str(folder), min_pass_rate=1.0).summary.verdict == "pass"


def test_the_caps_and_ids_come_from_the_latest_run(project):
    import_results([results(project, "abc")])
    add("a")
    add("b")
    assert "max_share is 20%" in refusal(add, "c")
    assert 'there is no case "typo"' in refusal(add, "typo")
    project.write("pyproject.toml", "[tool.nofluke.quarantine]\nmax_share = 0.5\n")
    add("c")
    assert gate().verdict == "pass"


def test_a_regression_in_imported_results_cannot_be_hidden(project):
    import_results([results(project)])
    import_results([results(project, "a")])
    assert "has just regressed" in refusal(add, "a")

    project.write("quarantine.toml", f"# Reviewed weekly\n[a]\n{TABLE}")
    said = 'quarantine.toml:2: "a" has just regressed'
    assert said in refusal(check)
    assert said in refusal(gate)
    assert said in refusal(import_results, [results(project, "a")])


def test_exec_excuses_a_quarantined_failure_but_not_a_missing_report(project):
    project.write("quarantine.toml", f"[a]\n{TABLE}")
    results(project, "a").rename("made.csv")
    execute = (
        "exec",
        "--repeats",
        "1",
        "--report",
        "out.csv",
        "--json",
        "--",
        sys.executable,
        "-c",
    )

    ran = project.nofluke(*execute, "import shutil; shutil.copy('made.csv', 'out.csv')")
    assert (ran.code, ran.json["quarantine"]["ids"]) == (0, ["a"])
    assert project.nofluke(*execute, "raise SystemExit(1)").code == 3


@pytest.mark.parametrize("before", ["# Reviewed weekly\n", f"[b]\n{TABLE}".replace("\n", "\r\n")])
def test_a_project_may_have_nothing_but_the_file(project, before):
    before = before.encode()
    path, name = project.write("quarantine.toml", before), 'tests/test_a.py::test_b[x.y-"é"]'

    assert "went unchecked" in add(name).notes[0]
    review = check()
    assert name in [row.case for row in review.suites[0].entries]
    assert "No stored run" in review.warnings[0]

    release(name)
    assert path.read_bytes() == before


def test_the_count_cap_holds_with_no_run(project):
    project.write("nofluke.toml", "quarantine.max_count = 1")
    add("a")
    assert "max_count is 1" in refusal(add, "b")


def test_an_entry_for_a_suites_own_case_is_pointed_out(project):
    write_suite(project)
    project.write("quarantine.toml", f"[a]\n{TABLE}")
    assert "needs the entry in its row" in check().warnings[0]


def test_every_problem_in_the_file_comes_with_its_line(project):
    flaky = TABLE.replace(REASON, "flaky")
    project.write("quarantine.toml", f"[a]\n{flaky}[test_a.py]\n{TABLE}[c]\n{TABLE}untill = 1\n")
    message = refusal(check)
    assert 'quarantine.toml:4: quarantine of "a": reason: "flaky" is not a reason' in message
    assert "quarantine.toml:6:" in message and "id in quotes" in message
    assert "quarantine.toml:16:" in message and 'Did you mean "until"?' in message


def test_a_markers_entry_outlives_the_file():
    cases = {"a": result("F", held(), source="test_a.py:3")}
    assert quarantine_from_file(cases, Path.cwd(), QuarantinePolicy())["a"].quarantined


def test_pytest_cannot_hide_a_regression_by_file_or_by_marker(project):
    def run_pytest(marker=""):
        test = f"{marker}\ndef test_a():\n    assert not os.path.exists('broken')\n"
        project.write("test_x.py", f"import os, pytest\n{test}")
        command = [sys.executable, "-B", "-m", "pytest", "--nofluke", "-p", "nofluke.pytest_plugin"]
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        return done.returncode, done.stdout + done.stderr

    assert run_pytest()[0] == 0
    project.write("broken", "")
    assert run_pytest()[0] == 3

    assert "has just regressed" in refusal(add, "test_x.py::test_a")
    code, said = run_pytest(f"@pytest.mark.nofluke(quarantine={entry()})")
    assert code == 2 and "has just regressed" in said
