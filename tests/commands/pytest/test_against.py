"""pytest and `exec` judge a change by its base commit, with nothing accepted and no bar."""

import json
import sys

import pytest
from support.base_projects import AGENT, Team
from support.processes import run_to_end

TESTS = """
import pytest
from agent import answer

@pytest.fixture(scope="module")
def client():
    return answer

@pytest.mark.parametrize(("name", "want"), [("a", "ok"), ("b", "{label}"), ("c", "ok")], ids="abc")
def test_answer(client, name, want):
    assert client(name) == want
"""
# Quicker to start than a test runner. It takes the cases to run as arguments.
TOOL = """
read broken < broken
echo case,passed > results.$$
for name in ${{*:-a b c}}; do
  echo $name >> $CALLS
  case "$broken$PROVIDER_BREAKS" in *$name*) got=no;; *) got=ok;; esac
  want=ok; [ $name = b ] && want={label}
  [ $got = $want ] && echo $name,true || echo $name,false
done >> results.$$
mv results.$$ results.csv
"""
PYTEST = [sys.executable, "-m", "pytest", "-p", "nofluke", "-p", "no:cacheprovider", "--nofluke"]
EXEC = [sys.executable, "-m", "nofluke", "exec", "--report", "results.csv"]


class Repository(Team):
    def write(self, broken="", label="ok", gate=""):
        self.project.write(".gitignore", "__pycache__\nresults.csv\n")
        self.project.write("nofluke.toml", f'[gate]\nagainst = "auto"\n{gate}')
        self.project.write("agent.py", AGENT.format(broken=broken))
        self.project.write("test_agent.py", TESTS.format(label=label))
        self.project.write("broken", broken)
        self.project.write("tool.sh", TOOL.format(label=label))

    def judged(self, way, *arguments, project=None):
        """Also checks that the run counts just the calls that were made."""
        project = project or self.project
        self.calls.write_text("")
        command = PYTEST if way == "pytest" else EXEC
        tool = [] if way == "pytest" else ["--", "sh", str(project.path / "tool.sh")]
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = run_to_end([*command, *arguments, *tool], project.path, env)
        done.text = " ".join((done.stdout + done.stderr).split())
        [stored] = project.path.glob(".nofluke/runs/*/summary.json")
        done.summary = json.loads(stored.read_text())
        done.blamed = [found["case"].strip("]")[-1] for found in done.summary["regressions"]]
        assert done.summary["trials"] == len(self.calls.read_text().split()), done.text
        assert len(project.git("worktree", "list").splitlines()) == 1
        return done


@pytest.fixture
def team(project, monkeypatch):
    team = Repository(project, monkeypatch)
    team.base = team.commit()
    team.branch()
    return team


@pytest.mark.parametrize(
    ("way", "arguments"),
    [("pytest", ["-p", "xdist", "-n2"]), ("exec", []), ("exec", ["--select={id}"])],
)
def test_a_broken_case_is_red(team, way, arguments):
    team.commit("b")

    done = team.judged(way, *arguments)

    assert (done.returncode, done.blamed, done.summary["against"]) == (1, ["b"], team.base)


@pytest.mark.cold
@pytest.mark.parametrize("way", ["pytest", "exec"])
def test_a_harmless_change_is_green_in_a_shallow_clone(team, way):
    team.project.write("notes.md", "harmless")
    clone = team.shallow_clone(head := team.commit())
    if way == "pytest":
        pull = {"number": 1, "head": {"sha": head, "ref": "change"}}
        pull["base"] = {"sha": team.base, "ref": "main"}
        team.job(
            {"pull_request": pull},
            GITHUB_EVENT_NAME="pull_request",
            GITHUB_SHA=head,
            GITHUB_BASE_REF="main",
            GITHUB_HEAD_REF="change",
        )
    else:
        team.job(
            GITLAB_CI="true",
            CI_COMMIT_SHA=head,
            CI_DEFAULT_BRANCH="main",
            CI_MERGE_REQUEST_IID=1,
            CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main",
            CI_MERGE_REQUEST_DIFF_BASE_SHA=team.base,
        )

    done = team.judged(way, project=clone)

    assert (done.returncode, done.summary["against"]) == (0, team.base), done.text
    assert done.summary["trials"] <= 3 * 11


