"""What a release promised: its names, and the files that it stored."""

import inspect
import json
import shutil
from pathlib import Path

import click
import msgspec
import pytest
from support.clock import TODAY
from support.suites import run

import nofluke
from nofluke.cli import nofluke as command_line
from nofluke.commands.history.gating import gate_run
from nofluke.model.policy import QuarantinePolicy
from nofluke.store.journal import read_trials
from nofluke.store.runs import open_run
from nofluke.suite.case_schema import CaseSchema
from nofluke.suite.config import Config
from nofluke.suite.quarantine_file import read_quarantine_file

HERE = Path(__file__).parent
STORED = HERE / "format-1"
# One was judged by its pairs alone, and one was screened first.
WITH_A_BASE = sorted(HERE.glob("with-a-base/*"))
PROMISED = json.loads((HERE / "surface.json").read_text())

# Objects whose keys are the user's names, or data.
KEYED_BY_NAME = {"cases", "metrics", "groups", "by_class", "pass_hat_k", "pass_at_k"}
FREE_FORM = {"config", "arguments", "settings", "winner", "skipped"}


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.path, dirs_exist_ok=True)
    return project


def python_names():
    for name in nofluke.__all__:
        value = getattr(nofluke, name)
        yield name
        if name in ("run", "recorded", "Reply", "Result", "ToolCall", "TransportError"):
            for place, each in enumerate(inspect.signature(value).parameters.values()):
                position = "" if each.kind == each.KEYWORD_ONLY else f"{place}: "
                yield f"{name}({position}{each.name})"
    yield from (f"Context.{name}" for name in dir(nofluke.Context) if not name.startswith("_"))


def flags(command=command_line, words="nofluke"):
    yield words
    yield from (f"{words} {o}" for each in command.params for o in each.opts if o.startswith("--"))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{words} {name}")


def schema_keys(model):
    schema = model.model_json_schema()
    for name, table in {model.__name__: schema, **schema["$defs"]}.items():
        yield from (f"{name}.{key}" for key in table.get("properties", ()))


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
    rows = (project.path / "cases.jsonl").read_text()
    project.write("cases.jsonl", rows.replace("2026-12-20", str(TODAY)))
    project.write("counts.csv", "workflow,job,successes,failures,recoveries\nci,test,42,8,5\n")
    project.write("pytest.ini", "[pytest]\naddopts = --reruns 2\n")
    project.write("results.csv", "case,trial,passed\na,1,1\n")
    commands = {
        "run": ("run", "--set", "worse=true"),
        "gate": ("gate",),
        "compare": ("compare", "runs/passing", "runs/regressed"),
        "show": ("show", "drops", "runs/regressed"),
        "history": ("history",),
        "history --cases": ("history", "--cases"),
        "advise": ("advise",),
        "quarantine list": ("quarantine", "list"),
        "triage": ("triage", "acme/widgets", "--from", "counts.csv"),
        "lint": ("lint",),
    }
    for name, words in commands.items():
        yield from json_keys(project.nofluke(*words, "--json").json, f"{name}: ")
    tried = project.nofluke("sweep", "--try", "worse=false,true", "--case", "drops", "--json")
    yield from json_keys(tried.json, "sweep: ")
    good = project.commit()
    project.write("notes.txt", "a change")
    project.commit()
    hunted = project.nofluke("bisect", "drops", "--good", good, "--max-trials", "2", "--json")
    yield from json_keys(hunted.json, "bisect: ")


def surface(project, pytestconfig):
    options = pytestconfig._parser.getgroup("nofluke").options
    return {
        "python": python_names(),
        "flags": flags(),
        "pytest": (name for option in options for name in option.names() if "nofluke" in name),
        "files": (*schema_keys(Config), *schema_keys(CaseSchema)),
        "json": printed_keys(project),
    }


def test_every_promised_name_flag_and_key_is_still_there(stored, pytestconfig):
    found = {part: set(names) for part, names in surface(stored, pytestconfig).items()}

    assert [name for part in found for name in PROMISED[part] if name not in found[part]] == []
    assert found["python"] | found["flags"] <= {*PROMISED["python"], *PROMISED["flags"]}, (
        "A new public name is promised for good. If that is meant, add it to surface.json."
    )


def holds_all_of(now, before):
    if isinstance(before, dict):
        return all(key in now and holds_all_of(now[key], item) for key, item in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds_all_of, now, before))
    return now == before


@pytest.mark.parametrize(
    "folder", [*sorted(STORED.glob("runs/*")), *WITH_A_BASE], ids=lambda f: f.name
)
def test_a_format_1_run_opens_whole(folder):
    opened = [open_run(folder).summary, *read_trials(folder)]

    lines = [
        (folder / "summary.json").read_text(),
        *(folder / "trials.jsonl").read_text().splitlines(),
    ]
    assert holds_all_of(json.loads(msgspec.json.encode(opened)), list(map(json.loads, lines)))


def test_a_format_1_run_can_be_judged_and_reported(stored):
    gated = stored.nofluke("gate", "runs/regressed", "--json")
    reported = stored.nofluke("report", "runs/regressed", "--html", "r.html", "--junit", "r.xml")

    assert (gated.code, [each["case"] for each in gated.json["regressions"]]) == (1, ["drops"])
    assert (reported.code, "drops" in (stored.path / "r.html").read_text()) == (0, True)


@pytest.mark.parametrize("folder", WITH_A_BASE, ids=lambda folder: folder.name)
def test_a_run_with_a_base_commit_is_judged_as_it_was(here, folder):
    # Without pooling, the verdict is made afresh and not taken from the stored one.
    judged = gate_run(str(shutil.copytree(folder, here.path / "run")), pool=False).summary

    assert (judged.verdict, [each.case for each in judged.regressions]) == ("fail", ["drops"])


def test_a_format_1_suite_keeps_its_hashes_and_so_its_baseline(stored):
    before = open_run(STORED / "runs/regressed").summary

    now = run(stored, settings={"worse": True}).summary

    assert now["fingerprint"] == msgspec.to_builtins(before.fingerprint)
    assert {name: case["hash"] for name, case in now["cases"].items()} == {
        name: case.hash for name, case in before.cases.items()
    }
    assert [each["case"] for each in now["regressions"]] == ["drops"]


def test_a_format_1_quarantine_file_opens():
    [(entry, _)] = read_quarantine_file(STORED, QuarantinePolicy()).values()

    assert (entry.owner, entry.kind, str(entry.until)) == (
        "billing-team",
        "broken_fixture",
        "2027-01-03",
    )


@pytest.mark.parametrize("name", ["runs/passing/summary.json", "nofluke.baseline.json"])
def test_a_newer_format_is_refused(stored, name):
    stored.write(name, json.dumps(json.loads((stored.path / name).read_text()) | {"format": 2}))

    done = stored.nofluke("gate", "runs/passing")

    assert (done.code, "format 2" in done.err, "Upgrade nofluke" in done.err) == (2, True, True)
