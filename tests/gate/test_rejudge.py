from datetime import date

import pytest
from support.made_runs import accepted, gated, named, rules, run_of, store

from benchmarks.simulation import Project, suite_of
from nofluke.commands.accept import accept_run
from nofluke.commands.gate import gate_run
from nofluke.gate.baseline.accept import accept
from nofluke.gate.baseline.criteria import run_criteria
from nofluke.gate.rejudge import with_stored_findings
from nofluke.gate.verdict import judge
from nofluke.model.criteria import Criteria

DEEP = {"a": accepted(60), "b": accepted(60)}


def stored(**gate):
    """Judged by counts that are not in the project, with a bar that it meets."""
    config = {"gate": {"min_pass_rate": 0.5, **gate}}
    return store(gated(run_of({"a": "PFP", "b": "PPP"}, config=config), entries=DEEP, then="F"))


def test_a_regression_stands_without_its_baseline_until_it_is_accepted(here):
    run = stored()
    again = gate_run(run.run_id).summary
    assert (again.verdict, rules(again), named(again)) == ("fail", ["regression"], ["a"])
    assert "still stands" in again.warnings[0]

    accept_run(run.run_id, cases=["a"], reason="the policy changed")
    assert gate_run(run.run_id).summary.verdict == "pass"


def test_an_older_acceptance_does_not_clear_what_a_named_baseline_showed(here):
    first = store(run_of({"a": "PPP", "b": "PPP"}, branch="other"))
    accept_run(first.run_id, cases=["b"], reason="the policy changed")
    baseline = run_of({"a": "P" * 60, "b": "PPP"})
    run = run_of({"a": "PF" * 10, "b": "PPP"}, config={"gate": {"min_pass_rate": 0.5}})
    store(judge(run, run_criteria(run, baseline)))
    again = gate_run(run.run_id).summary
    assert named(again) == ["a"]
    assert baseline.run_id in again.baseline.message


def test_an_unsettled_suspect_stands_too(here):
    again = gate_run(stored(confirm_budget=2).run_id).summary
    assert (again.verdict, rules(again), again.unsettled) == ("untrusted", ["incomplete"], ("a",))


@pytest.mark.parametrize(("outcomes", "verdict"), [("PF" * 30, "pass"), ("P" * 60, "fail")])
def test_a_named_baseline_judges_afresh(here, outcomes, verdict):
    other = store(run_of({"a": outcomes, "b": "PPP"}, branch="other"))
    config = {"gate": {"min_pass_rate": 0.5}}
    run = run_of({"a": "PF" * 10, "b": "PPP"}, config=config)
    again = gate_run(store(gated(run, entries=DEEP)).run_id, baseline=other.run_id).summary
    assert again.verdict == verdict
    assert all("give --baseline a later run" in reason.advice for reason in again.reasons)


def test_accepting_one_case_leaves_the_others_regression_standing(here):
    run = run_of({"a": "FFF", "b": "FFF"}, config={"gate": {"min_pass_rate": 0}})
    store(gated(run, entries=DEEP, then="F"))

    verdicts = []
    for name in "ab":
        accept_run(run.run_id, cases=[name], reason="the policy changed")
        verdicts.append(gate_run(run.run_id).summary.verdict)

    assert verdicts == ["fail", "pass"]


def test_a_fall_of_the_suite_on_both_versions_stands_until_it_is_accepted():
    project, fallen = Project("broad"), suite_of([0.8] * 60)
    project.remember(suite_of([0.97] * 60), 3, runs=20)
    project.accepted = dict.fromkeys(fallen, accepted(29, 1))

    for run in (project.run(fallen, 3, on_base=fallen) for _ in range(2)):
        elsewhere = judge(run, Criteria(run.policies))
        entries, _ = accept(run, project.accepted, reason="meant", today=date(2026, 1, 1))
        assert with_stored_findings(elsewhere, run, {}).verdict == run.verdict != "pass"
        assert with_stored_findings(elsewhere, run, entries).verdict == "pass"
