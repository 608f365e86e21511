"""What a run keeps of a case, and `nofluke show`."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import click
import pytest
from msgspec.structs import replace
from support.case_runs import debugged_runs, hostile_runs, refund_trial
from support.chat_server import ChatServer, Status
from support.stored_runs import NASTY, start, store
from support.suites import case, chat, run, write_suite

from nofluke.commands.history_sync import add_history
from nofluke.commands.merge import merge_runs
from nofluke.commands.report import open_report, render
from nofluke.commands.run import resume_run, run_suite
from nofluke.commands.show import study_case
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.model.summary import Shard
from nofluke.model.trial import CaseEvidence, Step, Trial
from nofluke.report.show import case_lines, trial_lines
from nofluke.store import lookup
from nofluke.suite.loader import load_suite

SECRET = "a-key-that-must-not-be-stored"
AGENT = """
import os, nofluke

def answer(text, context):
    days = "10" if context.repeat > 7 else "5-7"
    search = {"tool": "search", "args": {"key": os.environ["SHOP_API_KEY"]}, "result": days}
    return nofluke.Reply(f"Private, it takes {days} days.", steps=["Private plan", search])
"""


def shown(name, run_name=None, baseline=None):
    return click.unstyle("\n".join(case_lines(study_case(name, run_name, baseline), run_name)))


@pytest.fixture
def refunds(here, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    cases = [case("refund-window", f"Private question {SECRET}", {"must_contain": ["10 days"]})]
    return lambda top="": write_suite(here, cases, AGENT, top=f"repeats = 10\n{top}")


def stored_text(folder):
    return "".join(path.read_text() for path in folder.iterdir())


def test_a_red_case_is_explained(here, refunds):
    refunds()
    ran = run(here)
    text = here.nofluke("show", "refund-window").text
    assert "Input Private question *** Expected must_contain" in text
    assert '7 \xd7 said "Private, it takes 5-7 days."' in text
    assert "- Trial 1 failed + Trial 8 passed They part at step 2:" in text
    found = here.nofluke("show", "refund-window", ran.folder, "--trial", "8", "--json").json
    assert (found["input"], found["expect"]) == (
        "Private question ***",
        {"must_contain": ["10 days"]},
    )
    assert [trial["steps"][1]["arguments"] for trial in found["trials"]] == [{"key": "***"}]
    assert SECRET not in stored_text(ran.folder)
    assert "Private" not in (ran.folder / "summary.json").read_text()
    with pytest.raises(UsageError, match='Did you mean "refund-window"'):
        shown("refnd")


def test_one_setting_keeps_private_text_out_and_moves_no_fingerprint(here, refunds):
    refunds()
    before = run(here)
    refunds("evidence = false")
    ran = run(here)
    assert ran.summary["fingerprint"] == before.summary["fingerprint"]
    assert ran.counts("refund-window")[:2] == (3, 7)
    assert not re.search("Private|5-7|10 days", stored_text(ran.folder))
    assert "evidence = false" in shown("refund-window")
    assert b"Private" not in render(open_report(None, None), "html")


def test_a_chat_targets_prompt_and_turns_are_its_steps(here):
    with ChatServer(lambda request: f"<think>hm</think>ok, {request.prompt}") as server:
        cases = [case("talk", ["one", "two"])]
        write_suite(
            here, cases, target=chat(server, more='system = "Be brief."'), top="repeats = 1"
        )
        steps = run(here).trial("talk")["steps"]
    kinds = ["system", "user", "reasoning", "assistant", "user", "reasoning"]
    assert [step["kind"] for step in steps] == kinds
    assert [steps[0]["text"], steps[4]["text"]] == ["Be brief.", "two"]


def test_a_chat_trial_that_errors_keeps_the_prompt_that_was_sent(here):
    with ChatServer(lambda request: Status(500)) as server:
        target = chat(server, more='system = "Be brief."')
        write_suite(here, [case("a", "one")], target=target, top="repeats = 1")
        trial = run(here).trial("a")
    assert trial["outcome"] == "error"
    assert [step["text"] for step in trial["steps"]] == ["Be brief.", "one"]


def test_inputs_last_through_resume_merge_and_history_add(here, monkeypatch, tmp_path):
    write_suite(here, [case(name, f"ok {name}") for name in "abcd"], top="repeats = 1")
    for index, most in ((1, 0), (2, None)):
        options = RunOptions(shard=Shard(index, 2), out=Path(str(index)), max_trials=most)
        run_suite(load_suite(here.path / "nofluke.toml", {}), options)
    resume_run("1", RunOptions())
    merge_runs(["1", "2"], RunOptions(out=Path("whole")))
    monkeypatch.setenv("NOFLUKE_HOME", str(tmp_path / "elsewhere"))
    add_history([here.path / "whole"])
    assert [study_case(name, None).evidence.input for name in "abcd"] == [f"ok {n}" for n in "abcd"]
    assert len((here.path / "whole/evidence.jsonl").read_text().splitlines()) == 4


def test_the_base_commits_answer_or_an_earlier_runs_stands_beside_a_failure(here):
    debugged_runs()
    assert "+ Trial 1 passed in run old" in shown("long")
    assert "+ Trial 1 passed with a score of 0.90 in run old" in shown("tone", "new", "old")
    owner = start(3, {"refund": "FP"}, against="abcdef0123")
    for trial in ((1, "fail"), (2, "pass"), (1, "pass", "reference")):
        owner.add(refund_trial(*trial))
    assert "+ Trial b1 passed on the base commit abcdef0" in shown("refund")
    assert "run run-2" in shown("tone")


def test_long_text_and_many_steps_keep_their_start_and_their_end(here):
    long = "start " + "x" * 200_000 + " end"
    owner = start(1, {"a": "F"})
    owner.keep_evidence([CaseEvidence("a", {"text": long})])
    owner.add(
        Trial(
            "a", 1, "fail", steps=(Step("user", long), *(Step("note", str(n)) for n in range(500)))
        )
    )
    study = study_case("a", None)
    steps = study.trials[0].steps
    for text, most in ((study.evidence.input, 100_100), (steps[0].text, 20_100)):
        assert re.search("start x+ .* characters left out .*x end", text)
        assert len(text) < most
    assert (len(steps), steps[100].text, steps[-1].text) == (
        201,
        "[... 301 steps left out ...]",
        "499",
    )


def test_an_old_run_and_a_bare_summary_say_what_they_lack(here):
    stored = store(1, {"a": "PF"})
    assert "stored no inputs, expectations or steps" in shown("a")
    (stored.folder / "trials.jsonl").unlink()
    assert "Only this run's summary is here" in shown("a")


def test_every_case_of_every_released_run_can_be_shown(here):
    summaries = list((Path(__file__).parents[2] / "compatibility").rglob("summary.json"))
    assert summaries
    for number, summary in enumerate(summaries):
        folder = str(shutil.copytree(summary.parent, here.path / str(number)))
        for name in json.loads(summary.read_text())["cases"]:
            assert shown(name, folder).startswith(name)


def test_hostile_text_is_inert_in_the_terminal(here):
    hostile_runs()
    for name in NASTY:
        study = study_case(name, None)
        for line in (*case_lines(study, None), *trial_lines(study, study.trials)):
            assert not re.search(
                r"[\x00-\x1f\u202e]|^\s*::|##\[",
                re.sub(r"\x1b\[(0|1|2|3[23])m|\x1b\[31m(?!red)", "", line),
            )


def test_an_index_finds_a_cases_lines_and_a_stale_one_does_no_harm(here, monkeypatch):
    monkeypatch.setattr(lookup, "_INDEXED_FROM", 0)
    names = ["a", "ab", 'a"', "a\\"]
    owner = start(1, dict.fromkeys(names, "FF"))
    for repeat, name in product((1, 2), names):
        owner.add(replace(refund_trial(repeat, "fail"), case=name, output='\n{"case":"a"'))
    journal = owner.finish().folder / "trials.jsonl"
    assert journal.with_suffix(".index").exists()
    lines = journal.read_bytes().splitlines(keepends=True)
    spaced = [json.dumps(json.loads(line), sort_keys=True).encode() + b"\n" for line in lines]
    for kept in (lines, [*lines, lines[0][:30]], lines[::-1], [b"\n", *lines], spaced):
        journal.write_bytes(b"".join(kept))
        assert [len(study_case(name, None).trials) for name in names] == [2] * 4
