"""Reports of runs with replay, of cases that rose, and of failures that were let through."""

import random
import shlex

import pytest
from support.case_runs import ARABIC
from support.chat_server import ChatServer
from support.made_runs import accepted, case, gated, run_of
from support.page_runs import dearer_runs, measured_runs
from support.stored_runs import start
from support.suites import case as suite_case
from support.suites import run, write_suite

from nofluke.analysis.advice import cost_of_a_trial
from nofluke.commands.advise import advise_on
from nofluke.commands.compare import compare_runs
from nofluke.commands.history import read_history
from nofluke.commands.report import open_report, render, weekly_report
from nofluke.commands.show import study_case
from nofluke.lifecycle.criteria import trial_price
from nofluke.model.errors import UsageError
from nofluke.model.summary import CaseReplay, Counts
from nofluke.model.trial import ToolCall, Trial
from nofluke.report.case_words import show_command
from nofluke.report.comment import comment_text
from nofluke.report.show import case_lines, trial_lines
from nofluke.report.terminal import summary_lines
from nofluke.report.word_diff import shortened_pair
from nofluke.store.index import find_run

AGENT = """
import httpx
def answer(text):
    body = {{"model": "m", "messages": [{{"role": "user", "content": {prompt}}}]}}
    reply = httpx.post("{url}/v1/chat/completions", json=body, verify=False).json()
    return reply["choices"][0]["message"]["content"]{parsing}
"""


def printed(summary):
    return " ".join(" ".join(" ".join(line[:2]) for line in summary_lines(summary, (), "")).split())


def test_every_report_says_what_changed(here):
    def commit(prompt="text", parsing=""):
        agent = AGENT.format(url=server.url, prompt=prompt, parsing=parsing)
        cases = [suite_case(name, name) for name in ("same", "prompted", "parsed")]
        tables = '[gate]\nagainst = "auto"\n[replay]\nenabled = true'
        write_suite(here, cases, agent, tables=tables)
        here.commit()
        return find_run(run(here).summary["run_id"]).summary

    here.write(".gitignore", "__pycache__\n")
    with ChatServer(lambda request: "no" if "curt" in request.prompt else "ok") as server:
        commit()
        here.git("checkout", "-q", "-b", "change")
        first = commit('text.replace("prompted", "be curt")', '[: 1 if text == "parsed" else 9]')
        here.write("README.md", "A later push.")
        second = commit('text.replace("prompted", "be curt")', '[: 1 if text == "parsed" else 9]')

    lead = "1 case sends the same requests as before and was replayed. 2 changed."
    markdown = render(open_report(first.run_id, None), "markdown").decode()
    for text in (printed(first), comment_text(first), markdown):
        assert text.index(lead) < text.index("fell from")
        assert f"{first.trials} live trials" in text
    assert "6 of 9 trials replayed" in printed(first)
    assert "since an earlier push, whose trials stand" in comment_text(second)
    for each in (first, second):
        shown = "\n".join(case_lines(study_case("prompted", each.run_id), None))
        assert "Request 1 is the first that differs" in shown and "be curt" in shown
    assert f"the trials of run {first.run_id} stand" in shown
    study = study_case("parsed", first.run_id)
    (contrast,) = study.contrasts
    assert (contrast.source, contrast.trial.output, contrast.other.output) == (
        *("same_replies", "o", "ok"),
    )
    assert {trial.phase for trial in study.trials} == {"planned", "confirmation"}


def test_a_replayed_trial_is_no_sample(here):
    dearer_runs(with_replay=True)

    history = read_history()
    assert [commit.pass_rate for commit in history.commits] == [None] * 7 + [1]
    assert "those of 7 runs are left out" in history.notes[0]
    start, dearer = history.metrics["cost_usd"]
    assert (round(start.mean, 3), round(dearer.mean, 3)) == (0.01, 0.015)
    assert {move.case for move in dearer.change.moved} == {"case-4", "case-9"}
    passes = {each.case: each.passes for each in read_history(cases=True).cases}
    assert (passes["case-1"], passes["case-4"]) == (3, 6)

    assert set(compare_runs("run-0", "run-3").cases) == {"case-4", "case-9"}
    with pytest.raises(UsageError, match="no case has live trials in both runs"):
        compare_runs("run-0", "run-7")
    with pytest.raises(UsageError, match="live, graded"):
        advise_on("run-7")
    assert advise_on(None).repeats == 3
    assert cost_of_a_trial([find_run("run-3").summary]) is None
    assert round(trial_price(find_run("run-7").summary)[0], 3) == 0.01
    (week,) = weekly_report().suites
    assert week.pass_rate is None and any("left out" in text for text in week.warnings)
    page = render(open_report(None, None), "html").decode()
    assert page.partition('class="chart rate"')[2].partition("</figure>")[0].count("<title>") == 1


@pytest.mark.parametrize(
    ("now", "is_improved"),
    [
        (case("PPPPP"), True),
        (case("PFFFF"), False),
        (case("PPPPP", replayed=(1, 2, 3, 4, 5)), False),
        (case("PPPPP", replayed=(1,), replay=CaseReplay("changed", kept_from="earlier")), False),
        (case("PPPPP", base=Counts(1)), False),
    ],
)
def test_a_case_is_improved_only_by_clear_live_trials(now, is_improved):
    entries = {"a": accepted(2, 18), "b": accepted(20)}
    judged = gated(run_of({"a": now, "b": "PPPPP"}, branch="change"), entries=entries, then="F")
    assert judged.improved == (("a",) if is_improved else ())
    if is_improved:
        assert "**a** now passes 5 of 5" in comment_text(judged)
        assert "is 100% over 2 cases, against 55% in the baseline" in comment_text(judged)
        assert "Improved a (passed 5 of 5 now)" in printed(judged)


def test_shortening_two_texts_keeps_their_first_difference():
    draw = random.Random(0)
    for _ in range(200):
        head, tail = ("x" * draw.randrange(2000) for _ in "ab")
        a, b = shortened_pair(f"{head}A{tail}", f"{head}B{'y' * draw.randrange(900)}{tail}", 300)
        assert "A" in a and "B" in b and max(len(a), len(b)) < 360


def test_a_tool_call_is_not_silence_and_a_usual_stop_is_not_told(here):
    owner = start(1, {"a": "PP"})
    calls = (ToolCall("refund", {"order": 7}),)
    owner.add(Trial("a", 1, "pass", output="", tool_calls=calls, stop_reason="stop"))
    owner.add(Trial("a", 2, "fail", output="It", stop_reason="length"))
    owner.finish()
    study = study_case("a", None)
    assert "passed, and called refund" in "\n".join(case_lines(study, None))
    in_full = "\n".join(trial_lines(study, study.trials))
    assert "cut off (length)" in in_full and "stop" not in in_full


def test_a_printed_command_runs_and_compare_writes_a_page(here):
    measured_runs()
    command = shlex.split(show_command("-dash", "new", "--trial", "1"))
    assert "Trial 1 passed" in here.nofluke(*command[1:]).out
    assert show_command(ARABIC, "2026", "--trial", "1").endswith("' --trial 1 2026")
    done = here.nofluke("compare", "old", "new", "--html", "page.html")
    assert "B minus A" in done.out and "system.md" in (here.path / "page.html").read_text()
