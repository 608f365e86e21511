"""A regression must not hide in quarantine, and a sound entry must not be refused for ever."""

import pytest
from support.quarantining import (
    FLAGS,
    add,
    check,
    day,
    entry,
    held,
    refusal,
    release,
    result,
    store,
    summary,
    write_suite,
)

from nofluke.commands.accept import accept_run
from nofluke.lifecycle.quarantine import earlier_passes, refuse_hidden_regressions
from nofluke.model.errors import UsageError
from nofluke.model.summary import BaselineReport, Ci, Fingerprint, Reason, Regression

NAMED = {"regressions": (Regression("a", 1.0, 0.6, 60, 60, 6, 10),)}
DROPPED = "PPFPFPFPFP"
MINE = {"branch": "work", "ci": Ci(pull_request=7)}
THEIRS = {"branch": "work", "ci": Ci(pull_request=8)}
LOCAL = {"branch": None, "default_branch": None}
EXPERIMENT = {
    "config": {"run": {"set": {"model": "small"}}},
    "fingerprint": Fingerprint(settings="s"),
}
SUITE_FELL = {"reasons": (Reason("regression", "The suite fell.", ("a",)),)}
ENTRY = held(-5)


def is_refused(history, case=None, **plan):
    """`history` is oldest first: case "a" in each run, and the run's other fields."""
    for past, fields in history:
        store({"a": past}, **fields)
    try:
        refuse_hidden_regressions(summary({"a": case or result("---", ENTRY)}, **plan))
    except UsageError as error:
        assert "has just regressed" in str(error)
        return True
    return False


@pytest.mark.parametrize(
    ("history", "plan"),
    [
        pytest.param([(DROPPED, NAMED)], {}, id="named on main"),
        pytest.param([(DROPPED, NAMED)], MINE, id="named on main, hidden in a pull request"),
        pytest.param([(DROPPED, NAMED | MINE)], MINE, id="named in this pull request"),
        pytest.param([(DROPPED, NAMED | MINE), ("P" * 30, {})], MINE, id="main passes meanwhile"),
        pytest.param([("P" * 30, MINE), (DROPPED, NAMED)], MINE, id="the branch passed before"),
        pytest.param([(DROPPED, NAMED), ("PPP", {})], {}, id="a lucky run since"),
        pytest.param([(DROPPED, NAMED), ("EEE", {})], {}, id="an outage since"),
        pytest.param([(DROPPED, NAMED), (result("FFF", ENTRY), {})], {}, id="a run slipped by"),
        pytest.param([(DROPPED, NAMED), ("P" * 30, EXPERIMENT)], {}, id="another model passes"),
        pytest.param([("PFF", SUITE_FELL)], {}, id="fell with the suite"),
        pytest.param([("PPP", LOCAL), ("FFF", LOCAL)], LOCAL, id="too thin for the gate, no git"),
        pytest.param([("PPP", {}), ("FFF", MINE), ("FFF", MINE)], MINE, id="too thin, twice"),
        pytest.param(
            [("PPP", {}), (result("FFF", held(-5, -1)), {})], {}, id="an entry that began ended"
        ),
    ],
)
def test_a_recent_drop_is_refused(history, plan):
    assert is_refused(history, **plan)


@pytest.mark.parametrize(
    ("history", "plan"),
    [
        pytest.param([], {}, id="no history"),
        pytest.param([("FFF", {}), ("FFF", {})], {}, id="never passed"),
        pytest.param([("PFP", {}), ("FPF", {}), ("PPP", {}), ("FFF", {})], {}, id="always varied"),
        pytest.param([("P" * 30, {}), ("PPF", {})], {}, id="one failure"),
        pytest.param([(result(DROPPED, hash="old"), NAMED)], {}, id="redefined since"),
        pytest.param([(DROPPED, NAMED | THEIRS)], MINE, id="another pull request"),
        pytest.param([(DROPPED, NAMED | THEIRS)], {}, id="a pull request that was never merged"),
        pytest.param([(DROPPED, NAMED | EXPERIMENT)], {}, id="an experiment with --set"),
        pytest.param([(DROPPED, NAMED), ("PPP", {}), ("PPP", {}), ("PPP", {})], {}, id="recovered"),
        pytest.param([(DROPPED, NAMED | {"days_ago": 46})], {}, id="long ago"),
        pytest.param([("PPP", {}), (result("FFF", ENTRY), {})], {}, id="fails in quarantine"),
        pytest.param(
            [("PPP", {}), (result("FFF", ENTRY), {}), (DROPPED, NAMED | MINE)],
            MINE,
            id="a branch ran before it merged the entry",
        ),
        pytest.param(
            [("PPP", {}), (result("FFF", ENTRY), {}), (result("FFF", held(-5, -1)), NAMED)],
            {},
            id="renewed a day late",
        ),
    ],
)
def test_a_sound_entry_is_not_refused(history, plan):
    assert not is_refused(history, **plan)


