"""Replay from outside: real git, a real HTTP client, and a loopback model that counts requests."""

import json
import os
import shutil
import sys

import pytest
from conftest import Project
from support.base_projects import Team
from support.chat_server import Status
from support.model_server import ModelServer
from support.quarantining import entry
from support.suites import case, chat, run, write_suite

from nofluke import UsageError
from nofluke.commands.accept import accept_run
from nofluke.commands.gate import gate_run
from nofluke.commands.run import resume_run
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.replay import placeholder_keys
from nofluke.store.index import find_run

NAMES = "abc"
REPLAY = '[gate]\nagainst = "auto"\n{gate}\n[replay]\nenabled = true\n{replay}\n'
AGENT = """
import os, time, urllib3

KEY = os.environ["MODEL_KEY"]

def answer(name, context=None):
    text = {prompts!r}.get(name, "") + name + os.environ.get("SUFFIX", "") + {more}
    body = {{"model": "gpt-4o-mini", "messages": [{{"role": "user", "content": text}}]}}
    url = os.environ["MODEL_SERVER_URL"] + "/v1/chat/completions"
    reply = urllib3.request("POST", url, json=body, headers={{"authorization": "Bearer " + KEY}})
    said = reply.json()["choices"][0]["message"]["content"]
    {last}
    return "misread" if name in {misreads!r} else said
"""
TESTS = """
import pytest
from agent import answer

@pytest.mark.parametrize("name", "abc")
def test_answer(name):
    assert "ok" in answer(name)
"""


class Replaying(Team):
    """The model gets a question wrong if it starts with "bad", or it has `forgotten` it."""

    def __init__(self, project, monkeypatch, server):
        super().__init__(project, monkeypatch)
        self.server, self.forgotten = server, ()
        server.script = self.reply
        monkeypatch.setenv("MODEL_SERVER_URL", server.url)
        monkeypatch.setenv("MODEL_KEY", "a-key-that-is-long-enough")
        monkeypatch.setenv("PYTHONHASHSEED", "0")

    def reply(self, asked):
        is_wrong = asked.question.startswith("bad") or asked.question[-1] in self.forgotten
        return "no" if is_wrong else "ok"

    def write(self, prompts="", misreads="", more='""', last="", cases=None, **tables):
        agent = AGENT.format(prompts=prompts or {}, misreads=misreads, more=more, last=last)
        top, tables = tables.pop("top", ""), {"gate": "", "replay": ""} | tables
        cases = cases or [case(name, name) for name in NAMES]
        write_suite(self.project, cases, agent, top=top, tables=REPLAY.format(**tables))

    def commit(self, prompts="", **how):
        self.write(prompts, **how)
        return self.project.commit()

    def run(self, **options):
        """Also checks that the run counts just the requests that the model got."""
        before = len(self.server.requests)
        ran = run(self.project, **options)
        ran.paid = [asked.question for asked in self.server.requests[before:]]
        ran.replay, ran.noted = ran.summary["replay"], " ".join(ran.summary["notes"])
        ran.blamed = [found["case"] for found in ran.summary["regressions"]]
        assert ran.summary["trials"] == len(ran.paid)
        return ran

    @property
    def files(self):
        return sorted((self.project.path / ".nofluke/replay").glob("*/*.json"))


