"""With real git: the base commit decides, and excuses only what it can fairly show."""

import pytest
from support.base_projects import NAMES, Team
from support.suites import case

from nofluke.commands.accept import accept_run
from nofluke.commands.gate import gate_run
from nofluke.commands.merge import merge_runs
from nofluke.commands.run import resume_run
from nofluke.lifecycle.options import RunOptions


@pytest.fixture
def team(here, monkeypatch):
    team = Team(here, monkeypatch)
    team.commit()
    return team


@pytest.fixture
def with_history(team):
    assert team.run(repeats=20).code == 0
    return team


def cases(**changed):
    return [changed.get(name) or case(name, name) for name in NAMES]


def test_a_new_project_is_green_for_a_harmless_change_and_red_for_a_broken_case(team):
    team.branch()
    team.commit(message="harmless")
    green, again = team.run(), team.run()
    team.commit("b")
    red = team.run()

    assert (green.code, green.summary["warnings"]) == (0, [])
    assert again.summary["trials"] < green.summary["trials"], "the base's trials were learned"
    assert (red.code, red.rules, red.blamed) == (1, ["regression"], ["b"])
    assert red.summary["pass_rate"]["mean"] == 0.8
    assert gate_run(None).summary.verdict == "fail"

    accept_run(None, cases=["b"], reason="it is no longer asked")
    team.project.commit("accept")
    assert team.run().code == 0


def test_a_case_that_always_failed_is_excused_and_a_new_one_is_warned_of(team):
    team.commit("az")
    team.branch()
    team.commit("az", cases=[*cases(), case("z", "z")])

    ran = team.run()

    assert (ran.code, ran.summary["fails_on_both"]) == (0, ["a", "z"])
    assert "New, and failing on both versions: z" in ran.warned
    assert "a fails on the base commit too" in ran.warned and "deployed service" in ran.warned


@pytest.mark.parametrize("name", ["b", "renamed"])
def test_a_mistyped_label_is_not_green_until_it_is_accepted(team, name):
    team.commit(cases=cases(b=case(name, "b", {"must_contain": ["okk"]})))
    merged = team.run()
    team.project.commit("notes")
    later = team.run()

    for ran in (merged, later):
        assert (ran.code, ran.rules) == (3, ["no_baseline"])
        assert ran.summary["reasons"][0]["cases"] == [name]
    accept_run(None, cases=[name])
    assert team.run().code == 0


def test_neither_a_rename_nor_an_older_commits_edit_is_called_this_changes_edit(team):
    edited = case("b", "b", {"must_contain": ["okk"]})
    team.commit("a")
    team.commit("a", cases=cases(b=edited))
    assert team.run().code == 3
    team.branch()
    team.commit("a", cases=cases(a=case("renamed", "a"), b=edited))

    ran = team.run()

    assert (ran.code, ran.summary["witness"].keys() & {"added", "redefined"}) == (0, set())
    assert "deleted" not in ran.warned


def test_with_history_the_stored_counts_decide_for_a_base_in_doubt(with_history):
    team = with_history
    team.branch()
    team.project.commit()
    team.provider_breaks("c")

    ran = team.run(settings={"model": "other"})

    assert (ran.code, ran.blamed, ran.summary["outside_changes"]) == (1, ["c"], [])
    assert "--set model" in ran.warned


def test_a_base_that_raises_where_this_version_answers_excuses_nothing(team):
    raising = "\nworking = answer\ndef answer(name): return [working(name)][name == 'a']\n"
    team.project.write("agent.py", (team.project.path / "agent.py").read_text() + raising)
    team.project.commit()
    team.branch()
    team.commit("a")

    ran = team.run()

    assert (ran.code, ran.rules) == (3, ["no_baseline"])
    assert "raises" in ran.summary["reasons"][0]["message"]


def test_a_fall_on_both_versions_is_untrusted_until_the_default_branch_shows_it(with_history):
    team, git = with_history, with_history.project.git
    team.provider_breaks("c")
    team.branch()
    team.project.commit("innocent")
    innocent = team.run()
    git("checkout", "-q", "main")
    on_main = [(team.project.commit(), team.run())[1] for _ in range(2)]
    team.branch("later")
    team.project.commit("innocent too")
    later = team.run()

    for ran in (innocent, on_main[0]):
        assert (ran.code, ran.rules, ran.summary["outside_changes"]) == (3, ["no_baseline"], [])
        assert "c fell from 100%" in ran.summary["reasons"][0]["message"]
    assert "Re-run the job of main" in innocent.summary["reasons"][0]["advice"]
    assert (on_main[1].code, on_main[1].blamed) == (1, ["c"])
    assert later.code == 0 and "already fell on the default branch" in later.warned


def test_a_collapse_on_both_versions_is_never_green(team):
    team.commit(NAMES)
    team.branch()
    team.project.commit()
    ran = team.run()
    assert (ran.code, ran.rules) == (3, ["no_baseline"])
    assert "passed no trial" in ran.summary["reasons"][0]["message"]


def test_nor_is_a_pull_request_on_a_default_branch_that_mostly_fell(with_history):
    team = with_history
    team.commit("abcd")
    assert team.run().code == 1
    team.branch()
    team.project.commit()
    assert team.run().code != 0


def test_a_set_budget_is_obeyed_and_a_loosened_gate_is_named(team):
    team.branch()
    team.commit("b", gate="confirm_budget = 4\ncatch_chance = 0.8")

    ran = team.run()

    assert (ran.code, ran.rules, ran.summary["trials"]) == (3, ["incomplete"], 15 + 5 + 4)
    assert "catch_chance from 0.9 to 0.8" in ran.warned and "confirm_budget" in ran.warned


def test_a_case_with_side_effects_gets_no_extra_trial(team):
    team.commit(cases=cases(a=case("a", "a", side_effects=True)))
    assert team.run().code == 0
    assert team.calls.read_text().count("a") == 3


def test_caps_cover_both_versions_and_a_resume_or_a_merge_ends_the_same(team):
    team.branch()
    team.commit("b")
    whole, stopped = team.run(), team.run(max_trials=31)
    assert (stopped.code, stopped.summary["trials"]) in ((3, 31), (1, 31))
    assert resume_run(str(stopped.folder), RunOptions()).summary.verdict == "fail"

    (team.project.path / ".nofluke").rename(team.project.path.parent / "elsewhere")
    said = [team.project.nofluke("run", "--shard", f"{n}/2", "--out", f"../s/{n}") for n in (1, 2)]
    merged = merge_runs(["../s"], RunOptions()).summary
    assert [each.code for each in said] == [0, 0]
    assert (merged.verdict, merged.trials) == ("fail", whole.summary["trials"])
    assert merged.against == whole.summary["against"]


def test_it_says_what_it_will_cost_and_what_it_is_deciding(team):
    team.branch()
    team.commit("b")

    said = team.project.nofluke("run")

    assert "Expect about" in said.err and "comparing b with the base" in said.err
    assert "of the base" in said.err and "where this branch started" in said.text
