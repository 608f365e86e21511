import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from support.stored_runs import finish, start, store

from nofluke import UsageError
from nofluke.commands.history_sync import add_history, pull_history, push_history
from nofluke.model.summary import Ci
from nofluke.store import branch, shared_history
from nofluke.store.index import entries
from nofluke.store.runs import open_run, runs_folder

PROPOSED = {"branch": "change", "ci": Ci(pull_request=1)}


@pytest.fixture(autouse=True)
def first_commit(request):
    if "team" in request.fixturenames:
        request.getfixturevalue("team").merge()


def pull():
    return pull_history(Path(), "origin", sleep=lambda _: None)


def push():
    return push_history(Path(), "origin", sleep=lambda _: None)


def ids(files):
    return [name.removesuffix(".json").rpartition("_")[2] for name in files]


def summary(run_id):
    return open_run(runs_folder() / run_id).summary


def test_the_users_clone_is_left_as_it_was(team):
    laptop = team.laptop
    laptop.write("staged.txt", "staged")
    laptop.git("add", "staged.txt")
    laptop.write("staged.txt", "and edited")
    laptop.write(".git/hooks/pre-push", "#!/bin/sh\ntouch hooked\n").chmod(0o755)

    def state():
        asked = ("status --porcelain", "branch", "rev-parse HEAD --is-shallow-repository")
        return [laptop.git(*words.split()) for words in asked], laptop.git("ls-files", "--stage")

    before = state()
    with chdir(laptop.path):
        assert "no run yet" in pull().message
        for number in (1, 2):
            store(number)
            assert push().transfer.added == [f"run-{number}"]
        assert (push().transfer.added, pull().transfer.added) == ([], [])
    assert state() == before
    assert team.remote.git("rev-list", "--count", "nofluke-history") == "2"


def test_a_runner_with_no_git_identity_can_push(team, monkeypatch):
    job = team.job()
    job.git("config", "user.useConfigOnly", "true")
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}")
    with job.inside():
        store(1)
        push()
    assert ids(team.shared_files()) == ["run-1"]


def test_a_job_that_is_overtaken_again_and_again_loses_nothing(team, monkeypatch):
    rivals, send = [team.job() for _ in range(4)], branch.Branch.push
    job = team.job()

    def overtaken(self, *arguments):
        if self.root == job.path and rivals:
            with rivals.pop().inside():
                store(len(rivals))
                push()
        send(self, *arguments)

    monkeypatch.setattr(branch.Branch, "push", overtaken)
    with job.inside():
        store(9)
        push()
    assert ids(team.shared_files()) == ["run-0", "run-1", "run-2", "run-3", "run-9"]


def test_pull_requests_never_push_out_the_baseline(team):
    with team.job().inside():
        for number in range(3):
            store(number)
        push()
    job = team.job()
    job.write("nofluke.toml", "[history]\nkeep = 2")
    with job.inside():
        pull()
        for number in range(10, 16):
            store(number, **PROPOSED)
        push()
        assert ids(team.shared_files()) == ["run-0", "run-1", "run-2", "run-14", "run-15"]
        store(20, suite="another")
        store(21)
        assert push().transfer.pruned == ["run-0", "run-1"]
        assert push().transfer.added == []
    assert ids(team.shared_files("baseline")) == ["run-20", "run-2", "run-21"]


def test_a_finished_run_replaces_its_unfinished_summary_and_not_the_reverse(team):
    job, other, late = team.job(), team.job(), team.job()
    with job.inside():
        recording = start(1, {"a": "PF"})
        push()
    for reader in (other, late):
        with reader.inside():
            pull()
    with job.inside():
        finish(recording, {"a": "PF"})
        assert pull().transfer.added == []
        push()
    with late.inside():
        assert push().transfer.added == []
    with other.inside():
        assert pull().transfer.added == ["run-1"]
        assert summary("run-1").cases["a"].outcomes == "PF"
    assert (ids(team.shared_files("baseline")), team.shared_files("other")) == (["run-1"], [])


def test_a_withdrawn_run_stays_out_and_a_deleted_branch_can_be_rebuilt(team, monkeypatch):
    with team.job().inside():
        store(1)
        store(2)
        push()
    team.laptop.git("fetch", "origin")
    team.laptop.git("checkout", "nofluke-history")
    with team.job().inside():
        pull()
        team.laptop.git("rm", team.shared_files()[0])
        team.laptop.commit()
        team.laptop.git("push", "origin", "nofluke-history")
        assert push().transfer.added == []
        team.remote.git("branch", "-D", "nofluke-history")
        # Within the same second, it would be the very commit that the clone knows as shallow.
        monkeypatch.setenv("GIT_COMMITTER_DATE", "2001-01-01T00:00:00Z")
        push()
    assert ids(team.shared_files()) == ["run-1", "run-2"]
    assert team.remote.git("rev-list", "--count", "nofluke-history") == "1"


