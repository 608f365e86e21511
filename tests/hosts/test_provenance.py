import json
from types import SimpleNamespace

import pytest

from nofluke.gate.baseline.eligible import on_default_branch
from nofluke.hosts.provenance import provenance
from nofluke.model.summary import Ci

HEAD = "a" * 40
REPOSITORY = {"repository": {"default_branch": "main"}}


@pytest.fixture
def checkout(project, monkeypatch):
    """Reads a detached checkout with no branch in it, under the given variables."""
    commit = project.commit()
    project.git("checkout", "--detach")
    project.git("branch", "-D", "main")

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return provenance(project.path)

    def github(event, ref, payload=REPOSITORY, sha=commit, **more):
        file = project.path.with_name("event.json")
        file.write_text(payload if isinstance(payload, str) else json.dumps(payload))
        names = {"EVENT_NAME": event, "REF": ref, "SHA": sha, "EVENT_PATH": str(file), **more}
        names |= {"ACTIONS": "true", "RUN_ID": "7", "RUN_ATTEMPT": "2"}
        return read(**{f"GITHUB_{name}": value for name, value in names.items()})

    def gitlab(**more):
        names = {"COMMIT_SHA": commit, "PIPELINE_ID": "7", "DEFAULT_BRANCH": "main", **more}
        return read(GITLAB_CI="true", **{f"CI_{name}": value for name, value in names.items()})

    return SimpleNamespace(github=github, gitlab=gitlab, commit=commit)


def pull_request(branch):
    about = {"number": 5, "head": {"sha": HEAD, "ref": branch}, "base": {"ref": "main"}}
    return REPOSITORY | {"pull_request": about}


@pytest.mark.parametrize(
    ("event", "ref", "payload"),
    [
        ("push", "refs/heads/main", REPOSITORY),
        ("push", "refs/heads/release/2", {"repository": {"default_branch": "release/2"}}),
        ("push", "refs/heads/main", "{not json"),
        ("workflow_dispatch", "refs/heads/main", REPOSITORY),
        ("schedule", "refs/heads/develop", {"schedule": "0 0 * * *"}),
    ],
)
def test_a_detached_checkout_of_the_default_branch_is_known(checkout, event, ref, payload):
    found = checkout.github(event, ref, payload)
    assert on_default_branch(found)
    assert (found.commit, found.branch) == (checkout.commit, ref.removeprefix("refs/heads/"))
    assert found.ci == Ci("7", 2)


@pytest.mark.parametrize(
    ("event", "ref", "payload"),
    [
        ("push", "refs/heads/master", REPOSITORY),
        ("push", "refs/tags/main", REPOSITORY),
        ("pull_request", "refs/pull/5/merge", pull_request("main")),
        ("pull_request", "refs/heads/main", pull_request("just-closed")),
        ("pull_request_target", "refs/heads/main", pull_request("main")),
        ("pull_request_target", "refs/heads/main", "[]"),
        ("merge_group", "refs/heads/gh-readonly-queue/main/pr-5-abc", REPOSITORY),
        ("issue_comment", "refs/heads/main", {"issue": {"number": 5, "pull_request": {"a": 1}}}),
    ],
)
def test_unmerged_code_is_never_of_the_default_branch(checkout, project, event, ref, payload):
    project.git("checkout", "-b", "main")
    found = checkout.github(event, ref, payload)
    assert not on_default_branch(found)
    assert found.branch != found.default_branch


def test_a_pull_request_has_its_head_commit_and_the_merged_tree(checkout, project):
    found = checkout.github("pull_request", "refs/pull/5/merge", pull_request("fix"))
    assert (found.commit, found.branch, found.ci) == (HEAD, "fix", Ci("7", 2, 5, "main"))
    assert found.tree == project.git("rev-parse", "HEAD^{tree}")


def test_the_base_that_pull_request_target_checks_out_is_not_called_the_head(checkout):
    found = checkout.github("pull_request_target", "refs/heads/main", pull_request("fix"))
    assert found.commit == checkout.commit


def test_a_job_that_checks_out_other_code_does_not_inherit_the_branch(checkout, project):
    assert checkout.github("push", "refs/heads/main", sha=HEAD).branch is None
    project.git("checkout", "-b", "main")  # as a fork's main is
    assert not on_default_branch(checkout.github("workflow_run", "refs/heads/main", sha=HEAD))


def test_gitlab_default_branch(checkout):
    found = checkout.gitlab(COMMIT_BRANCH="main", JOB_RETRY_COUNT="1")
    assert on_default_branch(found)
    assert found.ci == Ci("7", 2)


def test_gitlab_merged_results_from_a_forks_main(checkout):
    request = {"IID": "5", "SOURCE_BRANCH_SHA": HEAD}
    request |= {"SOURCE_BRANCH_NAME": "main", "TARGET_BRANCH_NAME": "main"}
    found = checkout.gitlab(**{f"MERGE_REQUEST_{name}": text for name, text in request.items()})
    assert (found.commit, found.branch) == (HEAD, "unmerged:main")
    assert found.ci == Ci("7", None, 5, "main")


def test_gitlab_tag(checkout):
    assert checkout.gitlab(COMMIT_TAG="main", COMMIT_REF_NAME="main").branch is None


def test_a_laptop_with_a_tag_named_like_its_branch(project):
    project.commit()
    project.git("tag", "main")
    project.git("update-ref", "refs/tags/HEAD", "main")
    found = provenance(project.path)
    assert (found.branch, found.default_branch, found.ci) == ("main", "main", None)
