"""Install the project elsewhere, as a user would. Its dependencies come from this environment."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_inits_and_runs(project, tmp_path, request, source):
    repository, installed = request.config.rootpath, tmp_path / "installed"
    shutil.copytree(
        repository / "src", project.path / "src", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / name, project.path)
    project.commit()

    def pip(command, *arguments):
        offline = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
        subprocess.run([sys.executable, "-m", "pip", command, *offline, *arguments], check=True)

    requirement = f"git+{project.path.as_uri()}"
    if source == "wheel":
        pip("wheel", "--wheel-dir", tmp_path, project.path)
        [requirement] = tmp_path.glob("nofluke-*.whl")
    pip("install", "--no-compile", "--target", installed, requirement)

    (fresh := tmp_path / "fresh").mkdir()
    # -S leaves out the editable install, so nothing can come from the checkout.
    path = os.pathsep.join([str(installed), sysconfig.get_path("purelib")])
    for command in ("init", "run"):
        words = [sys.executable, "-S", installed / "bin/nofluke", command]
        done = subprocess.run(
            words, cwd=fresh, env=os.environ | {"PYTHONPATH": path}, capture_output=True
        )
        assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(b"PASS")
    assert (installed / "nofluke/py.typed").exists()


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
