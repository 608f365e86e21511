import pytest
from support.made_runs import accepted, gated, named, rules, run_of, store

from nofluke.commands.accept import accept_run
from nofluke.commands.gate import gate_run
from nofluke.gate.baseline.criteria import run_criteria
from nofluke.gate.verdict import judge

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
