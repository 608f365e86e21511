import os
import re
import subprocess
import sys
from datetime import date
from types import SimpleNamespace

import pytest
from support.github_jobs import outputs_in
from support.stored_runs import NASTY, store

from nofluke.hosts.github import SUMMARY_BYTES
from nofluke.hosts.registry import publish
from nofluke.model.case import Quarantine
from nofluke.model.summary import Ci


@pytest.fixture
def step(project, monkeypatch):
    monkeypatch.chdir(project.path)
    files = SimpleNamespace(summary=project.write("s.md", ""), output=project.write("out", ""))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(files.summary))
    monkeypatch.setenv("GITHUB_OUTPUT", str(files.output))
    return files


def test_gate_exec_and_pytest_all_publish(project, step):
    project.write("nofluke.toml", "[gate]\nmin_pass_rate = 0.9")
    project.write(
        "test_it.py", "import pytest\n\n@pytest.mark.nofluke\ndef test_it():\n    assert 0"
    )
    project.write("write.py", "open('r.csv', 'w').write('case,passed\\na,true\\nb,false\\n')")
    store(1, {"a": "PF"}, bar=0.9)

    gated = project.nofluke("gate", "--json")
    assert gated.json["verdict"] == "fail"
    assert "::error file=cases.jsonl,line=1," in gated.err
    executed = project.nofluke("exec", "--report", "r.csv", "--", sys.executable, "write.py")
    assert re.search("^::error ", executed.err, re.MULTILINE)
    command = [sys.executable, "-m", "pytest", "--nofluke", "-p", "nofluke.pytest_plugin"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    tested = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert re.search("^::error file=test_it.py,line=", tested.stdout + tested.stderr, re.MULTILINE)
    assert step.summary.read_text("utf-8").count("## ❌ FAIL") == 3


def test_outside_ci_nothing_is_written_or_imported(project, monkeypatch):
    monkeypatch.chdir(project.path)
    store(1, {"a": "F"}, bar=1)
    gated = project.nofluke("gate", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "nofluke.hosts.registry" in gated.err
    assert not re.search(
        r"::error|report\.(markdown|annotations|view)|jinja2|hosts\.(rest|workflows)", gated.err
    )


def test_a_green_second_attempt_with_no_record_of_the_first_says_so(step):
    (line,) = publish([store(1, ci=Ci("7", 2))])
    assert line.startswith("::warning title=demo::This is CI attempt 2")
    assert "earlier attempt 1 is missing" in step.summary.read_text("utf-8")
    assert outputs_in(step.output) == {"verdict": "pass", "pass_rate": "1.0", "run_id": "run-1"}


def test_a_later_green_does_not_paint_over_a_red_output(step):
    publish([store(1), store(2, {"b": "FF"}, bar=1, suite="other")])
    publish([store(3, suite="third")])
    expected = {"verdict": "fail", "pass_rate": "0.5", "run_id": "run-1 run-2"}
    assert outputs_in(step.output) == expected
    titles = re.findall(r"^## \S+ (.*)", step.summary.read_text("utf-8"), re.MULTILINE)
    assert titles == ["FAIL: other", "PASS: demo", "PASS: third"]


def test_an_unknown_rate_is_not_zero(step):
    publish([store(1, {"a": "EE"})])
    assert outputs_in(step.output) == {"verdict": "untrusted", "pass_rate": "", "run_id": "run-1"}


def test_the_limit_is_for_the_whole_file_and_every_verdict_is_stated(step):
    entry = Quarantine("équipe" * 30, "wrong_label", "why", date(2026, 1, 1), date(2026, 1, 9))
    names = [f"{'é|' * 100}{number}" for number in range(2000)]
    held = {name: {"quarantine": entry, "quarantined": True} for name in names[300:]}
    run = store(1, dict.fromkeys(names, "F"), definitions=held, bar=1)
    for _ in range(4):
        lines = publish([run])
    text = step.summary.read_text("utf-8")
    assert SUMMARY_BYTES * 0.8 < step.summary.stat().st_size <= SUMMARY_BYTES
    assert text.count("## ❌ FAIL") == 4
    assert re.search(r"Cut to fit: [\d,]+ more", text)
    assert len(lines) == 10


def test_a_nearly_full_summary_gets_the_verdict_and_a_full_one_is_not_spoilt(step):
    run = store(1)
    step.summary.write_bytes(b"x" * (SUMMARY_BYTES - 200))
    assert publish([run]) == []
    assert "\n## ✅ PASS: demo\n\nPass rate 100%" in step.summary.read_text("utf-8")
    assert "1 MiB" in publish([run])[0]
    assert step.summary.stat().st_size <= SUMMARY_BYTES


def test_files_that_cannot_be_written_do_not_change_the_verdict(project, step):
    store(1)
    broken = {"GITHUB_STEP_SUMMARY": str(project.path), "GITHUB_OUTPUT": "no/such/folder"}
    gated = project.nofluke("gate", env=broken)
    assert gated.code == 0
    assert gated.err.count("was not written") == 2


def test_an_annotation_is_one_command_whatever_a_case_is_called(step):
    where = {name: {"source": "a,b:c%.jsonl:7"} for name in NASTY}
    lines = publish([store(1, dict.fromkeys(NASTY, "F"), definitions=where, bar=1, suite=NASTY[4])])
    assert len(lines) == 1 + len(NASTY)
    for line in lines:
        assert re.fullmatch(r"::error (file=a%2Cb%3Ac%25.jsonl,line=7,)?title=[^:,]+::.+", line)
        assert line.isprintable()
        assert "##[" not in line
        assert not re.search("%(?!25|2C|3A)", line)
