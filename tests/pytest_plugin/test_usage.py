"""Without the flag, with bad input, and as the manual says."""

import re
import shlex
import subprocess
from pathlib import Path

from support.processes import cold_starts

MANUAL = Path(__file__).parents[2] / "docs" / "pytest.md"

INERT = """
import sys

import pytest


@pytest.mark.nofluke(repeats=5)
def test_nothing_is_loaded():
    loaded = {name for name in sys.modules if name.startswith(("nofluke", "msgspec", "pydantic"))}
    assert loaded == {"nofluke", "nofluke.pytest_plugin"}


def test_the_context_still_works(nofluke_context):
    assert (nofluke_context.repeat, nofluke_context.retry(str, 1)) == (1, "1")
"""


def test_without_the_flag_the_plugin_is_inert(project, run_pytest):
    project.write("test_x.py", INERT)

    with cold_starts():
        plain = run_pytest("--strict-markers", "--nofluke-repeats=9", nofluke=False)
    reruns = run_pytest("--reruns", "2", nofluke=False)

    assert plain.code == 0 and "2 passed" in plain.text
    assert "without --nofluke, --nofluke-repeats has no effect" in plain.text
    assert not (project.path / ".nofluke").exists()
    assert reruns.code == 4 and "unrecognized arguments: --reruns" in reruns.text


BAD_MARKERS = """\
import pytest
from events import log
@pytest.mark.nofluke(repeat=5)
def test_a(): pass
@pytest.mark.nofluke(repeats=0, side_effects="maybe")
def test_b(): pass
@pytest.mark.nofluke(5)
def test_c(): pass
@pytest.mark.nofluke(quarantine=dict(
    owner="billing-team", kind="wrong_label", reason="the label is old",
    since="2020-01-02", until="2020-01-01"))
def test_d(): pass
def test_e(): log("ran")
"""


def test_bad_markers_are_all_named_before_anything_runs(project, run_pytest):
    project.write("test_x.py", BAD_MARKERS)

    run = run_pytest()

    assert (run.code, run.events, run.folder.exists()) == (2, [], False)
    for problem in (
        'test_x.py:3: unknown key "repeat" Did you mean "repeats"?',
        "test_x.py:5: repeats: 0 cannot be used",
        'test_x.py:5: side_effects: "maybe" cannot be used',
        "test_x.py:7: the nofluke marker takes keywords only",
        "test_x.py:9: quarantine: until (2020-01-01) is before since",
    ):
        assert problem in run.text
    assert "Traceback" not in run.text


def test_bad_configuration_and_options_exit_2(project, run_pytest):
    option = run_pytest("--nofluke-min-pass-rate=92")
    path = run_pytest("no_such_file.py")
    project.write("evals/nofluke.toml", "\nrepeat = 3\n")
    config = run_pytest("evals")

    assert [option.code, path.code, config.code] == [2, 2, 2]
    assert "error: --nofluke-min-pass-rate: " in option.text
    assert "not found: no_such_file.py" in path.text and not path.folder.exists()
    assert 'evals/nofluke.toml:2: unknown key "repeat"' in config.text


def test_the_manuals_first_steps_work(project):
    manual = MANUAL.read_text()
    project.write("agent.py", "def answer(question):\n    return 'It takes 10 days.'\n")
    project.write("test_support.py", re.search(r"```python\n(.*?)```", manual, re.S)[1])
    project.commit()
    project.write("agent.py", "def answer(question):\n    return 'Within 10 days.'\n")

    for line in re.search(r"```sh\n(.*?)```", manual, re.S)[1].splitlines():
        command = shlex.split(line, comments=True)
        done = subprocess.run(command, cwd=project.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    assert "PASS" in done.stdout and "Judged against" in done.stdout
