"""Which commit `auto` takes for the base."""

from contextlib import chdir

import pytest
from support.base_projects import Team

from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.sources.suite_plan import plan_suite
from nofluke.suite.loader import load_suite


@pytest.fixture
def team(project, monkeypatch):
    return Team(project, monkeypatch)


def chosen(project):
    with chdir(project.path):
        plan = plan_suite(load_suite(project.path / "nofluke.toml"), RunOptions())
        plan = RunOwner(plan.run).plan
    return plan.against, plan.base.choice or plan.base.absent


@pytest.fixture
def commits(team):
    """A branch left main at `start`, and main has moved on. `merge` is their test merge."""
    git, start = team.project.git, team.commit()
    team.branch()
    team.project.commit("one")
    head = team.commit("a")
    git("checkout", "-q", "main")
    team.project.write("notes.md", "more")
    tip = team.project.commit("main moves on")
    git("checkout", "-q", "-b", "test-merge")
    git("merge", "-q", "--no-ff", "change", "-m", "merge")
    return {"start": start, "head": head, "tip": tip, "merge": git("rev-parse", "HEAD")}


def github_pull_request(team, commits):
    ends = {"head": {"sha": commits["head"]}, "base": {"ref": "main", "sha": commits["tip"]}}
    team.job(
        {"pull_request": {"number": 1, **ends}},
        GITHUB_EVENT_NAME="pull_request",
        GITHUB_REF="refs/pull/1/merge",
        GITHUB_HEAD_REF="change",
        GITHUB_SHA=commits["merge"],
    )


def github_queue(team, commits):
    team.job(
        {"merge_group": {"base_sha": commits["tip"], "base_ref": "refs/heads/main"}},
        GITHUB_EVENT_NAME="merge_group",
        GITHUB_REF="refs/heads/gh-readonly-queue/main/pr-1-abc",
        GITHUB_SHA=commits["merge"],
    )


def gitlab(team, commits, commit="head", **more):
    team.job(
        GITLAB_CI="true",
        CI_DEFAULT_BRANCH="main",
        CI_COMMIT_SHA=commits[commit],
        CI_MERGE_REQUEST_IID=1,
        CI_MERGE_REQUEST_SOURCE_BRANCH_NAME="change",
        CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main",
        CI_MERGE_REQUEST_DIFF_BASE_SHA=commits["start"],
        **more,
    )


def gitlab_merged_result(team, commits):
    gitlab(team, commits, "merge", CI_MERGE_REQUEST_SOURCE_BRANCH_SHA=commits["head"])


def github_push_of_a_branch(team, commits):
    variables = {"GITHUB_REF": "refs/heads/change", "GITHUB_SHA": commits["head"]}
    team.job({}, GITHUB_EVENT_NAME="push", **variables)


@pytest.mark.parametrize(
    ("job", "checked_out", "base", "choice", "is_run"),
    [
        (github_pull_request, "merge", "tip", "merge_target", True),
        (github_pull_request, "head", "start", "branch_point", False),
        (github_queue, "merge", "tip", "merge_queue", False),
        (github_push_of_a_branch, "head", "start", "branch_point", False),
        (gitlab, "head", "start", "branch_point", True),
        (gitlab_merged_result, "merge", "tip", "merge_target", False),
    ],
)
def test_a_job_in_a_clone_of_depth_one(team, commits, job, checked_out, base, choice, is_run):
    clone = team.shallow_clone(commits[checked_out])
    job(team, commits)

    assert chosen(clone) == (commits[base], choice)
    if is_run:
        red = team.run(clone)
        assert (red.code, red.blamed) == (1, ["a"])
        assert commits[base][:8] in red.summary["baseline"]["message"]


def test_a_queue_or_a_train_that_fast_forwards_is_judged_with_all_that_it_would_merge(
    team, commits
):
    git = team.project.git
    git("checkout", "-q", "-b", "queued", "change")
    git("rebase", "-q", "main")
    broken, commits["merge"] = git("rev-parse", "HEAD"), team.project.commit("harmless")
    clone = team.shallow_clone(commits["merge"])
    ends = {
        "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": commits["head"],
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": commits["tip"],
    }

    github_queue(team, commits | {"tip": broken})
    assert chosen(clone) == (commits["tip"], "merge_queue")
    for event, choice in (("merge_train", "merge_queue"), ("merged_result", "merge_target")):
        gitlab(team, commits, "merge", CI_MERGE_REQUEST_EVENT_TYPE=event, **ends)
        assert chosen(clone) == (commits["tip"], choice)


def test_on_a_developers_machine(team, commits):
    git = team.project.git
    git("checkout", "-q", "change")
    assert chosen(team.project) == (commits["start"], "branch_point")
    git("checkout", "-q", "main")
    assert chosen(team.project) == (commits["start"], "parent")
    team.write("b")
    assert chosen(team.project) == (commits["tip"], "uncommitted")


def test_on_the_default_branch_it_is_the_last_pass_or_else_the_branch_before_the_push(team):
    def push(before, commit, number, attempt=1):
        variables = {"GITHUB_SHA": commit, "GITHUB_RUN_ID": number, "GITHUB_RUN_ATTEMPT": attempt}
        team.job({"before": before}, GITHUB_REF="refs/heads/main", **variables)

    first, second, third = team.commit(), team.commit(message="2"), team.commit("a")
    push(first, third, 1)
    assert chosen(team.shallow_clone(third)) == (first, "before_push")
    assert team.run().code == 1

    team.project.git("checkout", "-q", second)
    push("0" * 40, second, 2)
    assert team.run().code == 0
    team.project.git("checkout", "-q", "main")
    push(first, third, 1, attempt=2)
    assert chosen(team.project) == (first, "before_push")

    push(third, team.commit("a", "notes"), 3)
    team.project.write("agent.py", "# a set-up step edits a tracked file")
    assert chosen(team.project) == (second, "last_pass")


def test_with_no_base_the_stored_counts_judge_and_a_failure_is_not_green(team):
    team.write("a")
    no_git = team.run()
    team.project.commit()
    first_commit = team.run()

    for ran, why in ((no_git, "no git commit"), (first_commit, "the first commit")):
        assert (ran.code, ran.rules, ran.summary["against"]) == (3, ["no_baseline"], None)
        assert why in ran.warned


def test_a_change_that_adds_the_target_has_no_base(team):
    team.project.commit("before the evals")
    team.branch()
    team.commit("a")

    ran = team.run()

    assert (ran.code, ran.rules, ran.summary["against"]) == (3, ["no_baseline"], None)
    assert "no base commit" in ran.warned
