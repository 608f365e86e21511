import json
import sys
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
from support.processes import run_to_end

# Tests under test say what they did with `log(...)`, and `Session.events` has it.
EVENTS = """
import os

def log(event):
    with open(os.environ["EVENTS"], "a") as file:
        file.write(f"{event}\\n")
"""


@dataclass
class Session:
    code: int
    text: str
    folder: Path
    events: list

    @property
    def summary(self):
        assert (self.folder / "summary.json").exists(), self.text
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def trials(self):
        return list(map(json.loads, (self.folder / "trials.jsonl").read_text().splitlines()))

    @property
    def rules(self):
        return [reason["rule"] for reason in self.summary["reasons"]]

    @property
    def cases(self):
        return {name.partition("::")[2]: case for name, case in self.summary["cases"].items()}

    @property
    def outcomes(self):
        return {name: case["outcomes"] for name, case in self.cases.items()}


@pytest.fixture
def run_pytest(project, tmp_path):
    """Real pytest in the project, with only the plugins that are named, in their order."""
    project.write("events.py", EVENTS)
    numbers = count(1)

    def run(*arguments, plugins=("nofluke",), nofluke=True, env=None, folder="."):
        number = next(numbers)
        out, events = tmp_path / f"run-{number}", tmp_path / f"events-{number}"
        events.touch()
        command = [sys.executable, "-m", "pytest", "--tb=line", *map(str, arguments)]
        command += [word for name in plugins for word in ("-p", name)]
        command += ["--nofluke", f"--nofluke-out={out}"] if nofluke else []
        variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "EVENTS": str(events)}
        done = run_to_end(command, project.path / folder, variables | (env or {}))
        text = " ".join((done.stdout + done.stderr).split())
        assert "INTERNALERROR" not in text, done.stdout + done.stderr
        return Session(done.returncode, text, out, events.read_text().splitlines())

    return run
