"""Which stored runs a run builds on, with real git."""

from contextlib import chdir

import pytest
from conftest import Project
from support.made_runs import accepted, gated, run_of, store

from nofluke.lifecycle.criteria import criteria_for
from nofluke.model.summary import Ci


@pytest.fixture
def commits(here, monkeypatch):
    """Five commits on main, each with a tree of its own, made before any run."""
    monkeypatch.setenv("NOFLUKE_HOME", str(here.path.parent / "home"))
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2001-01-01T00:00:00Z")
    return [here.write("n", str(number)) and here.commit() for number in range(5)]


def ran(commit, passes=1, **fields):
    """Each run has its own power of two in passes, so that a sum tells which were used."""
    return store(run_of({"a": "P" * passes}, commit=commit, **fields))


def used(commit, tip=None, **fields):
    criteria = criteria_for(run_of({"a": "-"}, commit=commit, **fields), tip=tip)
    return criteria.expected["a"].passes


def test_only_ancestors_count_from_whichever_tip(commits):
    for number, commit in enumerate(commits):
        ran(commit, 2**number)
    ran("f" * 40, 32)
    assert used(commits[2], branch="behind") == 1 + 2 + 4
    assert used(commits[4], tip=commits[1]) == 1 + 2


def test_a_reworded_commit_is_known_by_its_tree(commits, here):
    ran("f" * 40, 4, tree=here.git("rev-parse", "HEAD~1^{tree}"))
    assert used(commits[4]) == 4


def test_an_old_job_that_ran_again_does_not_clear_a_newer_red(commits):
    entries = {"a": accepted(60)}
    ran(commits[0], 30)
    store(gated(run_of({"a": "FFF"}, commit=commits[1]), entries=entries))
    ran(commits[0], 30)
    assert list(criteria_for(run_of({"a": "-"}, commit=commits[2])).holds) == ["a"]


def test_a_pull_request_counts_the_branch_that_it_targets_and_no_other(commits):
    ran(commits[0], 1)
    ran(commits[1], 2, branch="release", ci=Ci())
    ran(commits[2], 4, branch="stacked-on", ci=Ci())
    assert used(commits[3], branch="fix", ci=Ci(pull_request=1, base_branch="release")) == 1 + 2
    assert used(commits[3], branch="fix", ci=Ci(pull_request=1, base_branch="main")) == 1


@pytest.mark.parametrize("reachable", [True, False])
def test_a_shallow_clone(commits, here, reachable):
    for number, commit in enumerate(commits):
        ran(commit, 2**number)
    here.git("branch", "behind", commits[3])
    clone = Project(here.path.with_name("clone"))
    here.git("clone", "--depth=1", "--branch=behind", here.path.as_uri(), str(clone.path))
    if not reachable:
        clone.git("remote", "set-url", "origin", here.path.with_name("gone").as_uri())

    with chdir(clone.path):
        criteria = criteria_for(run_of({"a": "-"}, commit=commits[3], branch="behind"))

    assert criteria.expected["a"].passes == 1 + 2 + 4 + 8
    assert any("is shallow" in text for text in criteria.warnings) != reachable
    assert clone.git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("fields", "held"),
    [
        ({"branch": "gh-readonly-queue/main/pr-7-abc", "ci": Ci(pull_request=7)}, True),
        ({"branch": "change"}, True),
        ({"branch": "change", "ci": Ci(pull_request=8)}, False),
        ({"branch": "another"}, False),
        ({"branch": "main"}, False),
    ],
)
def test_whose_red_it_is(commits, fields, held):
    red = run_of({"a": "FFF"}, commit=commits[1], branch="change", ci=Ci(pull_request=7))
    store(gated(red, entries={"a": accepted(60)}))
    assert bool(criteria_for(run_of({"a": "-"}, commit=commits[2], **fields)).holds) == held


def test_an_earlier_push_that_runs_again_neither_has_nor_clears_the_red(commits):
    def push(commit, outcomes, **fields):
        return run_of({"a": outcomes}, commit=commit, branch="change", tree=commit, **fields)

    store(push(commits[0], "PPP"), gated(push(commits[1], "FFF"), entries={"a": accepted(60)}))
    assert not criteria_for(push(commits[0], "-")).holds
    store(push(commits[0], "PPP", recovered=("a",)))
    assert list(criteria_for(push(commits[2], "-")).holds) == ["a"]
