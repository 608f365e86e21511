"""The base runs with its own dependencies, from local wheels, and never writes into the user's."""

import json
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from support.suites import case, run, write_suite
from support.tools import need

from nofluke.lifecycle.checkout import base_checkout
from nofluke.lifecycle.dependencies import (
    ChangedProject,
    TargetPlaces,
    changed_projects,
    install_command,
)
from nofluke.lifecycle.environments import site_folders

COMMAND = TargetPlaces("command")
AGENT = """
import agentkit, nofluke
def answer(name):
    return "no" if name in agentkit.BROKEN else "ok"
"""
TESTS = """
import agent, pytest
@pytest.mark.parametrize("name", "ab")
def test_answer(name):
    assert agent.answer(name) == "ok"
"""


def agentkit(version):
    """The files of a library whose second version breaks case b."""
    info = f"agentkit-{version}.dist-info"
    return {
        "agentkit.py": f"BROKEN = {'b' * (version - 1)!r}; VERSION = {version}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: agentkit\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


def wheel(project, version):
    path = project.path / f"agentkit-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in agentkit(version).items():
            archive.writestr(name, text)
    return path


def todays_environment(project):
    """A .venv that has the second version, and sees nofluke."""
    project.write(".gitignore", ".venv\n__pycache__\n")
    venv.create(project.path / ".venv", symlinks=True)
    [site] = {folder.resolve() for folder in site_folders(project.path / ".venv")}
    ours = json.dumps([entry for entry in sys.path if entry.endswith(("-packages", "src"))])
    for name, text in {**agentkit(2), "ours.pth": f"import sys; sys.path += {ours}"}.items():
        project.write(site / name, text)
    return project.path / ".venv"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.stat().st_mtime_ns for path in files}


def said(base, line):
    done = subprocess.run(
        line, shell=True, cwd=base.folder, env=base.environment, capture_output=True, text=True
    )
    return " ".join((done.stdout + done.stderr).split())


PYTEST = ("pytest", "--nofluke", "--tb=no", "--disable-plugin-autoload", "-pnofluke.pytest_plugin")


@pytest.mark.parametrize("way", [("nofluke", "run"), PYTEST])
def test_a_bump_that_breaks_a_case_is_a_regression(project, way):
    todays = todays_environment(project)
    write_suite(project, [case(n, n) for n in "ab"], AGENT, tables='[gate]\nagainst = "auto"')
    project.write("test_agent.py", TESTS)
    for version in (1, 2):
        project.write("requirements.txt", f"./{wheel(project, version).name}\n")
        project.commit()
    before = contents(todays)

    done = project.run(todays / "bin/python", "-m", *way)

    [stored] = project.path.glob(".nofluke/runs/*/summary.json")
    summary = json.loads(stored.read_text())
    assert (done.code, len(summary["regressions"])) == (1, 1), done.text
    assert "doubts" not in summary["witness"] and contents(todays) == before


@pytest.fixture
def uv(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(need('uv')).parent}", prepend=":")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))


def test_a_build_that_fails_says_why_and_excuses_nothing(here, uv):
    agent = 'def answer(name): return "no" if name == "b" else "ok"'
    write_suite(here, [case(n, n) for n in "abc"], agent, tables='[gate]\nagainst = "auto"')
    for version in (1, 2):
        here.write("uv.lock", f"version = {version}\n")
        here.commit()

    ran = run(here)

    assert (ran.code, ran.rules) == (3, ["no_baseline"])
    message = ran.summary["reasons"][0]["message"]
    assert "uv exited with code" in message and "error: " in message


def test_uv_installs_the_bases_lock_and_uv_run_spares_todays_packages(here, uv):
    todays = todays_environment(here)
    for version in (1, 2):
        needs = f'dependencies = ["agentkit @ {wheel(here, version).as_uri()}"]'
        about = 'name = "app"\nversion = "1"\nrequires-python = ">=3.11"'
        here.write("pyproject.toml", f"[project]\n{about}\n{needs}")
        assert here.run("uv", "lock").code == 0
        here.commit()
    before, show = contents(todays), "python -c 'import agentkit; print(agentkit.VERSION)'"

    with base_checkout("HEAD~", None, COMMAND) as base:
        assert (said(base, f".venv/bin/{show}"), base.doubts) == ("1", ())
    with base_checkout("HEAD", None, COMMAND) as base:
        assert said(base, f"uv run -q --reinstall {show}") == "2"
    assert contents(todays) == before


def test_npm_installs_the_bases_packages(here, monkeypatch, tmp_path):
    need("npm")
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "cache"))
    here.write(".gitignore", "node_modules\n")
    for version in (1, 2):
        here.write(f"../kit-{version}/package.json", f'{{"name":"kit","version":"{version}.0.0"}}')
        needs = {"dependencies": {"kit": f"file:{tmp_path}/kit-{version}"}}
        here.write("package.json", json.dumps(needs))
        here.commit()
    todays = here.write("node_modules/kit/package.json", "today's")

    with base_checkout("HEAD~", None, COMMAND) as base:
        assert "1.0.0" in said(base, "cat node_modules/kit/package.json")
        assert (base.doubts, todays.read_text()) == ((), "today's")


