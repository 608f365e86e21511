"""Runs with a base commit, one after another."""

import pytest
from support.made_runs import accepted, named, rules

from benchmarks.replay_simulation import Agent, ReplayProject
from benchmarks.simulation import Project, Truth, suite_of
from nofluke.model.summary import BaseCommit


def test_a_collapse_in_the_first_stored_run_excuses_no_pull_request():
    project, working = Project("collapse"), suite_of([1.0] * 32)
    collapsed = suite_of([0.0] * 28 + [1.0] * 4)
    assert project.run(collapsed, 3, on_base=working).verdict == "fail"

    assert project.run(collapsed, 3, on_base=collapsed, pull_request=1).verdict != "pass"
    assert project.run(working, 3, on_base=collapsed, pull_request=2).verdict == "pass"


def test_a_case_that_one_commit_fixed_is_red_when_the_next_breaks_it():
    project, broken, fixed = Project("again"), suite_of([0.0, 1.0, 1.0]), suite_of([1.0] * 3)
    project.remember(broken, 3, runs=8)
    project.run(fixed, 3, on_base=broken)

    assert named(project.run(broken, 3, on_base=fixed)) == ["case-0"]


def test_a_base_that_only_errors_excuses_nothing_where_errors_count_as_failures():
    new = suite_of([0.0, 1.0, 1.0])
    erring = new | {"case-0": Truth(1.0, errors=1.0)}

    assert rules(Project("errors", errors="fail").run(new, 3, on_base=erring)) == ["no_baseline"]
    assert rules(Project("errors", errors="fail").run(erring, 3, on_base=erring)) == []


def test_a_collapse_that_the_pairs_and_the_stored_counts_both_show_is_reported_once():
    project, working = Project("once"), suite_of([1.0] * 32)
    project.remember(working, 3)
    collapsed = suite_of([0.0] * 28 + [1.0] * 4)
    _, again = (project.run(collapsed, 3, on_base=working) for _ in range(2))

    assert sum(reason.message.startswith("The suite") for reason in again.reasons) == 1


def test_a_case_that_is_red_by_the_stored_counts_is_not_also_excused():
    """Most cases fall on both versions, so the base is too broken to excuse any of them."""
    project, sound = ReplayProject("either"), {name: Agent(1.0) for name in "abcd"}
    project.remember(dict.fromkeys(sound, Truth(1.0)), 3, runs=20)
    project.record(sound, 5)
    fallen = {name: Agent(float(name == "d")) for name in sound}
    edited = {name: agent._replace(prompt=1) for name, agent in fallen.items()}

    run = project.replay(edited, fallen, pull_request=1)

    assert (named(run), run.outside_changes) == (["a", "b", "c"], ())
    assert not any("Not this change's doing" in warning for warning in run.warnings)


def test_the_base_judges_a_case_that_has_just_left_quarantine():
    project, working = Project("released"), suite_of([1.0] * 3)
    project.accepted = {"case-0": accepted(3, quarantined=True)}

    run = project.run(suite_of([0.0, 1.0, 1.0]), 3, on_base=working)

    assert named(run) == ["case-0"] and "cannot show a regression" not in str(run.warnings)


@pytest.mark.parametrize(("then", "is_green"), [(1.0, True), (0.5, False)])
def test_a_rerun_is_green_once_both_versions_work_again(then, is_green):
    project, working, down = Project("blip"), suite_of([1.0] * 6), suite_of([0.0] * 6)
    project.remember(working, 3, runs=2)
    later = suite_of([then] * 6)

    first, *reruns = (
        project.run(suite, 3, on_base=suite, pull_request=1, tree="same")
        for suite in (down, later, later, later)
    )

    assert first.verdict != "pass"
    assert [run.verdict == "pass" for run in reruns] == [is_green] * 3


def test_replays_of_a_collapsed_default_branch_are_no_green():
    project, sound = ReplayProject("down"), {name: Agent(1.0) for name in "abcdef"}
    project.remember(dict.fromkeys(sound, Truth(1.0)), 3, runs=5)
    down = sound | dict.fromkeys("abcd", Agent(0.0))
    project.replay(down, down)
    project.record(down, 5)

    run = project.replay(down, down, pull_request=1)

    assert run.verdict != "pass" and {*run.fails_on_both, *run.outside_changes} == {*"abcd"}


@pytest.mark.parametrize(("rate", "blamed"), [(0.85, []), (0.2, ["case-0"])])
def test_an_accepted_broad_drop_covers_a_case_that_happened_to_pass_but_no_further(rate, blamed):
    project, before = Project("broad drop"), suite_of([1.0] * 20)
    project.accepted = {
        name: accepted(3, reset="r") if number < 12 else accepted(2, 1, reset="r")
        for number, name in enumerate(before)
    }
    after = suite_of([rate] + [0.85] * 19)
    base = BaseCommit("parent", accepted=tuple(before))

    runs = [project.run(after, 3, on_base=before, pull_request=n, base=base) for n in range(1, 9)]

    assert [named(run) for run in runs] == [blamed] * 8


@pytest.mark.parametrize(
    ("lowered", "after", "blamed"),
    [(1, [0.9] * 29, []), (20, [0.5] + [1.0] * 9, ["case-20"])],
)
def test_accepting_some_cases_drops_leaves_the_others_to_the_base(lowered, after, blamed):
    project, before = Project("some drops"), suite_of([1.0] * 30)
    project.accepted = {
        name: accepted(*(11, 9) if number < lowered else (3, 0), reset="r")
        for number, name in enumerate(before)
    }
    after, base = suite_of([0.55] * lowered + after), BaseCommit("parent", accepted=tuple(before))

    runs = [project.run(after, 3, on_base=before, pull_request=n, base=base) for n in range(1, 21)]

    assert sum(run.verdict == "fail" and {*blamed} <= {*named(run)} for run in runs) >= 18
