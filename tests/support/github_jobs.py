"""A team's repository on a local bare remote, and jobs that check it out as GitHub does."""

import json
import os
from contextlib import chdir, contextmanager
from unittest import mock

from conftest import Project


class Job(Project):
    env: dict

    def nofluke(self, *arguments, env=None):
        return super().nofluke(*arguments, env=self.env | (env or {}))

    @contextmanager
    def inside(self):
        """For calls in this process."""
        with chdir(self.path), mock.patch.dict(os.environ, self.env):
            yield

    @property
    def step_summary(self):
        return (self.path.parent / "summary.md").read_text("utf-8")

    @property
    def outputs(self):
        return outputs_in(self.path.parent / "output")


def outputs_in(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if line)


class Team:
    """`laptop` is a whole clone with main checked out."""

    def __init__(self, laptop):
        self.laptop, self.jobs = laptop, 0
        self.remote = Project(laptop.path.with_name("remote.git"))
        laptop.git("init", "--bare", "-b", "main", str(self.remote.path))
        laptop.git("init", "-b", "main")
        laptop.git("remote", "add", "origin", self.remote.path.as_uri())

    def merge(self, message="change"):
        commit = self.laptop.commit(message)
        self.laptop.git("push", "origin", "main")
        return commit

    def open_pull_request(self, number, files, branch="change", into="main"):
        """Returns the event's payload. The remote gets the test merge, as on GitHub."""
        git = self.laptop.git
        git("checkout", "--detach", into)
        for name, content in files.items():
            self.laptop.write(name, content)
        head = self.laptop.commit(f"pull request {number}")
        merge = git("commit-tree", "-p", into, "-p", head, "-m", "merge", "HEAD^{tree}")
        git("push", "--force", "origin", f"{merge}:refs/pull/{number}/merge")
        git("checkout", "main")
        return {"number": number, "head": {"sha": head, "ref": branch}, "base": {"ref": into}}

    def job(self, pull_request=None, *, run_id=None, attempt=1, branch="main", commit=None):
        """A fresh, shallow and detached checkout."""
        self.jobs += 1
        folder = self.laptop.path.with_name(f"job-{self.jobs}")
        job = Job(folder / "work")
        job.path.mkdir(parents=True)
        ref = (
            f"refs/pull/{pull_request['number']}/merge" if pull_request else f"refs/heads/{branch}"
        )
        job.git("init", "--template=")
        job.git("remote", "add", "origin", self.remote.path.as_uri())
        job.git("fetch", "--depth=1", "origin", commit or ref)
        job.git("checkout", "--detach", "FETCH_HEAD")
        event = {"repository": {"default_branch": "main"}, "pull_request": pull_request}
        (folder / "event.json").write_text(json.dumps(event))
        job.env = {
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": "pull_request" if pull_request else "push",
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_REF": ref,
            "GITHUB_SHA": (job.path / ".git" / "HEAD").read_text().strip(),
            "GITHUB_HEAD_REF": pull_request["head"]["ref"] if pull_request else "",
            "GITHUB_BASE_REF": pull_request["base"]["ref"] if pull_request else "",
            "GITHUB_RUN_ID": str(run_id or self.jobs),
            "GITHUB_RUN_ATTEMPT": str(attempt),
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
            "GITHUB_OUTPUT": str(folder / "output"),
            "RUNNER_TEMP": str(folder),
        }
        return job

    def shared_files(self, kind=""):
        names = self.remote.git("ls-tree", "-r", "--name-only", "nofluke-history").splitlines()
        return [name for name in names if name.endswith(".json") and f"/{kind}" in name]

    def refuse_pushes(self):
        hook = self.remote.write(
            "hooks/pre-receive", "#!/bin/sh\necho read-only token >&2\nexit 1\n"
        )
        hook.chmod(0o755)
