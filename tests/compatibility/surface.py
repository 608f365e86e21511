"""Lists what the installed nofluke offers to programs: its names, flags and keys."""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import click
import msgspec
import yaml
from support import comment_server
from support.clock import TODAY
from support.processes import run_to_end
from support.suites import case, trials_in, write_suite

import nofluke
from nofluke.cli import nofluke as command_line
from nofluke.model.summary import Summary
from nofluke.model.trial import Trial
from nofluke.suite.case_schema import CaseSchema
from nofluke.suite.config import Config

HERE = Path(__file__).parent
PROMISED = json.loads((HERE / "surface.json").read_text())

# Objects whose keys are the user's names, or data.
KEYED_BY_NAME = {"cases", "metrics", "groups", "moves", "by_class", "pass_hat_k", "pass_at_k"}
FREE_FORM = {"config", "arguments", "settings", "winner", "skipped", "code_files", "case_metrics"}

AGENT = """
def answer(question):
    return "no" if question in {broken} else "ok"
"""
TESTS = """
import pytest
from agent import answer

@pytest.mark.parametrize("question", ["hours", "refund", "fees"])
def test_answer(question):
    assert answer(question) == "ok"
"""
TOOL = """
from agent import answer

with open("results.csv", "w") as report:
    print("case,passed", file=report)
    for question in ("hours", "refund", "fees"):
        print(f"{question},{int(answer(question) == 'ok')}", file=report)
"""
PYTEST = [sys.executable, "-m", "pytest", "--nofluke"]
EXEC = ["nofluke", "exec", "--json", "--suite", "tool", "--report", "results.csv"]
MODES = {
    "run": ["nofluke", "run", "--json", "--out={out}"],
    "run --against REF": ["nofluke", "run", "--json", "--against", "main", "--out={out}"],
    "run --against auto": ["nofluke", "run", "--json", "--against", "auto", "--out={out}"],
    "pytest": [*PYTEST, "--nofluke-out={out}"],
    "pytest --against REF": [*PYTEST, "--nofluke-against", "main", "--nofluke-out={out}"],
    "exec": [*EXEC, "--out={out}", "--", sys.executable, "tool.py"],
    "exec --against REF": [*EXEC, "--against=main", "--out={out}", "--", sys.executable, "tool.py"],
    "import": ["nofluke", "import", "--json", "earlier.csv", "--out={out}"],
}


def python_names():
    for name in nofluke.__all__:
        value = getattr(nofluke, name)
        yield name
        if name in ("run", "recorded", "Grade", "Reply", "Result", "ToolCall", "TransportError"):
            for place, each in enumerate(inspect.signature(value).parameters.values()):
                position = "" if each.kind == each.KEYWORD_ONLY else f"{place}: "
                yield f"{name}({position}{each.name})"
    yield from (f"Context.{name}" for name in dir(nofluke.Context) if not name.startswith("_"))


def flags(command=command_line, words="nofluke"):
    yield words
    for each in command.params:
        yield from (f"{words} {o}" for o in each.opts + each.secondary_opts if o.startswith("-"))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{words} {name}")


def pytest_flags():
    shown = subprocess.run([*PYTEST[:-1], "--help"], cwd=sys.prefix, capture_output=True, text=True)
    lines = (line for line in shown.stdout.splitlines() if line.startswith("  --nofluke"))
    return [line.split()[0].partition("=")[0] for line in lines]


def action_names():
    action = yaml.safe_load((Path(nofluke.__file__).parents[2] / "action.yml").read_text())
    return [f"{part}.{name}" for part in ("inputs", "outputs") for name in action[part]]


def file_keys():
    for model in (Config, CaseSchema):
        schema = model.model_json_schema()
        for name, table in {model.__name__: schema, **schema["$defs"]}.items():
            yield from (f"{name}.{key}" for key in table.get("properties", ()))


def stored_keys():
    """Every key that a summary or a trial can have, also those that no test's run gives."""
    yield from keys_of_type(msgspec.inspect.type_info(Summary), "summary")
    yield from keys_of_type(msgspec.inspect.type_info(Trial), "trial")


def keys_of_type(kind, path):
    if isinstance(kind, msgspec.inspect.StructType) and not kind.array_like:
        for field in kind.fields:
            yield f"{path}.{field.encode_name}"
            yield from keys_of_type(field.type, f"{path}.{field.encode_name}")
    elif isinstance(kind, msgspec.inspect.UnionType):
        for member in kind.types:
            yield from keys_of_type(member, path)
    elif isinstance(kind, msgspec.inspect.DictType):
        yield from keys_of_type(kind.value_type, f"{path}.*")
    elif isinstance(kind, msgspec.inspect.CollectionType):
        yield from keys_of_type(kind.item_type, f"{path}[]")


def json_keys(value, path="", name=""):
    if isinstance(value, list):
        for item in value:
            yield from json_keys(item, f"{path}[]")
    elif isinstance(value, dict) and name not in FREE_FORM:
        for key, item in value.items():
            inner = f"{path}.{'*' if name in KEYED_BY_NAME else key}"
            yield inner
            yield from json_keys(item, inner, "" if name in KEYED_BY_NAME else key)