def test_a_fork_reads_its_baseline_and_says_what_it_could_not_save(team):
    with team.job().inside():
        store(1)
        push()
    job = team.job(team.open_pull_request(3, {"a": "b"}, branch="main"))
    team.refuse_pushes()
    with job.inside():
        assert pull().transfer.added == ["run-1"]
        store(2, **PROPOSED)
    pushed = job.nofluke("history", "push")
    assert pushed.code == 0
    assert "::warning title=nofluke::Could not save 1 run (run-2)" in pushed.err
    assert "read-only token" in job.step_summary
    with team.job().inside(), pytest.raises(UsageError, match=r"run-3.*\n.*contents: write"):
        store(3)
        push()


def test_a_dirty_checkout_of_main_is_pointed_out(team):
    with team.job().inside():
        store(1, dirty=True, ci=Ci("1", 1))
        assert "does not enter the baseline" in push().warnings[0]


@pytest.mark.parametrize("transfer", [pull, push])
def test_mistakes_in_the_set_up(team, tmp_path, transfer):
    def refusal():
        with pytest.raises(UsageError) as caught:
            transfer()
        return str(caught.value)

    with chdir(tmp_path):
        assert "no repository" in refusal()
    with chdir(team.laptop.path):
        store(1)
        team.laptop.write("nofluke.toml", '[history]\nbranch = "main"')
        assert "is not a history branch" in refusal()
        team.laptop.write("nofluke.toml", '[history]\nbranch = "a..b"')
        assert "cannot name a branch" in refusal()
        team.laptop.write("nofluke.toml", "")
        team.laptop.git("remote", "set-url", "origin", str(tmp_path / "gone"))
        assert "gone" in refusal()
        team.laptop.git("remote", "remove", "origin")
        assert 'no remote "origin"' in refusal()
    assert team.remote.git("rev-list", "--count", "--all") == "1"


def test_unsound_files_on_the_branch_are_left_out_and_named(team, monkeypatch):
    laptop = team.laptop
    with team.job().inside():
        good = json.loads((store(1).folder / "summary.json").read_text())
        push()
    laptop.git("fetch", "origin")
    laptop.git("checkout", "nofluke-history")
    negative = {"a": good["cases"]["a"] | {"failures": -5}}
    for name, content in {
        "escape": good | {"run_id": "../../escaped"},
        "newer": good | {"run_id": "newer", "format": 99},
        "negative": good | {"run_id": "negative", "cases": negative},
        "huge": good | {"run_id": "huge", "label": "x" * 20_000},
        "torn": "{",
        "elsewhere": good | {"run_id": "elsewhere", "suite_dir": "../.."},
    }.items():
        laptop.write(f"runs/demo/other/1Z_{name}.json", json.dumps(content))
    laptop.commit()
    laptop.git("push", "origin", "nofluke-history")
    monkeypatch.setattr(shared_history, "DOCUMENT_BYTES", 10_000)
    job = team.job()
    with job.inside():
        done = pull().transfer
        assert sorted(done.added) == ["elsewhere", "run-1"]
        assert summary("elsewhere").suite_dir is None
    said = " ".join(done.skipped)
    assert len(done.skipped) == 5
    assert all(why in said for why in ("run_id", "Upgrade nofluke", "add up", "MiB", "torn"))
    assert not list(job.path.parent.rglob("escaped"))


def test_artifacts_are_added_once_with_their_trials(project, tmp_path):
    (tmp_path / "job").mkdir()
    with chdir(tmp_path / "job"):
        store(1)
        store(2, {"a": "PF"})
        archive = shutil.make_archive(str(tmp_path / "artifact"), "zip", runs_folder())
    shutil.unpack_archive(archive, project.path / "downloads")
    project.write("downloads/run-1/location", str(tmp_path / "job/.nofluke/runs/run-1"))
    project.write("downloads/other-tool/summary.json", "{}")

    added = project.nofluke("history", "add", "downloads")
    assert (added.code, added.out) == (0, "Added 2 runs.\n")
    assert "downloads/other-tool/summary.json is not a run summary" in added.err

    def stored():
        return {f: (f.read_bytes(), f.stat().st_mtime_ns) for f in runs_folder().glob("*/*")}

    with chdir(project.path):
        before = stored()
        assert add_history([Path(archive), Path("downloads")]).transfer.added == []
        assert stored() == before
        assert {file.name for file in before} == {"summary.json", "trials.jsonl"}
        shutil.rmtree(runs_folder())
        add_history([Path(archive)])
        assert [entry.run_id for entry in entries()] == ["run-2", "run-1"]
        assert "the model's words" in (runs_folder() / "run-2" / "trials.jsonl").read_text()


def test_a_longer_run_with_the_same_id_cannot_erase_a_failure(project, tmp_path):
    with chdir(tmp_path):
        forged = store(1, {"a": "PPPP"}).folder
    with chdir(project.path):
        store(1, {"a": "PF"})
        assert add_history([forged]).transfer.added == []
        assert summary("run-1").cases["a"].outcomes == "PF"


@pytest.mark.parametrize(
    ("name", "said"),
    [("missing", "does not exist"), (".", "holds no"), ("a.zip", "zip"), ("a.txt", "no run could")],
)
def test_adding_what_is_no_run(project, name, said):
    project.write("a.zip", "words")
    project.write("a.txt", "words")
    with chdir(project.path), pytest.raises(UsageError, match=said):
        add_history([Path(name)])
