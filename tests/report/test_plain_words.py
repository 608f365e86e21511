"""What someone reads who sees a red job, and has never seen the manual."""

import re

import pytest
from click import Context
from support.base_projects import Team
from support.made_runs import accepted, case, gated, run_of
from support.suites import case as suite_case
from support.suites import write_suite

from nofluke.cli import nofluke
from nofluke.model.summary import UNFINISHED, Reason, Retries
from nofluke.report.annotations import annotations
from nofluke.report.junit import junit_report
from nofluke.report.markdown import markdown_report
from nofluke.report.terminal import summary_lines
from nofluke.report.view import RunView
from nofluke.store.index import find_run
from nofluke.store.journal import read_trials

PRIVATE = re.compile(r"\b(named|suspects?|unsettled|bars?|pooled|ID)\b|± 0\.00")
FIGURES = ("pass^k", "pass@k", "Groups", "Retries", "Quarantine", "interval", "Per trial")
MINIMUM = {"gate": {"min_pass_rate": 0.9}}
STEADY = {name: accepted(60) for name in "abc"}


@pytest.fixture(autouse=True)
def usual_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


def printed(summary, trials=(), **how):
    return [line.lead + line.text for line in summary_lines(summary, trials, "folder", **how)]


def said(summary, **how):
    return " ".join(" ".join(printed(summary, **how)).split())


@pytest.mark.parametrize("against", ["auto", "none"])
def test_one_regression_fits_in_twenty_lines(here, monkeypatch, against):
    team = Team(here, monkeypatch)
    names = ["refund-window", "shipping-time", "warranty", "gift-cards"]
    cases = [suite_case(name, name, group=name[0]) for name in names]

    def commit(broken=""):
        team.write(broken, cases=cases)
        here.write(
            "nofluke.toml", (here.path / "nofluke.toml").read_text().replace("auto", against)
        )
        return here.commit()

    base = commit()
    if against == "none":
        team.run(repeats=30)
    team.branch()
    commit("refund-window")

    red = find_run(str(team.run().folder))
    lines = printed(red.summary, read_trials(red.folder))

    text = " ".join(" ".join(lines).split())
    assert len(lines) <= 20 and max(map(len, lines)) <= 100
    assert text.startswith("FAIL") and text.count("Next:") == 1
    assert "regression: refund-window fell from 100%" in text and 'got: "no"' in text
    for command in ("run --case", "accept --case", "show"):
        assert f"nofluke {command} refund-window" in text
    assert not PRIVATE.search(text) and not any(figure in text for figure in FIGURES)
    view = RunView(red.summary)
    reports = [
        text,
        markdown_report(view),
        junit_report(view).decode(),
        *annotations([view.run])[:1],
    ]
    assert [base[:8] in report for report in reports] == [against == "auto"] * 4


def outage():
    cases = {"a": case("EE-", must_pass=True), "b": "PE-", "c": "E--"}
    stop = Reason("incomplete", "The run stopped: the quota is spent.", (), "Top it up.")
    return gated(run_of(cases, config=MINIMUM, flags=(stop,)), entries=STEADY)


def test_an_outage_has_one_reason_and_one_next_step():
    stopped = outage()

    short, whole = said(stopped), said(stopped, verbose=True)

    assert len(stopped.reasons) >= 4 and short.count("incomplete:") == 1
    assert "the quota is spent. Next: Top it up. Pass rate" in short
    assert "1 passed, 0 failed, 4 errored, 4 not run" in short
    assert all(" ".join(reason.message.split()) in whole for reason in stopped.reasons)
    assert markdown_report(RunView(stopped)).count("Next:") == 1


def test_a_runner_that_wrote_nothing_is_not_also_an_empty_suite():
    stopped = gated(run_of({}, flags=(Reason("incomplete", "The runner failed.", ()),)))
    assert "empty_suite" in said(stopped, verbose=True) and "empty_suite" not in said(stopped)


