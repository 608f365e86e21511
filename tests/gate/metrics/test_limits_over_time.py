"""Limits over a team's commits, pull requests and re-runs, with a simulated target."""

from datetime import date

import pytest
from msgspec.structs import replace

from benchmarks.metrics_gate import Agent, Team
from nofluke.gate.baseline.accept import accept
from nofluke.gate.metrics.rules import LimitCrossed
from nofluke.gate.rejudge import with_stored_findings
from nofluke.gate.verdict import judge
from nofluke.model.criteria import Criteria
from nofluke.model.errors import UsageError

COST = {"cost_usd": "+25%"}


def costing(factor=1.0, **more):
    return Agent(factor, within=0.1, **more)


def team_with_history(limits=COST, runs=2):
    team = Team(0, limits, cases=8)
    for _ in range(runs):
        team.run(costing(), 3)
    return team


def verdicts(team, factors, **fields):
    return [team.run(costing(factor), 3, **fields).verdict for factor in factors]


def accept_latest(team, **options):
    team.accepted, changes = accept(team.runs[-1], team.accepted, today=date(2026, 1, 1), **options)
    return changes


def test_history_never_absorbs_a_crossed_limit_even_when_nothing_was_accepted():
    team = team_with_history()

    assert verdicts(team, [2] * 30 + [1]) == ["fail"] * 30 + ["pass"]


def test_small_rises_add_up_on_the_default_branch():
    team = team_with_history()

    assert verdicts(team, [1.1, 1.1, 1.1, 1.17, 1.17, 1.4]) == ["pass"] * 5 + ["fail"]


def test_a_pull_request_answers_only_for_what_it_adds():
    team = team_with_history()
    verdicts(team, [2])

    innocent = team.run(costing(2), 3, pull_request=1)

    assert innocent.verdict == "pass"
    assert any("on the default branch already" in warning for warning in innocent.excuses)
    assert verdicts(team, [1, 3], pull_request=2) == ["pass", "fail"]


def test_a_lasting_saving_becomes_the_standard_and_a_single_cheap_run_does_not():
    team = team_with_history()

    assert verdicts(team, [0.5, 1]) == ["pass", "pass"]
    assert verdicts(team, [0.5, 0.5, 0.5, 1]) == ["pass"] * 3 + ["fail"]


def test_an_accepted_saving_is_the_standard_at_once():
    team = team_with_history()
    verdicts(team, [0.5])
    accept_latest(team)

    assert verdicts(team, [1]) == ["fail"]


def test_a_lucky_rerun_stays_red():
    team = team_with_history()
    first = team.run(costing(1.6), 3, pull_request=1)

    second = team.run(costing(1), 3, pull_request=1, attempts=[first])

    assert [reason.rule for reason in second.reasons] == ["limit"]
    assert "An earlier attempt" in second.reasons[0].message
    assert second.metrics["cost_usd"].conclusion == "within_noise"


def test_a_crossed_limit_stands_where_its_baseline_is_missing():
    red = team_with_history().run(costing(2), 3)

    again = with_stored_findings(judge(red, Criteria(red.policies)), red, {})

    assert (again.verdict, again.reasons) == ("fail", red.reasons)
    assert again.metrics["cost_usd"] == red.metrics["cost_usd"]


@pytest.mark.parametrize("accepted_repeats", [3, 12])
def test_only_a_reason_accepts_a_rise(accepted_repeats):
    team = team_with_history(runs=0)
    team.run(costing(), accepted_repeats)
    accept_latest(team)
    assert verdicts(team, [2]) == ["fail"]

    with pytest.raises(UsageError, match="past the limit on cost_usd"):
        accept_latest(team)
    accept_latest(team, reason="a larger model")

    assert verdicts(team, [2, 2, 3]) == ["pass", "pass", "fail"]


def test_noise_does_not_rewrite_the_accepted_figures_and_a_clear_move_does():
    team = team_with_history()
    accept_latest(team)
    first = team.accepted
    verdicts(team, [1])
    accept_latest(team)
    assert team.accepted == first

    verdicts(team, [0.5])

    assert list(accept_latest(team).metrics) == ["cost_usd"]


def test_with_no_limit_a_move_is_told_once():
    team = team_with_history({})

    runs = [team.run(costing(10), 3) for _ in range(2)]

    assert [run.verdict for run in runs] == ["pass", "pass"]
    assert [sum("cost_usd rose" in text for text in run.warnings) for run in runs] == [1, 0]


def test_stored_times_only_warn():
    run = team_with_history({"seconds": "+25%"}).run(costing(slowdown=3), 3)

    assert (run.verdict, run.metrics["seconds"].conclusion) == ("pass", "higher")
    assert any('against = "auto"' in warning for warning in run.warnings)


def test_a_redefined_or_quarantined_case_is_not_compared():
    team = team_with_history()
    for change in ({"hash": "other"}, {"quarantined": True}):
        plan = team.plan(3)
        plan.cases["case-0"] = replace(plan.cases["case-0"], **change)
        run = team.sampled(plan, costing(runaway=100)).counted_into(plan)

        judged = judge(run, team.criteria(plan))

        assert (judged.verdict, judged.metrics["cost_usd"].cases) == ("pass", 7)


def test_most_cases_ceasing_to_report_a_limited_metric_is_no_pass():
    team = team_with_history()
    plan = team.plan(3)
    run = team.sampled(plan, costing()).counted_into(plan)
    for number in range(5):
        del run.case_metrics.planned["cost_usd"][f"case-{number}"]

    judged = judge(run, team.criteria(plan))

    assert judged.verdict == "untrusted"
    assert "no longer report cost_usd" in judged.reasons[0].message


@pytest.mark.parametrize("runs", [0, 2])
@pytest.mark.parametrize(
    ("metric", "agent"), [("cost_usd", costing(2)), ("seconds", costing(slowdown=2))]
)
def test_fresh_pairs_confirm_a_rise_with_or_without_history(runs, metric, agent):
    team = team_with_history({metric: "+25%"}, runs)

    [cause], rounds = team.against(agent, costing())

    assert isinstance(cause, LimitCrossed)
    assert (cause.metric, cause.shown_by, rounds) == (metric, "pairs", 1)


def test_a_rise_that_the_base_commit_shares_is_neither_blamed_on_the_change_nor_excused():
    causes, rounds = team_with_history().against(costing(2), costing(2))

    assert ([cause.rule for cause in causes], rounds) == (["no_baseline"], 1)


def test_no_pairs_are_paid_for_where_nothing_shows():
    assert team_with_history().against(costing(), costing()) == ([], 0)


def test_a_few_milliseconds_cross_no_limit():
    team = team_with_history({"seconds": "+25%"}, runs=0)

    causes, _ = team.against(costing(slowdown=0.0003), costing(slowdown=0.0001))

    assert causes == []


def test_a_standard_outlasts_a_quarantine():
    team = team_with_history()
    for factor in (1, 3):
        run = team.run(costing(factor), 3)
        cases = {name: replace(case, quarantined=True) for name, case in run.cases.items()}
        team.runs[-1] = replace(run, cases=cases, verdict="pass", reasons=(), metrics={})

    assert verdicts(team, [3]) == ["fail"]
