"""`regrade` grades stored outputs again, calls no target, and never guesses."""

import shutil
from pathlib import Path

import pytest
from support.chat_server import ChatServer, Status
from support.suites import case, chat, run, trials_in, write_suite

from nofluke.commands.regrade import regrade_run
from nofluke.lifecycle.options import RunOptions

NEVER = "raise SystemExit('the target was loaded')"
RELEASED = Path(__file__).parents[2] / "compatibility"


def test_an_edited_rubric_is_applied_without_the_target_and_is_never_a_baseline(project):
    def judge(request):
        is_curt = "Is polite" in request.prompt and "No." in request.prompt
        return '{"reason": "curt", "score": 0}' if is_curt else '{"reason": "fine", "score": 1}'

    def write(rubric, phrase, agent):
        cases = [
            case(n, said, {"judge": rubric}) for n, said in (("curt", "No."), ("kind", "Yes!"))
        ]
        cases.append(case("strict", "ten days", {"must_contain": phrase}))
        write_suite(project, cases, agent, tables=f"[judge]\n{chat(server)}\nblocking = true")

    with ChatServer(judge) as server:
        write("Answers", "10", "def answer(text):\n    return text")
        project.commit()
        first = run(project).summary["run_id"]
        write("Is polite", "days", NEVER)
        project.commit()
        found = project.nofluke("regrade", "--json", env={"CI": "true"}).json
        again = project.nofluke("regrade")

    moves = [(each["case"], each["before"], each["now"]) for each in found["changed"]]
    assert moves == [("curt", 1, 0), ("strict", 0, 1)]
    assert (again.code, f"9 trials of run {first}" in again.text) == (0, True)
    assert 'curt: 100% -> 0% It now fails judge: expected to meet "Is polite"' in again.text
    assert "strict: 0% -> 100% It is no longer held back by must_contain" in again.text
    result = found["run_id"]
    assert "0.00: curt" in project.nofluke("show", "curt", result).text
    compared = project.nofluke("compare", first, result, "--json").json
    assert {name: c["delta"] for name, c in compared["cases"].items()} == {
        "curt": -1,
        "kind": 0,
        "strict": 1,
    }
    stored = project.nofluke("report", result, "--html", "r.html", "--json").json["run"]
    assert (stored["requests"], stored["verdict"], stored["ci"]) == (6, "untrusted", None)
    for refused in (["accept"], ["gate"], ["run", "--baseline"], ["run", "--resume"]):
        assert project.nofluke(*refused, result).code == 2, refused
    assert result not in project.nofluke("history", "--json").out


AGENT = """
    import nofluke

    def answer(kind, context):
        if kind == "crash":
            raise KeyError
        if kind == "files":
            (context.workdir / "done.txt").write_text("")
        found = [{"kind": "retrieval", "text": "x" * 30_000}]
        return {
            "long": "ok" * 60_000,
            "secret": "ok sk-abcdefghijklmnopqrstuvwx",
            "stars": "***ok***",
            "data": {"ok": True},
            "text": '{"ok": true}',
            "tags": "<think>plan</think>ok",
            "steps": nofluke.Reply("ok", steps=found),
            "cut": nofluke.Reply("ok", stop_reason="length"),
            "message": {"role": "assistant", "content": "ok"},
            "called": nofluke.Reply("ok", tool_calls=[{"name": "pay", "arguments": {"sum": 1}}]),
            "uncalled": nofluke.Reply("ok", tool_calls=[]),
        }.get(kind, "ok")
"""
CHECKS = "def is_data(output):\n    return isinstance(output, dict)\ndef judge(_):\n    return '1'"
# For each case: its input, today's checks, and its outcome or why it cannot have one.
STORED = {
    "long": ("long", {"must_not_contain": "x"}, "output was too long"),
    "secret": ("secret", {"must_not_contain": "sk-"}, "secret in its output was masked"),
    "stars": ("stars", {"must_contain": "***"}, "pass"),
    "data": ("data", {"python": "checks:is_data"}, "pass"),
    "text": ("text", {"python": "checks:is_data"}, "fail"),
    "message": ("message", {"python": "checks:is_data"}, "whole reply"),
    "tags": ("tags", {"must_not_contain": "<think>"}, "reasoning in tags"),
    "unread-tags": ("tags", {"equals": "ok"}, "pass"),
    "steps": ("steps", {"judge": {"preset": "faithful"}}, "conversation was too long"),
    "unread-steps": ("steps", {"judge": "Is kind"}, "pass"),
    "files": ("files", {"command": "test ! -f done.txt"}, "working folder"),
    "no-files": ("ok", {"command": "grep -q ok"}, "pass"),
    "writes": ("ok", {"python": "checks:is_data"}, "side effects"),
    "cut": ("cut", {"must_not_contain": "x"}, "error"),
    "called": ("called", {"forbidden_tools": "pay"}, "fail"),
    "uncalled": ("uncalled", {"forbidden_tools": "pay"}, "pass"),
    "unreported": ("ok", {"forbidden_tools": "pay"}, "error"),
    "crash": ("crash", {"must_not_contain": "x"}, "fail"),
    "reworded": ("ok", {"must_contain": "ok"}, "input has changed"),
    "deleted": ("ok", None, "no longer has this case"),
}


def test_a_trial_is_graded_as_it_would_be_live_or_else_is_listed(here):
    here.write("checks.py", CHECKS)
    write_suite(here, [case(name, row[0]) for name, row in STORED.items()], AGENT)
    run(here, repeats=1)
    today = [
        case(name, input + "?" * (name == "reworded"), expect, side_effects=name == "writes")
        for name, (input, expect, _) in STORED.items()
        if expect
    ]
    write_suite(here, [*today, case("new")], NEVER, tables='[judge]\npython = "checks:judge"')

    found = here.nofluke("regrade", "--json").json

    outcomes = {t["case"]: t["outcome"] for t in trials_in(here.path / found["folder"])}
    listed = {each["case"]: each["why"] for each in found["not_regraded"]}
    said = outcomes | listed
    assert {name: said[name] for name, row in STORED.items() if row[2] not in said[name]} == {}
    assert {outcomes[name] for name in listed if name != "deleted"} == {"error"}
    assert listed.keys().isdisjoint(each["case"] for each in found["changed"])
    assert found["notes"] == ["The run has no output for 1 new case: new."]


def test_a_run_that_kept_no_evidence_is_listed_whole(here):
    write_suite(here, [case("a")], top="evidence = false")
    run(here)

    done = here.nofluke("regrade")

    assert (done.code, "3 trials cannot be graded again" in done.text) == (3, True)


def test_a_run_of_the_first_release_stored_too_little(here):
    shutil.copytree(RELEASED / "format-1", here.path, dirs_exist_ok=True)

    found = regrade_run("runs/passing", RunOptions())

    assert (found.trials, found.changed) == (0, ())
    assert all("older nofluke" in each.why for each in found.not_regraded)
    assert found.not_regraded


@pytest.mark.parametrize(("reply", "said"), [(Status(401), "key was refused"), ("?", "no result")])
def test_a_judge_that_gives_no_verdict_is_no_success(project, reply, said):
    write_suite(project, [case("a")])
    run(project, repeats=1)
    with ChatServer(lambda request: reply) as server:
        write_suite(project, [case("a", expect={"judge": "x"})], tables=f"[judge]\n{chat(server)}")
        done = project.nofluke("regrade")

    assert (done.code, said in done.text) == (3, True)
    assert "--resume" not in done.text + project.nofluke("report").text