def test_a_killed_run_says_how_to_resume():
    killed = gated(run_of({"a": "P--"}, flags=(UNFINISHED,), config=MINIMUM))
    assert (
        f"Next: If it was stopped, resume it with `nofluke run --resume {killed.run_id}`"
        in said(killed)
    )


def test_a_failure_beside_an_outage_is_still_told_and_comes_first():
    cases = {"a": case("FEE", must_pass=True), "b": "EEE"}
    text = said(gated(run_of(cases, retries=Retries(10, 10, {"connection": 10}, True))))

    assert "must_pass:" in text and "retry_budget:" in text and "Next: Fix it." in text
    assert "Retries 10 of a budget of 10 (connection 10)" in text


def typical_runs():
    three = {"a": "PPP", "b": "PPP", "c": "PPP"}
    thin = {name: accepted(1) for name in three}
    red = gated(run_of(three | {"a": "FFF"}), entries=STEADY, then="F")
    under = gated(run_of(three | {"a": "PFF"}, config=MINIMUM))
    return [
        gated(run_of(three)),
        gated(run_of(three), entries=thin),
        gated(run_of(three | {"a": "PFP"})),
        gated(run_of(three | {"a": "PFP", "d": "FFF"}), entries=STEADY),
        gated(run_of(three | {"a": "FFF", "b": "PFP"}), entries=STEADY, then="F"),
        gated(run_of(three | {"a": "FFF"}), [red], STEADY, then="F"),
        gated(run_of(three | {"a": "PPE"}, config=MINIMUM)),
        gated(run_of(three, config=MINIMUM), attempts=[under]),
        red,
        under,
        outage(),
    ]


def test_no_report_uses_our_private_words():
    runs = typical_runs()
    assert {each.verdict for each in runs} == {"pass", "fail", "untrusted"}
    for each in runs:
        view = RunView(each)
        reports = [said(each), said(each, verbose=True), markdown_report(view)]
        reports += [junit_report(view).decode(), *annotations([each])]
        assert not PRIVATE.findall("\n".join(reports))
        assert said(each).count("Next:") == (each.verdict != "pass")


def test_no_help_uses_our_private_words():
    def helps(command):
        context = Context(command)
        yield command.get_help(context)
        for name in getattr(command, "list_commands", lambda context: ())(context):
            yield from helps(command.get_command(context, name))

    texts = list(helps(nofluke))
    assert len(texts) > 15
    assert not set(PRIVATE.findall("\n".join(texts))) - {"ID"}


@pytest.mark.parametrize("verbose", [False, True])
def test_one_case_has_no_interval(verbose):
    assert "Pass rate 100% (3 of 3 trials, 1 case)" in said(
        gated(run_of({"a": "PPP"})), verbose=verbose
    )


def test_a_rate_that_is_not_its_trials_share_says_why():
    text = said(gated(run_of({"a": "PPPP", "b": "F"})))
    assert "50%, the mean of 2 cases (4 of 5 trials)" in text


def test_a_short_green_says_what_it_could_not_have_seen():
    three = dict.fromkeys("abc", "PPP")
    assert "no regression could have been detected" in said(gated(run_of(three)))
    thin = said(gated(run_of(three), entries={name: accepted(1) for name in three}))
    assert "3 cases have too little history to show a regression" in thin


def test_verbose_adds_the_figures_to_every_command_that_prints_a_run(here):
    write_suite(here, [suite_case("a"), suite_case("b")])
    here.nofluke("run", "--shard", "1/1", "--out", "shard")
    here.write("given.csv", "case,trial,passed\na,1,1\na,2,1\nb,1,1\nb,2,1\n")
    copy = ("--repeats", "1", "--report", "r.csv", "--", "cp", "given.csv", "r.csv")

    for name, *rest in (
        ["run"],
        ["gate"],
        ["merge", "shard"],
        ["import", "given.csv"],
        ["exec", *copy],
    ):
        assert "Quarantine none" in here.nofluke(name, "--verbose", *rest).text, name
    assert "Quarantine" not in here.nofluke("gate").text