@pytest.mark.parametrize("made", ["", "python -m venv --without-pip own && . own/bin/activate && "])
def test_what_base_setup_installs_is_the_bases_alone(here, monkeypatch, made):
    todays = todays_environment(here)
    here.write(todays / "bin/linter", b"\0").chmod(0o755)
    monkeypatch.setenv("PATH", str(todays / "bin"), prepend=":")
    monkeypatch.setattr("nofluke.lifecycle.base_setup.OURS", todays)
    here.write(
        "install.py",
        "import site, sys, zipfile\n"
        f"zipfile.ZipFile('{wheel(here, 1).name}').extractall(site.getsitepackages()[0])\n"
        "open(sys.prefix + '/bin/linter', 'w').write('another version')",
    )
    for version in (1, 2):
        here.write("requirements.txt", f"agentkit=={version}")
        here.commit()
    before = contents(todays)

    with base_checkout("HEAD~", f"{made}python install.py") as base:
        assert said(base, "python -c 'import agentkit; print(agentkit.VERSION)'") == "1"
        assert (base.doubts, contents(todays)) == ((), before)


def test_a_program_with_no_variables_still_imports_the_bases_code(here):
    todays = todays_environment(here)
    here.write(site_folders(todays)[0] / "editable.pth", str(here.path / "src"))
    here.write(todays / "bin/serve", f"#!{todays}/bin/python\nimport tool").chmod(0o755)
    for word in ("old", "new"):
        here.write("src/tool.py", f"import agentkit; print({word!r}, agentkit.VERSION)")
        here.commit()

    with base_checkout("HEAD~") as base:
        assert said(base, f"env -i .venv/bin/serve; env -i {base.own(f'{todays}/bin/serve')}") == (
            "old 2 old 2"
        )


@pytest.mark.parametrize(
    ("kind", "name", "text", "counts"),
    [
        ("python", "uv.lock", "{}", True),
        ("python", "evals/requirements-dev.txt", "sdk=={}", True),
        ("python", "pyproject.toml", '[project]\ndependencies = ["sdk=={}"]', True),
        ("python", "pyproject.toml", '[project]\nversion = "{}"\ndependencies = ["sdk"]', False),
        ("python", "product_requirements.txt", "{}", False),
        ("python", "other/uv.lock", "{}", False),
        ("python", "package-lock.json", "{}", False),
        ("command", "package-lock.json", "{}", True),
        ("command", "web/package-lock.json", "{}", False),
        ("chat", "uv.lock", "{}", False),
    ],
)
def test_only_the_targets_own_dependencies_count(here, kind, name, text, counts):
    here.write(f"../base/{name}", text.format(1))
    (here.write(name, text.format(2)).parent / "node_modules").mkdir()
    places = TargetPlaces(kind, (here.path / "evals",))

    found = changed_projects(places, here.path, here.path.parent / "base", [name])

    assert [str(each.folder / each.files[0]) for each in found] == [name] * counts


def test_a_pin_in_a_file_that_the_requirements_pull_in_counts(here):
    here.write("requirements.txt", "-r pins/all.txt\n")
    here.write("pins/all.txt", "-r ../requirements.txt\n--constraint=prod.txt\n")
    here.write("pins/prod.txt", "sdk==2\n")

    [found] = changed_projects(TargetPlaces(), here.path, here.path, ["pins/prod.txt"])

    assert found.files == ["requirements.txt"]


def test_an_extra_is_installed_if_the_targets_own_environment_has_it_today(here, tmp_path):
    todays = todays_environment(here)
    extras = '[project.optional-dependencies]\nhuge = ["absent"]\nllm = ["agentkit", {}]'
    here.write("pyproject.toml", extras.format(""))
    here.write("../base/pyproject.toml", extras.format('"dropped"'))
    project = ChangedProject(Path(), "python", ["pyproject.toml"])

    command = install_command(project, here.path, here.path.parent / "base", todays, tmp_path)

    assert command[-2:] == ["agentkit", "dropped"] and "absent" not in command


def test_an_installer_that_is_sent_to_the_systems_python_writes_into_the_bases(here, monkeypatch):
    here.commit()
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", sys.base_prefix)
    monkeypatch.setenv("UV_SYSTEM_PYTHON", "1")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)

    with base_checkout("HEAD", None, COMMAND) as base:
        [own] = map(str, base.supplies.environments.values())
        where = said(base, "echo $UV_PROJECT_ENVIRONMENT $VIRTUAL_ENV $UV_SYSTEM_PYTHON")

    assert where == f"{own} {own}"
