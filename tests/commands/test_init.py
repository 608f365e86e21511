"""Day one: `init`, `run`, a commit, and an earned verdict on the next change."""

import sys
import tomllib
from contextlib import chdir
from pathlib import Path

import pytest

import nofluke
from nofluke.commands.init.ci import plan_workflow
from nofluke.commands.init.starter import NOTHING, ExistingParts, write_starter
from nofluke.hosts.workflows import InstallSource
from nofluke.store.runs import home

BOT = "def answer(text):\n    return text\nif __name__ == '__main__': print(answer(input()))\n"
CASES = [{"id": word, "input": word, "expect": {"equals": word}} for word in "abc"]


@pytest.mark.parametrize(
    "target",
    [{"function": "app.bot:answer"}, {"command": f"{sys.executable} -S app/bot.py"}],
    ids=["function", "command"],
)
def test_existing_code_and_cases_get_a_verdict_on_the_next_change(here, target):
    here.write("app/bot.py", BOT)
    here.write("data/cases.jsonl", CASES)
    here.commit()
    write_starter(Path("evals"), ExistingParts(**target, cases=Path("data/cases.jsonl")))

    first = nofluke.run("evals").summary
    assert (first["verdict"], first["against"], first["trials"]) == ("pass", None, 9)
    assert "Commit it" in first["warnings"][0]

    base = here.commit()
    here.write("app/bot.py", BOT.replace("return text", "return text.strip('b')"))
    with chdir("evals"):
        second = nofluke.run(".").summary
    assert (second["against"], [found["case"] for found in second["regressions"]]) == (base, ["b"])
    assert [path.parent for path in here.path.rglob(".nofluke")] == [here.path]


def test_a_first_run_with_failures_says_to_commit_and_not_to_buy_a_baseline(here):
    write_starter(Path(), ExistingParts(cases=here.write("own.jsonl", CASES)))
    summary = nofluke.run(".").summary
    (reason,) = summary["reasons"]
    assert "commit the suite" in reason["advice"] and "accept" not in reason["advice"]
    assert "git init" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("model", "provider", "name"),
    [("llama3:8b", "openai", "llama3:8b"), ("anthropic:m", "anthropic", "m")],
)
def test_a_model_gets_a_prompt_and_a_case(here, model, provider, name):
    written, _ = write_starter(Path(), ExistingParts(model=model, base_url="http://127.0.0.1:9/v1"))
    target = tomllib.loads(written[0].read_text())["target"][provider]
    assert (target["model"], Path(target["system"]) in written) == (name, True)


def test_a_pytest_folder_gets_only_its_settings(project):
    project.write("tests/evals/test_bot.py", "def test_it(): pass")
    done = project.nofluke("init", "--pytest", "tests/evals")
    assert "`pytest --nofluke tests/evals`" in done.out
    settings = tomllib.loads((project.path / "tests/evals/nofluke.toml").read_text())
    assert settings == {"repeats": 3, "gate": {"against": "auto"}, "replay": {"enabled": True}}


@pytest.mark.parametrize(
    ("existing", "said"),
    [
        (ExistingParts(function="missing:answer"), "no module"),
        (ExistingParts(function="answer"), "names no function"),
        (ExistingParts(command="./missing"), "cannot be run"),
        (ExistingParts(command="'open"), "not a command line"),
        (ExistingParts(cases=Path("bad.jsonl")), "^bad.jsonl:1"),
    ],
)
def test_a_mistake_writes_nothing(here, existing, said):
    bad = here.write("bad.jsonl", "{")
    with pytest.raises(nofluke.UsageError, match=said):
        write_starter(Path("new/evals"), existing)
    assert list(here.path.iterdir()) == [bad]


@pytest.mark.parametrize(
    ("file", "folder", "path", "setup"),
    [
        ("app/__init__.py", ".", "tests/evals", "pip install -e ."),
        ("app/__init__.py", "evals", "evals", "-r pyproject.toml"),
        ("src/app/__init__.py", ".", "evals", "pip install -e ."),
        ("uv.lock", "evals", "evals", "uv sync --locked"),
        ("poetry.lock", "evals", "evals", "poetry install"),
    ],
)
def test_ci_installs_the_project_its_own_way(here, file, folder, path, setup):
    here.write("pyproject.toml", "[project]\nname = 'app'")
    here.write(file, "")
    evals, _ = plan_workflow(Path(folder), NOTHING, InstallSource())
    assert (evals.path, evals.setup.endswith(setup)) == (path, True)


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ([".git/HEAD"], "."),
        ([".git/HEAD", ".nofluke/x", "a/.nofluke/x"], "a"),
        ([".nofluke/x", "nofluke.toml", "a/.git"], "a"),
        ([".nofluke/x", "nofluke.toml"], "."),
        ([".nofluke/x"], "a/b"),
    ],
)
def test_the_home_is_found_from_a_subfolder(project, present, expected):
    for name in [*present, "a/b/file"]:
        project.write(name, "")
    with chdir(project.path / "a/b"):
        assert home() == project.path / expected / ".nofluke"
