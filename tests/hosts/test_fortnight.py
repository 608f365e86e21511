"""A team's fortnight: every job has a fresh clone, and history lives only on the remote."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.suites import case, write_suite

import nofluke
from nofluke.commands.history_sync import pull_history, push_history

# Failures are spread evenly from a random start. With independent draws, one of these thirty runs
# would often be one of the false alarms that the gate allows itself, and that its own tests count.
AGENT = """
import os
import random

RATES = {rates}


def answer(text, context):
    if os.environ.get("OUTAGE"):
        raise ConnectionResetError("the provider is down")
    job = os.environ["GITHUB_RUN_ID"], os.environ["GITHUB_RUN_ATTEMPT"]
    start = random.Random(f"{{job}} {{context.case_id}}").random()
    draw = (start + context.repeat * 0.618034) % 1
    return "ok, in confidence" if draw < RATES.get(context.case_id, 0.99) else "no, in confidence"
"""
USUAL = {"tone": 0.8}


def quickly(job):
    with job.inside():
        pull_history(Path(), "origin")
        return nofluke.run()


def shared(job):
    result = quickly(job)
    with job.inside():
        push_history(Path(), "origin")
    return result.summary


def whole_job(job, **env):
    assert job.nofluke("history", "pull").code == 0
    ran = job.nofluke("run", "--json", env=env)
    assert job.nofluke("history", "push").code == 0
    return ran


def test_a_fortnight(team):
    cases = [case(name) for name in ("hours", "tone", "refund", "address", "export", "fees")]
    bar = "[gate]\nmin_pass_rate = 0.7"
    write_suite(team.laptop, cases, AGENT.format(rates=USUAL), top="repeats = 10", tables=bar)
    for day in range(20):
        team.laptop.write("CHANGES", f"change {day}")
        team.merge()
        assert shared(team.job())["verdict"] == "pass"
    baseline = team.shared_files("baseline")
    assert len(baseline) == 20

    harmless = team.open_pull_request(1, {"README.md": "Words."})
    job = team.job(harmless)
    ran = whole_job(job)
    assert (ran.code, ran.json["baseline"]["runs"]) == (0, 20)
    assert ran.json["commit"] == harmless["head"]["sha"] != job.env["GITHUB_SHA"]
    assert job.outputs["verdict"] == "pass"

    harmful = team.open_pull_request(2, {"agent.py": AGENT.format(rates=USUAL | {"refund": 0.6})})
    job = team.job(harmful, run_id=900)
    first = whole_job(job)
    assert (first.code, first.rules) == (1, ["regression"])
    assert [found["case"] for found in first.json["regressions"]] == ["refund"]
    assert "::error file=cases.jsonl,line=3,title=regression%3A refund::" in first.err
    assert "| refund | regressed |" in job.step_summary
    assert "Last 20 runs on main" in job.step_summary

    job = team.job(harmful, run_id=900, attempt=2)
    again = whole_job(job)
    assert (again.code, again.json["regressions"][0]["case"]) == (1, "refund")
    assert f"| 1 | {first.json['run_id']} | fail |" in job.step_summary
    assert f"| 2 (this one) | {again.json['run_id']} | fail |" in job.step_summary

    team.laptop.write("CHANGES", "on a bad day")
    team.merge()
    job = team.job()
    outage = whole_job(job, OUTAGE="1")
    assert (outage.code, outage.json["regressions"]) == (3, [])
    assert job.outputs["verdict"] == "untrusted"
    assert (team.shared_files("baseline"), len(team.shared_files("other"))) == (baseline, 4)
    healthy = quickly(team.job(run_id=team.jobs, attempt=2)).summary
    assert (healthy["verdict"], len(healthy["attempts"])) == ("pass", 1)

    team.laptop.write("CHANGES", "the day after")
    team.merge()
    jobs = [team.job() for _ in range(8)]
    results = [quickly(job).summary for job in jobs]
    assert {(run["verdict"], run["baseline"]["runs"]) for run in results} == {("pass", 20)}
    with ThreadPoolExecutor(8) as pool:
        pushes = list(pool.map(lambda job: job.nofluke("history", "push", "--json"), jobs))
    assert [push.json["added"] for push in pushes] == [[run["run_id"]] for run in results]
    assert len(team.shared_files("baseline")) == 28

    everything = team.remote.git("log", "--patch", "nofluke-history")
    assert "in confidence" not in everything
    kept = json.loads(team.remote.git("show", f"nofluke-history:{team.shared_files('other')[0]}"))
    assert kept["ci"]["pull_request"] == 1

    week_two(team)


def week_two(team):
    """A release branch, a red on main and its fix, an old job run again, and a colleague."""
    git, usual = team.laptop.git, AGENT.format(rates=USUAL)
    good = git("rev-parse", "HEAD")

    notes = team.open_pull_request(
        2, {"agent.py": AGENT.format(rates=USUAL | {"refund": 0.6}), "N": ""}
    )
    still_red = shared(team.job(notes))
    assert still_red["regressions"][0]["since"] not in (None, still_red["commit"])
    fixed = shared(team.job(team.open_pull_request(2, {"N": "no harm"})))
    assert (fixed["verdict"], fixed["recovered"]) == ("pass", ["refund"])

    git("branch", "release")
    git("push", "origin", "release")
    assert shared(team.job(branch="release"))["verdict"] == "pass"

    team.laptop.write("agent.py", AGENT.format(rates=USUAL | {"fees": 0.3}))
    team.merge()
    assert shared(team.job())["verdict"] == "fail"
    assert shared(team.job(commit=good))["verdict"] == "pass"
    innocent = shared(team.job(team.open_pull_request(3, {"N": "three"}, "three")))
    assert innocent["verdict"] == "pass"
    assert "fees already fell on the default branch" in innocent["warnings"][0]

    # What main has broken is no excuse on the release branch, which works.
    files = {"agent.py": AGENT.format(rates=USUAL | {"fees": 0.3})}
    backport = team.open_pull_request(4, files, "backport", into="release")
    mine = shared(team.job(backport))
    assert [found["case"] for found in mine["regressions"]] == ["fees"]
    assert "in the history of release" in mine["baseline"]["message"]

    team.laptop.write("agent.py", usual)
    team.merge()
    assert shared(team.job())["recovered"] == ["fees"]
    shared(team.job(team.open_pull_request(5, {"N": "five"}, "colleague")))

    git("checkout", "-b", "backport", backport["head"]["sha"])
    assert team.laptop.nofluke("history", "pull").code == 0
    taken = team.laptop.nofluke("accept", "--case", "fees", "--reason", "agreed", "--json").json
    assert (taken["run_id"], taken["changes"]["lowered"]) == (mine["run_id"], ["fees"])
