"""A lack of space is a usage error in every way in. A limit on file sizes stands in for a disk."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.suites import case, write_suite

from nofluke.formats.writes import needing_space, write_atomically
from nofluke.model.errors import UsageError

resource = pytest.importorskip("resource")

LIMIT = 50_000
BIG = "x" * 2 * LIMIT
RUN = ("-m", "nofluke", "run")
PYTEST = ("-m", "pytest", "--nofluke", "-q")
SWALLOWS = """
def answer(text, context):
    try:
        context.workdir
    except Exception:
        return "sorry"
    return text
"""


def stopped(project, *arguments, limit=LIMIT):
    """What Python printed when, with so little room, it ended in a usage error."""
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=project.path,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    said = done.stdout + done.stderr
    assert done.returncode == 2, said
    assert "cannot be written" in said and "Traceback" not in said and "INTERNALERROR" not in said
    return said


def journals(project):
    return "".join(path.read_text() for path in project.path.glob(".nofluke/runs/*/trials.jsonl"))


def test_a_workspace_that_cannot_be_copied_is_not_the_targets_failure(project):
    project.write("workspace/big", BIG)
    write_suite(project, [case("a", workspace="workspace")], SWALLOWS)

    said = stopped(project, *RUN)

    assert "ulimit -f" in said and "--resume" in said
    assert journals(project) == ""


def test_the_python_function_raises_a_usage_error(project):
    write_suite(project, [case("a", "ok" * 5000)], top="repeats = 20")
    program = (
        "import nofluke, sys\n"
        "try: nofluke.run()\n"
        "except nofluke.UsageError as error: print(error); sys.exit(2)"
    )

    assert "trials.jsonl" in stopped(project, "-c", program)


def test_a_base_commit_with_no_room_does_not_give_way_to_stored_counts(project):
    write_suite(project, [case("a")], top='[gate]\nagainst = "auto"')
    project.write("big", BIG)
    project.commit()
    project.git("checkout", "-b", "change")
    project.write("notes", "changed")
    project.commit()

    assert "no room to check out" in stopped(project, *RUN)
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_pytest_stops_when_its_journal_is_full(project):
    project.write("test_a.py", "def test_a(nofluke_context):\n  nofluke_context.record('x' * 9000)")

    stopped(project, *PYTEST, "--nofluke-repeats", "20")

    assert '"fail"' not in journals(project)
    assert project.nofluke("gate").code == 3


def test_no_usable_temporary_folder(project):
    project.write("test_a.py", "def test_a(): pass")
    project.write("results.csv", "case,passed\na,true\n")

    stopped(project, *PYTEST, limit=0)
    stopped(project, "-m", "nofluke", "import", "results.csv", limit=0)


def test_a_home_that_could_not_be_made_is_later_hidden_from_git(project):
    write_suite(project, [case("a")])
    stopped(project, *RUN, limit=0)

    assert project.nofluke("run").code == 0
    assert (project.path / ".nofluke/.gitignore").read_text() == "*\n"


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="there is no full disk to write to")
def test_the_message_names_the_file_the_cause_and_the_way_out(tmp_path):
    (link := tmp_path / "report").symlink_to("/dev/full")
    with pytest.raises(UsageError) as raised, needing_space():
        write_atomically(link, b"x")

    assert str(raised.value) == (
        f"{link}: cannot be written (No space left on device)\n  Free some space on that disk."
    )


def test_a_full_database_counts_and_other_errors_do_not():
    database = sqlite3.connect(":memory:")
    with pytest.raises(UsageError, match="disk is full"), closing(database), needing_space():
        database.executescript("PRAGMA max_page_count = 1; CREATE TABLE t (x)")
    with pytest.raises(PermissionError), needing_space():
        raise PermissionError(13, os.strerror(13))