def printed_keys(project):
    """The keys that each command prints under --json, for some case or trial at least."""

    def keys(name, *words, env=None):
        printed = project.nofluke(*name.split(), "--json", *words, env=env).json
        return json_keys(printed, f"{name}: ")

    def outer_keys(*command):
        """For a command that prints summaries, whose inner keys are listed under `run`."""
        return (key for key in keys(*command) if key.rpartition(": ")[2].count(".") == 1)

    shutil.copytree(HERE / "format-1", project.path, dirs_exist_ok=True)
    rows = (project.path / "cases.jsonl").read_text()
    project.write("cases.jsonl", rows.replace("2026-12-20", str(TODAY)))
    project.write("counts.csv", "workflow,job,successes,failures,recoveries\nci,test,42,8,5\n")
    project.write("pytest.ini", "[pytest]\naddopts = --reruns 2\n")
    yield from keys("run", "--set", "worse=true")
    yield from keys("gate")
    yield from keys("compare", "runs/passing", "runs/regressed")
    yield from keys("show", "drops", "runs/regressed")
    yield from keys("history")
    yield from keys("history --cases")
    yield from keys("advise")
    yield from keys("quarantine list")
    yield from keys("quarantine check")
    yield from keys("report", "runs/regressed", "--baseline", "runs/passing", "--junit", "r.xml")
    yield from keys("report --weekly")
    yield from keys("triage", "acme/widgets", "--from", "counts.csv")
    yield from keys("triage --scope-only", "acme/widgets")
    yield from keys("lint")
    yield from keys("sweep", "--try", "worse=false,true", "--case", "drops")
    good = project.commit()
    project.write("notes.txt", "a change")
    project.commit()
    yield from keys("bisect", "drops", "--good", good, "--max-trials", "2")
    yield from keys("accept", "runs/regressed", "--case", "drops", "--reason", "as agreed")
    yield from keys("quarantine release", "mislabelled")
    entry = ("--owner", "billing", "--kind", "policy_change", "--reason", "the policy is in review")
    yield from keys("quarantine add", "mislabelled", *entry)
    yield from keys("exec --setup", "--", "true")
    project.git("init", "--bare", "../remote.git")
    project.git("remote", "add", "origin", "../remote.git")
    yield from keys("history add", "runs/passing")
    yield from keys("history push")
    yield from keys("history pull")
    with comment_server.serving("github") as server:
        yield from keys("comment", "runs/regressed", env=server.variables())
    project.write("results.csv", "case,trial,passed\na,1,1\n")
    yield from outer_keys("import", "results.csv")
    yield from outer_keys("exec", "--report", "new.csv", "--", "cp", "results.csv", "new.csv")
    for name in ("one", "two"):
        write_suite(project, [case("a")], at=f"several/{name}/")
    yield from outer_keys("run several")
    project.nofluke("run", "several/one", "--shard", "1/1", "--out", "shard")
    yield from outer_keys("merge", "shard")
    yield from keys("run --dry-run", "several/one")
    write_suite(project, [case("a", expect={"must_contain": "no"})], at="several/one/")
    yield from keys("regrade")
    project.write("labels.csv", "label,judge\npass,pass\nfail,pass\nfail,fail\n,pass\n")
    yield from keys("calibrate", "labels.csv")


def keys_on_every(project, mode):
    """The keys that every case has, and that every trial has, after a change that breaks a case.

    The suite has a deep baseline, so that the gate need not run the other cases on the base commit.
    """
    cases = [case(name, name) for name in ("hours", "refund", "fees")]
    write_suite(project, cases, AGENT.format(broken=["fees"]))
    project.write("test_agent.py", TESTS)
    project.write("tool.py", TOOL)
    project.write("earlier.csv", "case,trial,passed\nhours,1,1\nhours,2,1\nfees,1,0\nfees,2,1\n")
    project.write(".gitignore", "__pycache__\nresults.csv\n")
    project.commit()
    if mode.startswith("run"):
        project.nofluke("run", "--repeats", 60)
        project.nofluke("accept")
        project.commit()
    project.git("checkout", "-b", "change")
    project.write("agent.py", AGENT.format(broken=["fees", "refund"]))
    project.commit()

    out = project.path.parent / "out"
    command = [word.format(out=out) for word in MODES[mode]]
    done = run_to_end(command, project.path)
    assert done.returncode in (0, 1, 3), done.stdout + done.stderr
    summary = json.loads((out / "summary.json").read_text())
    assert bool(summary["against"]) == ("--against" in mode)
    printed = json.loads(done.stdout) if "--json" in command else summary
    cases = [*summary["cases"].values(), *printed["cases"].values()]
    for name, items in (("case", cases), ("trial", trials_in(out))):
        yield from set.intersection(*(set(json_keys(item, name)) for item in items))


NAMES = {
    "python": python_names,
    "flags": flags,
    "pytest": pytest_flags,
    "action": action_names,
    "files": file_keys,
    "stored": stored_keys,
}
