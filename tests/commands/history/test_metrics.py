"""Metrics and limits, from a target's reply to the reports."""

import json

import pytest
from support.suites import case, problems, run, write_suite

from nofluke.commands.accept import accept_run
from nofluke.commands.compare import compare_runs
from nofluke.commands.gate import gate_run
from nofluke.commands.history import read_history
from nofluke.commands.import_ import import_results
from nofluke.gate.metrics import tally
from nofluke.gate.metrics.change import change_between
from nofluke.gate.metrics.tally import added_up, moments_of
from nofluke.report.compare import comparison_lines
from nofluke.report.figures import figures
from nofluke.report.history import history_lines
from nofluke.report.markdown import markdown_report
from nofluke.report.view import RunView
from nofluke.store.index import find_run

AGENT = """
    import json, pathlib
    from nofluke import Reply

    def answer(name, context):
        now = json.loads(pathlib.Path("now.json").read_text())
        cost = now.get("cost", 1) * (100 if name == now.get("runaway") else 1)
        own = {"documents": now.get("documents", 4), "time_to_first_token": 1, "unknown": None}
        calls = [{"name": "search"}] * now.get("calls", 0)
        cost *= (10 + context.repeat) / 1200
        return Reply("ok", cost_usd=cost, tool_calls=calls, metrics=own)

    def judge(prompt):
        score = json.loads(pathlib.Path("now.json").read_text()).get("score", 0.9)
        return Reply(str(score), cost_usd=1.0)
"""
JUDGED = {"judge": {"rubric": "polite"}}


def suite(project, limits="", expect=None):
    tables = f'[judge]\npython = "agent:judge"\n[gate.limits]\n{limits}'
    write_suite(project, [case(name, name, expect) for name in "abcdef"], AGENT, tables=tables)
    project.write(".gitignore", "now.json\n__pycache__\n")


def ran(project, label=None, **now):
    project.write("now.json", json.dumps(now))
    return run(project, label=label)


def test_a_limit_is_red_until_its_rise_is_accepted(here):
    suite(here, 'cost_usd = "+25%"\ntime_to_first_token = "+10%"')
    first = ran(here)
    assert (first.code, first.summary["metrics"]["cost_usd"]["baseline"]) == (0, None)
    assert "was not checked" in first.summary["warnings"][0]
    accept_run(None)
    assert ran(here, cost=1.2).code == 0

    red = ran(here, cost=1.5)

    change = red.summary["metrics"]["cost_usd"]
    assert (red.code, red.rules, change["conclusion"]) == (1, ["limit"], "higher")
    assert (change["baseline"], change["now"]) == pytest.approx((0.01, 0.015))
    assert 0 < change["low"] < 0.005 < change["high"]
    gated = here.nofluke("gate")
    assert gated.code == 1
    assert "cost_usd rose from $0.01 to $0.015 a trial (+50%, 95% interval" in gated.text
    step_summary = markdown_report(RunView(find_run(None).summary))
    assert (
        "documents" not in step_summary.partition("Metrics that moved")[2].partition("<details>")[0]
    )
    assert (
        "past its limit"
        in step_summary.partition("Metrics that moved")[2].partition("<details>")[0]
    )
    accept_run(None, reason="a larger model")
    assert (gate_run(None).summary.verdict, ran(here, cost=1.5).code) == ("pass", 0)


def test_with_no_limit_moves_only_warn_and_the_judges_cost_is_apart(here):
    suite(here, expect=JUDGED)
    before = ran(here, "a").summary
    accept_run(None)

    after = ran(here, "b", cost=0.6, score=0.1, calls=2)

    assert (before["cost_usd"], before["judge_cost_usd"]) == pytest.approx((18.18, 18))
    assert before["metrics"]["cost_usd"]["now"] == pytest.approx(0.01)
    assert not before["metrics"].keys() & {"tool_calls", "input_tokens", "unknown"}
    assert after.code == 0
    assert any("score fell from 0.9 to 0.1" in warning for warning in after.summary["warnings"])
    found = compare_runs("a", "b")
    assert (found.metrics["tool_calls"].baseline, found.metrics["tool_calls"].now) == (0, 2)
    assert found.metrics["documents"].conclusion == "within_noise"
    ending = " ".join(" ".join(comparison_lines(found)).split()).partition("In all, ")[2]
    assert ending.startswith("B is as accurate, 40% cheaper")
    assert ending.endswith("0.8 lower in score.")


def test_a_runaway_case_is_named(here):
    suite(here, 'cost_usd = "+25%"')
    ran(here)
    accept_run(None)

    [reason] = ran(here, runaway="c").summary["reasons"]

    assert (reason["rule"], reason["cases"]) == ("limit", ["c"])