@pytest.mark.parametrize("way", ["pytest", "exec"])
def test_a_dependency_bump_that_breaks_both_versions_is_not_green(team, way):
    team.project.write("requirements.txt", "agentkit==2\n")
    team.commit()
    team.provider_breaks("b")

    done = team.judged(way)

    assert (done.returncode, done.summary["reasons"][0]["rule"]) == (3, "no_baseline")
    assert "requirements.txt" in done.text


@pytest.mark.parametrize(("way", "code"), [("pytest", 3), ("exec", 1)])
def test_a_mistyped_label_is_not_green(team, way, code):
    team.commit(label="ko")

    assert team.judged(way).returncode == code


def test_a_base_whose_pytest_cannot_start_excuses_nothing(team):
    team.project.write("conftest.py", "raise RuntimeError('no database')")
    broken_base = team.commit()
    team.project.write("conftest.py", "")
    team.commit("b")
    team.project.git("branch", "-f", "main", broken_base)

    done = team.judged("pytest")

    assert (done.returncode, done.summary["against"]) == (3, None)
    assert "pytest could not start there" in done.text and "no database" in done.text


def test_whole_invocations_stay_within_a_budget_that_the_user_set(team):
    team.commit("b", gate="confirm_budget = 10")

    done = team.judged("exec")

    assert done.returncode == 3 and done.summary["trials"] <= 9 + 3 + 10
    assert "Give --select" in done.text


ROUGH = """
import os, pathlib, pytest
from agent import answer

def first_time(what):
    path = pathlib.Path(os.environ["CALLS"] + what)
    is_first = os.environ["VERSION"] == "old" and not path.exists()
    return is_first and not path.touch()

def test_a():
    if first_time("reset"):
        raise ConnectionResetError("reset")
    answer("a")

def test_b():
    answer("b")
    if first_time("death"):
        os.kill(os.getpid(), 9)

def test_c():
    if os.environ["VERSION"] == "old":
        pytest.skip()
    answer("c")
"""


def test_the_base_has_its_own_variables_and_its_retries_deaths_and_skips_are_counted(team):
    team.project.write("test_agent.py", ROUGH)
    team.project.write("nofluke.toml", "[retry]\ndelay = 0\n")
    for version in ("old", "new"):
        team.project.write(
            "conftest.py", f"import os; os.environ.setdefault('VERSION', '{version}')"
        )
        team.project.commit()

    done = team.judged("pytest", "--nofluke-against=HEAD~")

    assert (done.returncode, done.summary["retries"]["total"]) == (0, 1), done.text
    assert done.summary["cases"]["test_agent.py::test_b"]["reference"]["errors"] == 1
    assert done.summary["witness"]["lacking"] == ["test_agent.py::test_c"]
    assert "Neither the base nor an earlier run covers 1 case" in done.text


def test_a_base_that_cannot_collect_one_file_keeps_the_others_unless_it_was_named(team):
    for first_line in ("import not_installed", ""):
        test = "from agent import answer\ndef test_d(): answer('d')"
        team.project.write("test_more.py", f"{first_line}\n{test}")
        team.project.commit()
    team.project.git("branch", "-f", "main", "HEAD~")
    team.calls.write_text("")

    named = team.project.run("pytest", "--nofluke", "--nofluke-against=main")

    assert (named.code, team.calls.read_text()) == (2, "")
    assert "could not collect test_more.py there" in named.text and "not_installed" in named.text
    assert "give --nofluke-against auto" in named.text
    chosen = team.judged("pytest")
    assert chosen.summary["witness"]["lacking"] == ["test_more.py::test_d"]
    assert chosen.summary["cases"]["test_agent.py::test_answer[a]"]["reference"]["passes"]
