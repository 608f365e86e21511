"""`nofluke bisect` in real repositories. Every answer is seeded by its trial's number."""

from pathlib import Path

import pytest
from support import made_runs
from support.made_runs import run_of, store
from support.suites import case, write_suite

from benchmarks.bisect_search import Scenario, simulate
from nofluke.analysis.bisect import BisectState, Commit, CommitRange
from nofluke.commands.bisect.search import bisect_case
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.model.trial import Probe
from nofluke.stats.exact import Sample

AGENT = """
import random
def answer(text, context):
    rate = context.settings["rate"]
    return "ok" if random.Random(context.repeat).random() < rate else "no"
"""


def commits_with(project, rates, broken=()):
    """A commit for each rate, which is that commit's own setting."""
    commits = []
    project.write(".gitignore", ".nofluke\n__pycache__")
    for number, rate in enumerate(rates):
        agent = "import gone" if number in broken else AGENT
        write_suite(project, [case("refund")], agent, tables=f"[settings]\nrate = {rate}")
        commits.append(project.commit(f"change {number}"))
    return commits


def bisect(good=None, bad=None, *, name="refund", watch=lambda *_: None, **options):
    options = RunOptions(**{"max_trials": 300} | options)
    return bisect_case(Path(), name, good, bad, options, watch).found


def test_it_finds_the_commit_past_one_that_does_not_run_and_touches_nothing(here):
    commits = commits_with(here, [1, 1, 1, 0.4], broken=[1])
    here.write("agent.py", "work in progress")
    done = here.nofluke("bisect", "refund", "--good", commits[0], "--json")
    found = done.json
    assert (done.code, found["culprit"], found["probability"] >= 0.95) == (0, commits[3], True)
    assert found["trials"] == sum("no commit" in line for line in done.err.splitlines()) <= 60
    assert here.git("status", "--porcelain") == "M agent.py"
    assert len(here.git("worktree", "list").splitlines()) == 1


def test_the_range_comes_from_history_and_a_stopped_search_goes_on(here):
    commits = commits_with(here, [1, 1, 1, 0])
    for at, outcomes in {0: "P", 1: "P", 2: "P", 3: "F"}.items():
        store(run_of({"refund": made_runs.case(outcomes * 20, hash=None)}, commit=commits[at]))
    seen = []

    def interrupt(found, probe):
        seen.append(probe)
        if found.trials == 2:
            raise KeyboardInterrupt

    stopped = bisect(watch=interrupt)
    assert (stopped.culprit, stopped.good, stopped.bad) == (None, commits[1], commits[3])
    found = bisect(watch=lambda found, probe: seen.append(probe))
    assert (found.culprit, found.trials) == (commits[3], len(list(filter(None, seen))))


def test_the_accepted_commit_is_good_also_beside_a_namesake(here):
    here.write("other.jsonl", [case("greeting")])
    commits_with(here, [1])
    suite = (here.path / "nofluke.toml").read_text()
    here.write("other.toml", suite.replace("cases.jsonl", "other.jsonl"))
    here.write("a.toml", suite)
    (here.path / "nofluke.toml").unlink()
    here.commit()
    assert here.nofluke("run", "a.toml").code == 0
    good = here.commit("a later commit, which a run also vouches for")
    assert here.nofluke("run", "a.toml").code == here.nofluke("accept").code == 0
    here.write("agent.py", "def answer(text):\n    return 'no'")
    bad = here.commit()
    here.nofluke("run", "other.toml")

    found = here.nofluke("bisect", "refund", "a.toml", "--json").json

    assert (found["culprit"], found["good"]) == (bad, good)


def test_a_search_that_goes_on_still_says_what_its_cost_lacks(here):
    commits = commits_with(here, [1, 1, 1, 0])
    asked = ("bisect", "refund", "--good", commits[0], "--max-cost", "1", "--json")
    here.nofluke(*asked, "--max-trials", "2")

    found = here.nofluke(*asked).json

    assert found["cost_lacks"]["trials"] == {"no_cost": found["trials"]}
    assert "--max-cost had no effect" in found["notes"][-1]


def test_a_pytest_case_runs_as_it_is_today_on_each_commits_code(here, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "nofluke.pytest_plugin")
    test = "import agent, pytest\n@pytest.mark.nofluke\ndef test_days():\n    assert agent.DAYS {}"
    commits = []
    for days, check in [(10, "< 0"), (30, "== 10")]:
        here.write("agent.py", f"DAYS = {days}")
        here.write("test_agent.py", test.format(check))
        commits.append(here.commit())
    assert bisect(commits[0], name="test_agent.py::test_days").culprit == commits[1]
    assert here.git("status", "--porcelain") == ""
    with pytest.raises(UsageError, match="test_days"):
        bisect(commits[0], name="test_agent.py::test_dais")


def test_mistakes_are_refused_before_any_call(here):
    with pytest.raises(UsageError, match="needs a git repository"):
        bisect()
    old, new = commits_with(here, [1, 0])
    mistakes = {
        'Did you mean "refund"': {"name": "refnd", "good": old},
        'no commit "nope"': {"good": "nope"},
        'no commit "--all"': {"good": old, "bad": "--all"},
        "does not come before": {"good": new, "bad": old},
        "--good REF": {},
    }
    for cause, arguments in mistakes.items():
        with pytest.raises(UsageError, match=cause):
            bisect(**arguments, watch=pytest.fail)


def hunted(*behaviours):
    """Each commit passes (P), fails (F), errors (E), or raises the exception that is named."""
    commits = [Commit(str(number), "") for number in range(len(behaviours))]
    span, probes = CommitRange(commits, Sample(0, 0), Sample(0, 0)), []
    while not ((state := BisectState(span, probes, {})).belief.is_sure or state.in_outage):
        does = behaviours[int(commit := state.next_commit().id)]
        outcome = {"P": "pass", "E": "error"}.get(does, "fail")
        probes.append(Probe(commit, outcome, does if len(does) > 1 else None))
        assert len(probes) < 100
    return state.result("case", probes)


def test_a_crash_is_skipped_unless_it_is_the_failure_being_looked_for():
    assert hunted(*"PP", "NameError", "NameError", *"PPFF").culprit == "6"
    assert hunted(*"PPP", "KeyError", "KeyError").culprit == "3"
    assert hunted(*"PEEEEEEPFF").culprit == "8"
    hidden = hunted(*"PP", "NameError", "E", *"FF")
    assert (hidden.culprit, [each.commit for each in hidden.candidates]) == (None, ["2", "3", "4"])
    assert hunted(*"EFFF").finding == "unseen"
    assert hunted(*"EEEEEEEE").finding == "undecided"


def test_a_rate_that_every_commit_shows_is_no_commits_doing():
    assert hunted(*"FFFF").finding == hunted(*"PPPP").finding == "no_commit"


def test_the_seeded_search_is_right_and_seldom_blames_an_innocent_commit():
    fall, none = simulate(Scenario(32), 20), simulate(Scenario(32, everywhere=0.6), 20)
    assert fall.right >= 0.9 and fall.mean_calls <= 45
    assert none.wrongly_blamed <= 0.05


def test_it_names_what_a_commit_borrowed_from_today_and_does_not_clear_it(here):
    commits = commits_with(here, [0.01, 0])
    here.write(".git/info/exclude", "dist")
    here.write("dist/agent.js", "built from today's code")

    found = bisect(commits[0])

    assert found.finding == "no_commit" and "was seen to lower" in found.message
    assert found.unvouched == (f"{commits[0][:7]} ran with today's dist, which git does not hold",)
