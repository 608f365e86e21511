"""Adds a new release to the promises. Run it once, in a checkout of that release:

    PYTHONPATH=tests python -m compatibility.record NAME

It adds the release's names and keys to surface.json, and keeps what the release stores for a
small project in the new folder NAME.
"""

import json
import os
import shutil
import sys
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from compatibility.surface import (
    HERE,
    MODES,
    NAMES,
    PROMISED,
    TESTS,
    TOOL,
    keys_on_every,
    printed_keys,
)
from conftest import Project
from support.clock import NOON, shift_to
from support.suites import case, write_suite

# Stands for the project's folder in the stored files.
PLACE = "/project"

AGENT = """\
import os
import signal

import nofluke

BROKEN = {broken}


def answer(question, context):
    if "CALLS" in os.environ:
        with open(os.environ["CALLS"], "a") as calls:
            print(question, context.repeat, file=calls)
    if os.environ.get("KILL_AT") == f"{{question}} {{context.repeat}}":
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()
    return nofluke.Reply(
        "no" if question in BROKEN else "ok",
        steps=[{{"kind": "reasoning", "text": f"look up {{question}}"}}],
        tool_calls=[nofluke.ToolCall("search", {{"query": question}})],
        cost_usd=float(os.environ.get("COST", 0.001)),
        metrics={{"documents": context.settings["documents"]}},
    )
"""
TABLES = """
[settings]
documents = 2

[gate]
min_pass_rate = 0.3
limits = { cost_usd = "+25%" }

[quarantine]
max_share = 0.5
"""
PURE_AGENT = """\
import os

import nofluke


@nofluke.recorded
def weather(city, unit="C"):
    return {"sky": os.environ["SKY"]}


def answer(city):
    return weather(city, unit="F")["sky"]
"""
# This alone uses private names, those of d90259c. A later release needs its own here.
INDEX_A_SMALL_RUN = """
from pathlib import Path
from nofluke.store import lookup, one_case

lookup._INDEXED_FROM = 0
one_case.index_cases(Path("kept"))
"""


def add_to_surface(new_project):
    found = {part: names() for part, names in NAMES.items()} | {"json": printed_keys(new_project())}
    found |= {f"every: {mode}": keys_on_every(new_project(), mode) for mode in MODES}
    merged = {part: sorted({*PROMISED.get(part, ()), *names}) for part, names in found.items()}
    (HERE / "surface.json").write_text(json.dumps(PROMISED | merged, indent=1) + "\n")


def use_for_a_day(project):
    """Leaves main checked out, and a branch `change` whose second commit breaks "refund"."""

    def nofluke(*words, code=0, **env):
        done = project.nofluke(*words, env=env)
        assert done.code == code, (words, done.text)

    def commit(broken, message):
        project.write("demo/agent.py", AGENT.format(broken=broken))
        project.commit(message)

    cases = [case(name, name, reference="ok") for name in ("hours", "refund", "fees")]
    cases.append(case("email", "email", reference="ok", side_effects=True))
    write_suite(project, cases, top="repeats = 2\nconcurrency = 1", tables=TABLES, at="demo/")
    pure = [case("sky", "Oslo", {"equals": "clear"})]
    write_suite(project, pure, PURE_AGENT, top="deterministic = true", at="pure/")
    project.write("agent.py", 'def answer(question):\n    return "ok"\n')
    project.write("test_agent.py", TESTS)
    project.write("tool.py", TOOL)
    project.write("nofluke.toml", "[quarantine]\nmax_share = 0.5\n")
    project.write(".gitignore", "__pycache__\n.pytest_cache\nresults.csv\nkept\nshards\n")
    nofluke("run", "pure", "--record", SKY="clear", NOFLUKE_HOME=mkdtemp(dir=project.path.parent))
    commit([], "Start")
    nofluke("run", "demo", "--repeats", 6, "--label", "first")
    nofluke("accept")
    commit(["fees"], "Stop quoting fees")
    nofluke("run", "demo", "--label", "red", code=1)
    nofluke("accept", "--case", "fees", "--reason", "we no longer quote fees")
    project.commit("Accept the drop")

    assert project.run(*MODES["pytest"][:-1], "--nofluke-label=pytest").code == 0
    tool = ("--suite", "tool", "--report", "results.csv", "--", "python", "tool.py")
    nofluke("exec", "--label", "exec", *tool)
    nofluke("import", "results.csv", "--label", "import")
    entry = ("--owner", "billing", "--kind", "policy_change", "--reason", "the policy is in review")
    nofluke("quarantine", "add", "fees", "demo", *entry)
    nofluke("quarantine", "add", "test_agent.py::test_answer[fees]", *entry)
    project.commit("Quarantine the fees")
    nofluke("run", "demo", "--label", "main", "--out", "kept")
    project.git("init", "--bare", "../remote.git")
    project.git("remote", "add", "origin", "../remote.git")
    nofluke("history", "push")
    project.git("fetch", "origin", "nofluke-history:nofluke-history")

    project.git("checkout", "-b", "change")
    for broken in (["fees"], ["fees", "refund"], ["refund", "fees"]):
        commit(broken, "Change")
    nofluke("run", "demo", "--against", "main", "--label", "against", code=1)
    nofluke("bisect", "refund", "demo", "--good", "main", "--max-trials", 4, code=3)

    project.git("checkout", "main")
    nofluke("run", "demo", "--oracle", "--label", "oracle")
    nofluke("sweep", "demo", "--try", "documents=2,3", "--case", "hours")
    for n in (1, 2):
        elsewhere = mkdtemp(dir=project.path.parent)
        nofluke("run", "demo", "--shard", f"{n}/2", "--out", f"shards/{n}", NOFLUKE_HOME=elsewhere)
    nofluke("run", "demo", "--label", "killed", KILL_AT="email 1", code=-9)
    # A release indexes only a run of many megabytes, which would be too much to keep.
    assert project.run("python", "-c", INDEX_A_SMALL_RUN).code == 0


def keep(project, folder):
    """The repository goes into one text file, from which git makes the very same commits."""
    for name in (".nofluke", "kept", "shards"):
        pages = shutil.ignore_patterns("*.html", ".gitignore")
        shutil.copytree(
            project.path / name, folder / name.replace(".nofluke", "home"), ignore=pages
        )
    for file in filter(Path.is_file, folder.rglob("*")):
        file.write_bytes(file.read_bytes().replace(bytes(project.path), PLACE.encode()))
    commits = project.git("fast-export", "main", "change", "nofluke-history")
    (folder / "repository.txt").write_text(commits + "\n")


def main(name):
    for role in ("AUTHOR", "COMMITTER"):
        os.environ.update({f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"})
    with TemporaryDirectory() as scratch:

        def new_project():
            folder = Path(mkdtemp(dir=scratch), "project")
            folder.mkdir()
            return Project(folder)

        add_to_surface(new_project)
        os.environ.update(shift_to(NOON - timedelta(days=1)))
        use_for_a_day(project := new_project())
        keep(project, HERE / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
