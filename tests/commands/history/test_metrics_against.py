"""Limits beside the base commit, in a real repository."""

import pytest
from support.suites import case, run, write_suite

from nofluke.commands.accept import accept_run
from nofluke.commands.gate import gate_run

AGENT = """
    import os
    from nofluke import Reply

    def answer(name):
        return Reply("ok", cost_usd={cost} * float(os.environ.get("PRICE", 1)))
"""
GATE = '[gate]\nagainst = "auto"\n[gate.limits]\ncost_usd = "+25%"'


def commit(project, cost, **fields):
    cases = [case(name, name, **fields) for name in "abcd"]
    write_suite(project, cases, AGENT.format(cost=cost), tables=GATE)
    project.write(".gitignore", "__pycache__\n")
    project.commit()


def test_a_rise_is_found_with_no_history_and_can_be_accepted(here):
    commit(here, 1)
    here.git("checkout", "-qb", "change")
    commit(here, 2)

    red = run(here)

    assert (red.code, red.rules) == (1, ["limit"])
    assert "side by side with the base commit" in red.summary["reasons"][0]["message"]
    assert gate_run(None).summary.verdict == "fail"
    accept_run(None, reason="a larger model")
    assert gate_run(None).summary.verdict == "pass"
    here.commit()
    assert run(here).code == 0
    commit(here, 4)
    assert run(here).rules == ["limit"]


@pytest.mark.parametrize(("can_pair", "code"), [(True, 3), (False, 1)])
def test_a_price_that_rose_on_both_versions_is_not_excused(here, monkeypatch, can_pair, code):
    commit(here, 1, confirm=can_pair)
    run(here)
    here.git("checkout", "-qb", "change")
    commit(here, 1.01, confirm=can_pair)
    monkeypatch.setenv("PRICE", "2")

    done = run(here)

    assert done.code == code
    assert any("past its limit" in warning for warning in done.summary["warnings"]) == can_pair


def test_the_default_branch_stays_red_once_its_base_has_the_rise_too(here):
    commit(here, 1)
    codes = []
    for cost in (2, 2.01, 1):
        commit(here, cost)
        codes.append(run(here).code)

    assert codes == [1, 1, 0]


def test_beside_a_regression_the_figures_that_moved_are_said_once_and_briefly(here):
    agent = """
        from nofluke import Reply
        def answer(name):
            return Reply("no" if name == {broken!r} else "ok", output_tokens={tokens})
    """
    for broken, tokens in (("", 10), ("a", 30)):
        cases = [case(name, name) for name in "abcd"]
        code = agent.format(broken=broken, tokens=tokens)
        write_suite(here, cases, code, tables='[gate]\nagainst = "auto"')
        here.commit()

    assert "Also moved: output_tokens +200%." in here.nofluke("run").text
    assert here.nofluke("comment", "--print").text.count("tokens rose") == 1


def test_a_limit_that_the_budget_leaves_undecided_is_not_green(here):
    commit(here, 1)
    here.git("checkout", "-qb", "change")
    commit(here, 2)
    config = (here.path / "nofluke.toml").read_text()
    here.write("nofluke.toml", config.replace("[gate]", "[gate]\nconfirm_budget = 0"))

    done = run(here)

    assert (done.code, set(done.rules)) == (3, {"incomplete"})
    assert "whether cost_usd is inside its limit" in done.summary["reasons"][-1]["message"]


def test_accepting_a_cost_lowers_no_pass_rate(here):
    """Case "a" is red on the default branch, and "b" has a fluke in the run that is accepted."""
    agent = """
        from nofluke import Reply
        def answer(name, context):
            is_wrong = name in {broken!r} or (name, context.repeat) == {fluke!r}
            return Reply("no" if is_wrong else "ok", cost_usd={cost})
    """

    def push(cost, broken="", fluke=None):
        cases = [case(name, name) for name in "abcdef"]
        write_suite(here, cases, agent.format(cost=cost, broken=broken, fluke=fluke), tables=GATE)
        here.write(".gitignore", "__pycache__\n")
        here.commit()
        return run(here)

    push(1)
    assert push(1, "a").rules == ["regression"]
    here.git("checkout", "-qb", "change")
    assert push(2, "a", ("b", 1)).rules == ["limit"]

    accepted = accept_run(None, reason="a larger model")

    assert (accepted.changes.lowered, len(accepted.changes.metrics_only)) == ((), 6)
    assert push(2, "a").code == 0
    broken = push(2, "ab").summary["regressions"]
    assert [(found["case"], found["baseline_rate"]) for found in broken] == [("b", 1)]
    here.git("checkout", "-q", "main")
    here.git("merge", "-q", "change~1")
    assert run(here).rules == ["regression"]


def test_a_rise_on_both_versions_is_not_erased_by_editing_the_cases(here, monkeypatch):
    commit(here, 1)
    run(here)
    here.git("checkout", "-qb", "change")
    commit(here, 1, expect={"regex": "ok"})
    assert run(here).code == 0
    monkeypatch.setenv("PRICE", "2")

    edited = run(here)

    assert edited.rules == ["no_baseline"] and "were edited" in str(edited.summary["reasons"])
    accept_run(None, reason="a larger model")
    assert run(here).code == 0


def test_accepting_a_cost_leaves_the_limit_on_time_in_force(here):
    def push(cost, seconds=0):
        agent = AGENT.format(cost=cost).replace("return", f"time.sleep({seconds}); return")
        cases, tables = [case(name, name) for name in "abcd"], GATE + '\nseconds = "+0.15"'
        agent = agent.replace("import os", "import os, time")
        write_suite(here, cases, agent, top="concurrency = 32", tables=tables)
        here.write(".gitignore", "__pycache__\n")
        here.commit()
        return run(here)

    push(1)
    here.git("checkout", "-qb", "change")
    assert push(2).rules == ["limit"]
    accept_run(None, reason="a larger model")

    slower, again = push(2, 0.3).summary, here.nofluke("run", "--pool", "--json").json

    for ran in (slower, again):
        assert [name for name, moved in ran["metrics"].items() if moved["crossed"]] == ["seconds"]
