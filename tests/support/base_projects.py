"""A small git project with `against = "auto"`, whose agent can be broken in a commit or outside."""

import json
import os
from pathlib import Path

from support.suites import case, run, write_suite

AGENT = """
import os, pathlib

BROKEN = {broken!r}

def answer(name):
    with open(os.environ["CALLS"], "a") as calls:
        calls.write(name + "\\n")
    return "no" if name in BROKEN or name in os.environ.get("PROVIDER_BREAKS", "") else "ok"
"""
NAMES = "abcde"


class Team:
    def __init__(self, project, monkeypatch):
        self.project, self.monkeypatch = project, monkeypatch
        self.calls = project.path.parent / "calls"
        monkeypatch.setenv("CALLS", str(self.calls))
        project.write(".gitignore", "__pycache__\n")

    def write(self, broken="", cases=None, gate="", top=""):
        cases = cases or [case(name, name) for name in NAMES]
        tables = f'[gate]\nagainst = "auto"\n{gate}'
        write_suite(self.project, cases, AGENT.format(broken=broken), top=top, tables=tables)

    def commit(self, broken="", message="change", **how):
        self.write(broken, **how)
        return self.project.commit(message)

    def branch(self, name="change"):
        self.project.git("checkout", "-q", "-B", name)

    def provider_breaks(self, names):
        self.monkeypatch.setenv("PROVIDER_BREAKS", names)

    def run(self, project=None, **options):
        """Also checks that the run counts just the calls that the agent got."""
        self.calls.write_text("")
        ran = run(project or self.project, **options)
        assert ran.summary["trials"] == len(self.calls.read_text().split())
        ran.warned = " ".join(ran.summary["warnings"])
        ran.blamed = [found["case"] for found in ran.summary["regressions"]]
        return ran

    def job(self, event=None, **variables):
        """Sets a CI job's variables, in place of the last job's."""
        for name in list(os.environ):
            if name.startswith(("GITLAB_", "CI_", "GITHUB_")) and name != "GITHUB_API_URL":
                self.monkeypatch.delenv(name)
        if event is not None:
            path = Path(self.project.path.parent, "event.json")
            path.write_text(json.dumps({"repository": {"default_branch": "main"}} | event))
            variables = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_PATH": path} | variables
        for name, value in variables.items():
            self.monkeypatch.setenv(name, str(value))

    def shallow_clone(self, commit):
        """As a CI system checks a commit out: alone, and on no branch."""
        clone = type(self.project)(self.project.path.parent / f"clone-{commit[:8]}")
        clone.path.mkdir()
        clone.git("init", "-q")
        clone.git("remote", "add", "origin", self.project.path.as_uri())
        clone.git("fetch", "-q", "--depth=1", "origin", commit)
        clone.git("checkout", "-q", commit)
        return clone