def test_a_policy_change_may_follow_a_drop():
    assert not is_refused([(DROPPED, NAMED)], result("---", held(kind="policy_change")))


def test_one_failure_of_a_must_pass_case_is_a_drop():
    assert is_refused([("P" * 60, {}), ("PPF", {})], result("---", ENTRY, must_pass=True))


def test_a_new_branch_does_not_shed_the_drop(project):
    project.commit()
    project.git("switch", "-c", "first")
    project.write("agent.py", "changed")
    commit, tree = project.commit(), project.git("rev-parse", "HEAD^{tree}")
    ran = NAMED | {"branch": "first", "commit": commit, "tree": tree}
    assert is_refused([(DROPPED, ran)], branch="second", commit=commit)


def test_add_check_and_run_refuse_a_regression_until_it_is_accepted(project):
    project.write(".gitignore", "__pycache__\n")
    write_suite(project, "deterministic = true\nrepeats = 1")
    project.commit()
    assert project.nofluke("run").code == 0
    project.git("switch", "-c", "work")
    project.write("wrong.txt", "b")
    project.commit()
    assert "regression" in project.nofluke("run", "--json", "--label", "red").rules

    refused = project.nofluke("quarantine", "add", "b", *FLAGS)
    assert refused.code == 2 and 'cases.jsonl:2: "b" has just regressed' in refused.err
    write_suite(project, "deterministic = true\nrepeats = 1", b={"quarantine": entry()})
    assert "has just regressed" in refusal(check)
    ran = project.nofluke("run")
    assert ran.code == 2 and 'cases.jsonl:2: "b" has just regressed' in ran.err

    accept_run("red", cases=["b"], reason="the fixture's server was retired")
    assert project.nofluke("run").code == 0


def test_moving_since_does_not_get_past_max_days(project):
    store({"a": result("FFF", held(-40, 2), hash=None)}, **LOCAL)
    write_suite(project, a={"quarantine": entry(0)})
    assert f"in quarantine since {day(-40)}" in refusal(check)

    release("a")
    again = add("a").quarantine
    assert (again.since, again.until) == (day(-40), day(5))

    release("a")
    store({"a": result("FFF", hash=None)}, **LOCAL)
    assert add("a").quarantine.since == day(0)


def test_passes_in_a_row_are_counted_over_runs(project):
    write_suite(project, a={"quarantine": entry(-5)})
    for outcomes in ("PPP", "PFP", "PPP", "PPP", "PPP"):
        store({"a": result(outcomes, ENTRY, hash=None)}, **LOCAL)
    assert not check().suites[0].entries[0].releasable
    assert earlier_passes(summary({"a": result("---", ENTRY)}, **LOCAL)) == {"a": 9}

    store({"a": result("PPP", ENTRY, hash=None)}, **LOCAL)
    assert '"a" has passed 12 trials in a row' in project.nofluke("quarantine", "list").text


@pytest.mark.parametrize(("source", "refused"), [("project", 0), ("against", 0), ("run", 1)])
def test_a_drop_is_no_bar_where_its_run_only_lacked_the_acceptance(project, source, refused):
    first = store({"a": result(DROPPED)}, days_ago=2, **NAMED)
    accept_run(first.run_id, cases=["a"], reason="the fixture's server was retired")

    assert is_refused([(DROPPED, NAMED | {"baseline": BaselineReport("", source)})]) == refused
