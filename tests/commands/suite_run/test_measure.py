"""`run --measure` stores the planned trials, and nothing takes them for a verdict."""

import pytest
from support.suites import case, run, write_suite

from nofluke.commands.accept import accept_run
from nofluke.commands.gate import gate_run
from nofluke.commands.history import read_history
from nofluke.commands.report import open_report
from nofluke.commands.run import each_with_options, resume_run, run_suites
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.report.markdown import markdown_report
from nofluke.suite.loader import find_suites

AGENT = """
import os
def answer(text):
    return "no" if os.path.exists(os.environ["BROKEN"]) else text
"""


@pytest.fixture
def switch(here, tmp_path, monkeypatch):
    monkeypatch.setenv("BROKEN", str(tmp_path / "broken"))
    write_suite(here, [case("a"), case("b")], AGENT, tables="[gate]\nmin_pass_rate = 0.9")
    here.commit()
    return tmp_path / "broken"


def measure(project, **options):
    asked = RunOptions(measure=True, **options)
    return next(run_suites(each_with_options(find_suites(project.path), asked), asked))


def test_a_failing_look_exits_0_and_takes_only_the_planned_trials(here, switch):
    assert run(here, repeats=30).code == 0
    config = here.path / "nofluke.toml"
    config.write_text(config.read_text() + 'against = "HEAD"\n')
    switch.touch()
    done = here.nofluke("run", "--measure", "--json")
    assert (done.code, done.json["trials"], done.json["pass_rate"]["mean"]) == (0, 6, 0)
    assert (done.json["against"], done.json["regressions"]) == (None, [])
    assert "--measure" in here.nofluke("run", "--measure", "--baseline", "x").err


def test_it_is_no_baseline_and_no_attempt(here, switch, monkeypatch):
    for name, value in {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    switch.touch()
    looked = measure(here, label="look").summary
    switch.unlink()
    later = run(here)
    assert (later.code, later.summary["attempts"], "runs" in later.summary["baseline"]) == (
        0,
        [],
        False,
    )
    with pytest.raises(UsageError, match="only measured"):
        run(here, baseline="look")
    listed = {row.run_id: row.verdict for c in read_history().commits for row in c.runs}
    assert listed[looked.run_id] == "measured"


def test_a_lucky_look_does_not_turn_a_red_green(here, switch):
    switch.touch()
    assert run(here).code == 1
    switch.unlink()
    looked = measure(here, max_trials=2)
    looked = resume_run(looked.summary.run_id, RunOptions()).summary
    assert (looked.verdict, looked.pass_rate.mean, looked.trials) == ("untrusted", 1, 6)
    for refused in (lambda: gate_run(None), lambda: accept_run(looked.run_id)):
        with pytest.raises(UsageError, match="only measured"):
            refused()
    report = markdown_report(open_report(looked.run_id, None))
    assert report.startswith("## MEASURED: ") and "--measure" not in report
    assert gate_run(looked.run_id, min_pass_rate=1).summary.cases["a"].passes == 3
