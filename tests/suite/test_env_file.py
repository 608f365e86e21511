"""`env_file`, through every way in."""

import os
import shutil

from support.model_server import ModelServer
from support.suites import case, chat, problems, run, write_suite

AGENT = """
import os
SEEN = " ".join(os.environ.get(name, "-") for name in ("ONE", "TWO"))
def answer(text):
    return SEEN + os.environ.get("MY_API_KEY", "")
"""
TOP = 'env_file = "vars.env"\nrepeats = 1'


def test_each_suite_gets_its_own_variables_and_none_is_overridden(project, monkeypatch):
    monkeypatch.setenv("TWO", "set")
    for name, seen in (("a", "set! set"), ("b", "- set")):
        write_suite(
            project, [case(name, expect={"regex": f"^{seen}"})], AGENT, top=TOP, at=f"{name}/"
        )
    text = "export TWO=file\r\nONE='${TWO}!' # why\r\nMY_API_KEY=abc123def456ghi789\r\n"
    project.write("a/vars.env", text.encode("utf-16"))

    assert run(project).code == 0
    assert run(project, "a").trials[0]["output"] == "set! set***"
    assert "ONE" not in os.environ


def test_a_line_that_cannot_be_read_is_named_but_not_quoted(project):
    write_suite(project, [case("a")], top=TOP)
    project.write("vars.env", 'ONE=1\n\nKEY="hidden\n')

    assert problems(project).splitlines()[0] == "vars.env:3: this line sets no variable"


def test_the_base_gets_its_own_copy_of_a_tracked_file(project):
    write_suite(project, [case("a", expect={"equals": "good -"})], AGENT, top=TOP)
    project.write("vars.env", "ONE=good\n")
    base = project.commit()
    project.write("vars.env", "ONE=good\nTWO=bad\n")

    assert project.nofluke("run", "--against", base, "--json").rules == ["regression"]


def test_a_removed_or_exchanged_file_is_no_excuse(project):
    cases = [case("a", expect={"equals": "good -"}), case("b", expect={"regex": "-"})]
    write_suite(project, cases, AGENT, top=TOP)
    project.write("vars.env", "ONE=good\n")
    project.write("other.env", "ONE=bad\n")
    against = ("run", "--json", "--against", project.commit())
    (project.path / "vars.env").unlink()
    assert project.nofluke(*against).rules == ["regression"]

    shutil.rmtree(project.path / ".nofluke")
    write_suite(project, cases, AGENT, top=TOP.replace("vars", "other"))
    assert project.nofluke(*against).rules == ["no_baseline"]


def test_a_new_file_may_send_a_chat_targets_same_request_elsewhere(project):
    with ModelServer() as server:
        cases = [case("a", expect={"equals": "no"}), case("b")]
        write_suite(project, cases, target=chat(server), top=TOP)
        base = project.commit()
        project.write("vars.env", "ONE=1")
        project.commit()
        done = project.nofluke("run", "--against", base)

    assert done.code == 3
    assert "vars.env differs from before" in done.text
    assert "The base was not run" not in done.text


def test_init_names_the_file_and_pytest_loads_it_before_any_conftest(project):
    project.write(".env", "ONE=1\n")
    project.write("tests/conftest.py", "import os\nos.environ['ONE']\n")
    project.write("tests/test_a.py", "def test_a():\n    assert True\n")
    project.nofluke("init", "--pytest", "tests")

    assert 'env_file = "../.env"' in (project.path / "tests/nofluke.toml").read_text()
    assert project.run("pytest", "--nofluke", "tests").code == 0
