"""Install the project elsewhere, as a user would. Its dependencies come from this environment."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

DEPENDENCIES = Path(click.__file__).parent.parent
COMMIT = re.compile(r"\b[0-9a-f]{7,8}\b")


def pip(command, *arguments):
    offline = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", command, *offline, *arguments], check=True)


@pytest.fixture
def source(project, request):
    repository = request.config.rootpath
    shutil.copytree(
        repository / "src", project.path / "src", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / name, project.path)
    project.commit()
    return project.path


def shell_with(requirement, folder):
    """Runs scripts in an empty folder, where `nofluke` is a copy installed from `requirement`."""
    installed, fresh = folder / "installed", folder / "fresh"
    pip("install", "--target", installed, requirement)
    assert (installed / "nofluke/py.typed").exists()
    fresh.mkdir()
    # -S leaves out the editable install, so nothing can come from the checkout.
    program = shlex.join([sys.executable, "-S", str(installed / "bin/nofluke")])
    path = os.pathsep.join([str(installed), str(DEPENDENCIES)])
    return lambda script: subprocess.run(
        ["sh", "-ec", f'nofluke() {{ {program} "$@"; }}\n{script}'],
        cwd=fresh,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


def test_a_copy_installed_from_git_inits_and_runs(source, tmp_path):
    done = shell_with(f"git+{source.as_uri()}", tmp_path)("nofluke init >&2; nofluke run")

    assert (done.returncode, done.stdout[:4]) == (0, "PASS"), done.stderr


def test_the_tutorial_works_as_written_from_a_wheel(source, tmp_path, request):
    tutorial = (request.config.rootpath / "docs/tutorial.md").read_text("utf-8")
    install, *steps = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", tutorial, re.DOTALL)
    assert "pip install" in install[0]
    assert sum(bool(quoted) for _, quoted in steps) == tutorial.count("```text")
    pip("wheel", "--wheel-dir", tmp_path, source)
    shell = shell_with(*tmp_path.glob("nofluke-*.whl"), tmp_path)

    for script, quoted in steps:
        done = shell(script)

        assert done.returncode == int("# exits 1" in script), done.stdout + done.stderr
        printed = COMMIT.sub("COMMIT", done.stdout).splitlines()
        expected = COMMIT.sub("COMMIT", quoted).splitlines()
        assert [line for line in printed if line in expected] == expected, done.stdout


def test_init_overwrites_nothing(project):
    mine = project.write("agent.py", "mine")

    done = project.nofluke("init")

    assert (done.code, mine.read_text(), len(list(project.path.iterdir()))) == (2, "mine", 1)


def test_the_example_passes_and_its_simulated_regression_is_named(project, request):
    example = request.config.rootpath / "examples/support-agent"

    usual = project.nofluke("run", example)
    shorter = project.nofluke("run", example, "--set", "prompt=shorter", "--json")

    assert (usual.code, shorter.code) == (0, 1)
    assert [each["case"] for each in shorter.json["regressions"]] == ["refund-window"]