@pytest.mark.parametrize(
    ("metric", "hint"),
    [
        ("cost", 'Did you mean "cost_usd"?'),
        ("documnets", 'Did you mean "documents"?'),
        ("score", "Add a `judge` check"),
        ("tool_calls", "report its tool calls"),
    ],
)
def test_a_limit_on_what_no_trial_has_is_never_a_pass(project, metric, hint):
    suite(project, f'{metric} = "+25%"')

    done = ran(project)

    [reason] = done.summary["reasons"]
    assert done.code == 3
    assert hint in f"{reason['message']} {reason['advice']}"


@pytest.mark.parametrize("limit", ['"25%"', "0.5", '"lots"', '"+nan"', "true"])
def test_a_limit_that_cannot_be_read_is_refused(project, limit):
    suite(project, f"cost_usd = {limit}")

    assert "nofluke.toml:" in problems(project)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), "3", True, [1], 10**400])
def test_a_value_that_is_no_finite_number_is_a_named_error(project, value):
    suite(project)

    done = ran(project, documents=value)

    assert (done.code, done.counts("a")) == (3, (0, 0, 3))
    assert 'The metric "documents" must be a finite number' in done.trial("a")["message"]


def test_time_leaves_out_an_attempt_that_was_retried(project):
    agent = """
        import time
        attempts = []

        def answer(text):
            attempts.append(1)
            if len(attempts) == 1:
                time.sleep(1)
                raise ConnectionResetError
            return "ok"
    """
    write_suite(project, [case("a")], agent, top="repeats = 1")

    done = run(project)

    assert done.summary["retries"]["total"] == 1
    assert done.trial("a")["seconds"] <= done.summary["seconds"] - 0.99


def test_history_marks_the_commit_where_a_metric_changed(here):
    suite(here)
    commits = []
    for cost in (1, 1, 3, 3):
        commits.append(here.commit())
        ran(here, cost=cost)

    history = read_history()

    assert [point.commit for point in history.metrics["cost_usd"] if point.change] == [commits[2]]
    assert any("▃▃|██" in line for line in history_lines(history))


def test_a_run_from_before_metrics_says_so(here):
    suite(here, 'cost_usd = "+25%"')
    old = ran(here, "old")
    kept = {key: value for key, value in old.summary.items() if "metrics" not in key}
    (old.folder / "summary.json").write_text(json.dumps(kept))

    new = run(here, label="new", baseline="old")

    assert any("has no metrics" in warning for warning in new.summary["warnings"])
    assert "no metrics" in figures(find_run("old").summary)["Per trial"]
    found = compare_runs("old", "new")
    assert (found.metrics["cost_usd"].conclusion, "no metrics" in found.notes[0]) == (None, True)


def test_a_very_large_run_keeps_a_sample_of_cases_and_all_of_a_limited_metric(here, monkeypatch):
    monkeypatch.setattr(tally, "_MOST_CASES_KEPT_WHOLE", 100)
    monkeypatch.setattr(tally, "_MOST_CASES_IN_A_SAMPLE", 50)
    here.write("nofluke.toml", '[gate.limits]\ncost_usd = "+25%"')
    rows = "".join(f"case-{number},1,2,0.5\n" for number in range(200))

    stored = import_results([here.write("a.csv", f"case,passed,seconds,cost_usd\n{rows}")]).summary

    assert stored.metrics["cost_usd"].cases == 200
    assert 30 < stored.metrics["seconds"].cases < 70
    assert "one case in 4" in figures(stored)["Per trial"]


@pytest.mark.parametrize("damaged", ["[0, 0.01]", "[3, 0.01, -1]", '[3, "cheap"]', "[3]", "0.01"])
def test_accepted_figures_that_cannot_be_used_are_refused(project, damaged):
    suite(project)
    entry = f'{{"passes": 3, "failures": 0, "metrics": {{"cost_usd": {damaged}}}}}'
    project.write(
        "nofluke.baseline.json", f'{{"format": 1, "suites": {{"demo": {{"a": {entry}}}}}}}'
    )

    assert 'nofluke.baseline.json:1: the accepted counts of "a"' in problems(project)


def test_a_cost_cannot_have_fallen_by_more_than_it_was():
    before, after = (
        added_up({"a": moments_of("cost_usd", cost)} for cost in costs)
        for costs in ([1, 1, 1, 1, 60], [1, 2, 1, 2, 1])
    )

    change = change_between(before, after)

    assert change.low == -change.baseline == -12.8