@pytest.fixture
def new_team(here, monkeypatch):
    with ModelServer() as server:
        yield Replaying(here, monkeypatch, server)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A project to copy, and its server, whose address is part of every recorded request."""
    project = Project(tmp_path_factory.mktemp("recorded") / "project")
    with ModelServer() as server:
        with pytest.MonkeyPatch.context() as monkeypatch:
            team = Replaying(project, monkeypatch, server)
            team.commit()
            assert team.run(repeats=12).code == 0
            team.branch()
        yield team


@pytest.fixture
def team(here, monkeypatch, recorded):
    """Its default branch has recorded 12 trials of each case, and it is now on a branch."""
    shutil.copytree(recorded.project.path, here.path, dirs_exist_ok=True)
    return Replaying(here, monkeypatch, recorded.server)


def test_a_change_that_alters_no_request_pays_only_to_check_the_key(new_team):
    team = new_team
    team.commit(more="str(context.repeat)")
    team.branch()
    team.project.commit("notes")
    from_nothing, again = team.run(), team.run()

    assert (from_nothing.code, len(from_nothing.paid)) == (0, 5 * 3 + 1)
    assert (again.code, len(again.paid), again.summary["requests"]) == (0, 1, 1)
    assert again.replay == {"unchanged": [*NAMES], "changed": [], "unreplayable": [], "trials": 16}
    assert sum(trial.get("replayed", False) for trial in again.trials) == 16
    assert gate_run(None).summary.verdict == "pass"
    with pytest.raises(UsageError, match="--no-replay"):
        accept_run(None)


def test_only_a_changed_case_is_paid_for_and_a_later_push_keeps_its_red(team):
    team.commit({"b": "bad "})
    red = team.run()
    team.project.commit("notes")
    later = team.run()
    team.commit()
    undone = team.run()

    assert (red.code, red.blamed, red.replay["changed"]) == (1, ["b"], ["b"])
    # A failure does not show that the model works, so one steady case checks that.
    assert set(red.paid) == {"a", "b", "bad b"} and red.paid.count("a") == 1
    assert (later.code, later.blamed, len(later.paid)) == (1, ["b"], 1)
    assert (undone.code, undone.summary["recovered"], len(undone.paid)) == (0, ["b"], 1)


def test_a_later_push_keeps_a_pass_too_and_an_accepted_drop_is_green(team):
    team.commit({"a": "fine ", "b": "bad "})
    assert team.run().blamed == ["b"]
    accept_run(None, cases=["b"], reason="it is meant")
    team.project.commit("accept")

    ran = team.run()

    assert (ran.code, len(ran.paid), ran.replay["changed"]) == (0, 1, ["a", "b"])


def test_a_pass_that_fails_on_the_same_replies_is_a_regression_also_in_a_re_run(team):
    team.commit(misreads="c")
    team.job({}, GITHUB_RUN_ID=1, GITHUB_REF="refs/heads/change")
    first, again = team.run(), team.run()
    team.job()

    for ran in (first, again):
        assert (ran.code, ran.blamed, len(ran.paid)) == (1, ["c"], 1)
    assert "the very same replies" in first.summary["reasons"][0]["message"]
    outputs = {t["phase"]: t["output"] for t in first.trials if t.get("purpose") == "pair"}
    assert outputs == {"reference_replay": "ok", "replay": "misread"}
    accept_run(None, cases=["c"], reason="it is meant")
    team.project.commit("accept")
    assert team.run().code == 0


def test_resuming_does_not_clear_a_regression_on_the_same_replies(team):
    team.commit({"a": "fine ", "b": "fine "}, last='said *= (name, said) != ("c", "ok")')
    team.server.script = lambda asked: "ok then"
    stopped = team.run(max_trials=8)
    resumed = resume_run(str(stopped.folder), RunOptions()).summary

    assert stopped.blamed == ["c"]
    assert (resumed.verdict, [found.case for found in resumed.regressions]) == ("fail", ["c"])
    assert "the very same replies" in resumed.reasons[0].message


def test_nor_does_resuming_a_run_that_was_killed_after_it_found_one(team):
    kill = 'if os.environ.get("KILL") == f"{name} {context.repeat}": os.kill(os.getppid(), 9)'
    misread = 'said *= (name, said) != ("c", "ok")'
    team.commit({"a": "fine "}, last=f"{misread}\n    {kill}")
    team.server.script = lambda asked: "no" if asked.question == "fine a" else "ok then"
    killed = team.project.nofluke("run", env={"KILL": "a 4"})
    resumed = resume_run(str(find_run(None).folder), RunOptions()).summary

    assert killed.code == -9
    assert sorted(found.case for found in resumed.regressions) == ["a", "c"]


def test_an_edited_check_keeps_the_recordings_and_is_not_waved_through(team):
    edited = case("b", "b", {"must_contain": ["okay"]})
    team.commit(cases=[case("renamed", "a"), edited, case("c", "c")])

    ran = team.run()

    assert (ran.code, ran.rules, len(ran.paid)) == (3, ["no_baseline"], 1)
    assert ran.summary["reasons"][0]["cases"] == ["b"]


def test_a_stricter_check_is_named_as_the_cause_and_pays_only_where_replays_leave_a_doubt(new_team):
    team = new_team
    team.server.script = lambda asked: "ok" if asked.nth % 2 else "ok then"
    team.commit(cases=[case("a", "a")])
    team.run()
    team.branch()
    team.commit(cases=[case("a", "a", {"equals": "ok"})])
    some = team.run()
    team.commit(cases=[case("a", "a", {"equals": "never"})])
    every = team.run()

    assert len(every.paid) == 1 < len(some.paid)
    for ran in (some, every):
        assert ran.rules == ["no_baseline"]
        assert "the edit may be the mistake" in ran.summary["reasons"][0]["message"]


def test_an_equivalent_check_costs_a_flaky_case_nothing_and_is_green(new_team):
    team = new_team
    team.server.script = lambda asked: "ok" if asked.nth % 4 else "no"
    for _ in range(2):
        team.commit()
    team.run()
    team.branch()
    team.commit(cases=[case(name, name, {"regex": "ok"}) for name in NAMES])
    team.server.script = lambda asked: "ok"

    ran = team.run()

    assert (ran.code, len(ran.paid)) == (0, 1) and ran.summary["flaky"]


def test_a_case_that_broke_in_quarantine_does_not_come_back_green(new_team):
    team = new_team
    others, gate = [case(name, name) for name in "bcdefghijkl"], "min_pass_rate = 0.5"
    team.commit(cases=[case("a", "a"), *others], gate=gate)
    team.run(repeats=8)
    team.commit({"a": "bad "}, cases=[case("a", "a", quarantine=entry()), *others], gate=gate)
    assert team.run().code == 0
    team.branch()
    team.commit({"a": "bad "}, cases=[case("a", "a"), *others], gate=gate)

    released = team.run()

    assert released.rules == ["no_baseline"] and released.summary["reasons"][0]["cases"] == ["a"]
    assert "while in quarantine" in released.summary["reasons"][0]["message"]


def test_a_fall_on_both_versions_is_excused_only_if_the_base_repeats_its_recordings(team):
    team.commit({"c": "new "})
    team.forgotten = "c"
    by_provider = team.run()
    team.forgotten = "!"
    team.monkeypatch.setenv("SUFFIX", "!")
    team.commit(cases=[case("c", "c")])
    by_variable = [team.run(), team.run()]

    assert (by_provider.code, by_provider.summary["outside_changes"]) == (0, ["c"])
    assert [ran.code for ran in by_variable] == [1, 1]


def test_a_later_push_does_not_turn_the_changes_own_fall_into_old_news(team):
    for file in team.files:
        file.unlink()
    team.forgotten = "c"
    team.project.commit("it sets a cheaper model for both versions")

    assert [team.run().rules for _ in range(2)] == [["no_baseline"]] * 2


def test_a_lost_cache_does_not_clear_a_red_and_a_kept_pass_still_checks_the_key(team):
    team.commit({"a": "fine "}, misreads="c")
    assert team.run().blamed == ["c"]
    for file in team.files:
        file.unlink()
    assert "very same replies" in team.run().summary["reasons"][0]["message"]

    team.commit(more='" fine"')
    assert team.run().code == 0
    team.project.commit("notes")
    assert len(team.run().paid) == 1


def test_with_no_key_only_a_change_that_alters_no_request_is_green(team):
    team.monkeypatch.delenv("MODEL_KEY")
    team.project.commit("notes")
    harmless = team.run()
    team.commit({"b": "new "})
    edited = team.run()

    assert (harmless.code, harmless.paid) == (0, []) and "MODEL_KEY" in harmless.noted
    assert (edited.code, edited.paid, edited.summary["reasons"][0]["cases"]) == (3, [], ["b"])
    assert "MODEL_KEY" not in os.environ
    team.job({}, GITHUB_EVENT_NAME="push", GITHUB_REF="refs/heads/change")
    assert "key is missing" in run(team.project).summary["reasons"][0]["message"]


def test_a_key_that_the_target_may_load_itself_gets_no_placeholder(team):
    team.monkeypatch.delenv("MODEL_KEY")
    file = team.project.path / ".env"

    def given():
        with placeholder_keys([team.project.path], RunOptions()) as placeholders:
            return list(placeholders)

    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_text("MODEL_KEY=a-key\n", encoding=encoding)
        assert given() == []
    file.unlink()
    assert given() == ["MODEL_KEY"]
    os.mkfifo(file)
    assert given() == []


def test_a_model_that_no_longer_answers_or_passes_is_not_hidden(team):
    team.project.commit("notes")
    team.forgotten = NAMES
    failing = team.run()
    team.commit(last="assert reply.status == 200")
    team.server.script = lambda asked: Status(500)
    down = team.run(settings={"model": "other"})

    assert failing.code != 0 and failing.replay["unreplayable"] == [*NAMES]
    assert down.code != 0


def test_a_model_that_refuses_a_steady_case_is_named(team):
    team.project.commit("notes")
    team.server.script = lambda asked: Status(404)

    gone = team.run()

    assert gone.code == 3 and "check the key" in gone.summary["reasons"][0]["message"]


def test_a_model_that_is_gone_is_not_hidden_where_no_case_is_steady(new_team):
    team = new_team
    team.commit(gate="min_pass_rate = 0", last="said = said if context.repeat % 2 else 'no'")
    agent = team.project.path / "agent.py"
    agent.write_text(
        agent.read_text().replace("    said =", "    said = reply.status == 200 and", 1)
    )
    team.project.commit()
    team.run(repeats=12)
    team.branch()
    team.project.commit("notes")
    working = team.run()
    team.server.script = lambda asked: Status(404)
    gone = team.run()

    assert (working.code, len(working.paid)) == (0, 1)
    assert gone.code == 3 and "check the key" in gone.summary["reasons"][0]["message"]


def test_a_case_that_does_not_repeat_runs_live_and_is_told_what_to_ignore(new_team):
    team, more = new_team, '" ticket-" + str(time.time_ns() % 999_983)'
    team.commit(more=more)
    team.branch()
    team.project.commit("notes")
    unsteady = team.run()
    team.commit(more=more, replay=unsteady.noted.partition("set ")[2].partition(" under")[0])
    mended = team.run()

    assert (unsteady.code, unsteady.replay["unreplayable"]) == (0, [*NAMES])
    assert (mended.code, mended.replay["unchanged"]) == (0, [*NAMES])
    assert "replay now ignores 'ticket-" in mended.summary["warnings"][0]


def test_what_stays_live(team):
    team.project.commit("notes")
    asked = [team.run(repeats=3), team.run(cases=["a"])]
    team.job({}, GITHUB_EVENT_NAME="workflow_dispatch", GITHUB_REF="refs/heads/change")
    asked.append(team.run())
    team.job()
    team.project.write("gateway.yaml", "alias: small")
    team.commit(replay='live_when = ["gateway.yaml"]')
    asked.append(team.run())

    for ran in asked:
        assert ran.replay is None and not any(trial.get("replayed") for trial in ran.trials)


def test_the_default_branch_replays_too_until_a_case_is_due(team):
    team.project.git("checkout", "-q", "main")
    team.project.commit("notes")
    fresh = team.run()
    team.commit(replay="live_every = 0")
    due = team.run()

    assert (len(fresh.paid), len(due.paid)) == (1, 5 * 3)
    assert fresh.summary["cases"]["b"]["best"] == due.summary["cases"]["b"]["best"]


def test_slower_code_crosses_a_limit_on_time_for_nothing(team):
    team.commit(
        last="time.sleep(0.15)", gate='limits = { seconds = "+50%" }', top="concurrency = 64"
    )
    ran = team.run()
    assert (ran.rules, len(ran.paid)) == (["limit"], 1)


def test_a_limit_crossed_on_both_versions_is_not_excused_without_the_recordings(new_team):
    team = new_team
    team.commit(gate='limits = { output_tokens = "+50%" }')
    assert team.run(repeats=12).code == 0
    team.branch()
    for file in team.files:
        file.unlink()
    team.server.script = lambda asked: "ok " * 200
    team.project.commit("it sets a wordier model for both versions")

    ran = team.run()

    assert ran.replay["unchanged"] == [*NAMES]
    assert (ran.code, ran.rules) == (3, ["no_baseline"])


@pytest.mark.parametrize("has_history", [True, False])
def test_a_limit_sees_one_changed_case_among_replayed_ones(new_team, has_history):
    team, gate = new_team, 'limits = { output_tokens = "+25%" }'
    team.server.script = lambda asked: "ok " * (200 if "long" in asked.question else 2)
    cases = [case(name, name) for name in "abcdef"]
    for _ in range(2):
        team.commit(gate=gate, cases=cases)
    assert not has_history or team.run().replay["unchanged"] == [*"abcdef"]
    team.branch()
    team.commit(gate=gate, cases=cases, replay="# recorded here")
    assert team.run().code == 0
    team.commit({"a": "long "}, gate=gate, cases=cases)

    ran = team.run()

    assert (ran.replay["changed"], ran.rules) == (["a"], ["limit"])


def test_a_default_branch_that_only_ever_replayed_still_holds_a_limit(new_team, monkeypatch):
    team = new_team
    team.server.script = lambda asked: "ok " * (200 if "long" in asked.question else 2)
    for _ in range(2):
        team.commit(gate='limits = { output_tokens = "+25%" }')
    assert team.run().replay["unchanged"] == [*NAMES]
    team.branch()
    team.project.commit("it sets a variable for both versions")
    monkeypatch.setenv("SUFFIX", " long")

    ran = team.run()

    assert ran.rules == ["limit"]
    assert "with --no-replay, then run `nofluke accept --" in ran.summary["reasons"][0]["advice"]


def test_a_recording_that_cannot_be_used_costs_live_trials_and_a_note(team):
    damaged, altered, newer = team.files
    damaged.write_bytes(damaged.read_bytes()[:100])
    altered.write_text(altered.read_text().replace('"passed":true', '"passed":false'))
    newer.write_text(json.dumps({"format": 99}))
    team.commit(misreads="a")

    ran = team.run()

    assert (ran.code, ran.blamed) == (1, ["a"])
    assert "2 cases in .nofluke/replay were damaged" in ran.noted and "newer nofluke" in ran.noted


def test_it_says_where_it_is_off_and_then_records_nothing(new_team):
    team = new_team
    team.commit(top="evidence = false")
    team.branch()
    team.project.commit("notes")
    assert "evidence = false records nothing" in team.run().noted and not team.files

    team.commit()
    stopped = team.run(max_trials=4)
    resumed = resume_run(str(stopped.folder), RunOptions()).summary
    assert (stopped.code, resumed.verdict) == (3, "pass")
    assert "since this run was resumed" in " ".join(resumed.notes)


def test_a_chat_target_is_replayed_and_an_edited_rubric_pays_for_the_judge_alone(new_team):
    team, server = new_team, new_team.server
    server.script = lambda asked: '{"score": 1}' if len(asked.question) > 9 else "ok"

    def commit(rubric):
        tables = REPLAY.format(gate="", replay="") + f"[judge]\nblocking = true\n{chat(server)}"
        cases = [case(name, name, {"judge": rubric}) for name in NAMES]
        write_suite(team.project, cases, target=chat(server), tables=tables)
        team.project.commit()
        before = len(server.requests)
        assert run(team.project).code == 0
        asked = [len(each.question) > 9 for each in server.requests[before:]]
        return asked.count(False), asked.count(True)

    commit("Is it kind?")
    team.branch()

    assert [commit(rubric) for rubric in ("Is it kind?", "Is it brief?", "Is it brief?")] == [
        (1, 1),
        (1, 15 + 1),
        (1, 1),
    ]


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_pytest_replays_too(new_team, workers):
    team = new_team

    def commit(**how):
        team.write(**how)
        team.project.write("nofluke.toml", REPLAY.format(gate="", replay=""))
        team.project.write("test_agent.py", TESTS)
        team.project.commit()
        before = len(team.server.requests)
        done = team.project.run(sys.executable, "-m", "pytest", "--nofluke", *workers)
        return done.code, len(team.server.requests) - before

    assert commit() == (0, 15)
    team.branch()
    assert commit(misreads="b") == (1, 1)
    if not workers:
        assert commit() == (0, 1)
        team.monkeypatch.delenv("MODEL_KEY")
        assert commit(prompts={"a": "new "}) == (3, 0)
