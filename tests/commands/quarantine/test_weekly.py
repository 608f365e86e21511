import json
from pathlib import Path

import msgspec
from markdown_it import MarkdownIt
from support.quarantining import day, held, refusal, result, store

from nofluke.commands.report import weekly_report
from nofluke.model.summary import Ci, Retries, Score
from nofluke.report.weekly import weekly_markdown


def a_month():
    for days_ago, retries, score in (
        (22, 0, 0.9),
        (15, 0, 0.9),
        (8, 3, 0.8),
        (3, 9, 0.6),
        (1, 9, 0.4),
    ):
        cases = {
            "steady": result("PPP", score=Score(score, 3, 3)),
            "coin": result("PFP", group="search"),
            "lapsed": result("FFF", held(-30, -2), quarantined=days_ago > 1),
            "soon": result("FFF", held(-30, 3)),
            "mended": result("PPP", held(-30, 12, owner="search-team")),
        }
        cases |= {"removed": result("FFF")} if days_ago > 3 else {}
        store(cases, days_ago, retries=Retries(retries))
    store({"steady": "FFF"}, branch="work", ci=Ci(pull_request=7))
    store({"steady": "FFF"}, dirty=True)


def test_the_digest_groups_the_default_branchs_week_by_owner():
    a_month()
    (suite,) = json.loads(msgspec.json.encode(weekly_report()))["suites"]

    def ids(rows):
        return [row["case"] for row in rows]

    assert [(o["owner"], ids(o["failed"]), ids(o["quarantined"])) for o in suite["owners"]] == [
        ("billing-team", ["lapsed"], ["soon"]),
        ("search-team", [], ["mended"]),
        (None, ["coin"], []),
    ]
    assert (ids(suite["expiring"]), ids(suite["ended"])) == (["soon"], ["lapsed"])
    assert suite["borderline"] == [{"case": "coin", "passes": 10, "failures": 5}]
    assert (suite["caps"]["count"], suite["caps"]["share"]) == (2, 0.4)
    assert [week["score"] for week in suite["weeks"]] == [0.9, 0.9, 0.8, 0.5]
    assert [round(week["retries_per_100_trials"]) for week in suite["weeks"]] == [0, 0, 17, 60]
    assert "Deleted while failing or in quarantine: removed." in suite["warnings"]
    assert any("Retries are creeping up" in warning for warning in suite["warnings"])


def test_the_markdown_shows_failed_and_quarantined_side_by_side():
    a_month()
    text = weekly_markdown(weekly_report())
    assert "| billing-team | lapsed (0/3) | soon (30 days old) |" in text
    assert "| search-team |  | mended (30 days old, ready for release) |" in text
    assert "| no owner, group search | coin (4/6) |  |" in text
    assert f"| lapsed | billing-team | {day(-2)} (ended) |" in text
    assert "2 of 5 cases (40%); the caps are 20 cases and 20%" in text


def test_every_suite_is_there_even_one_that_stopped_running(project):
    store({"a": "P"}, 60, suite="old", suite_dir="evals/old")
    store({"a": "P"}, suite="new", suite_dir="evals/new", branch=None)
    new, old = weekly_report().suites
    assert "runs of any branch" in new.warnings[0]
    assert "no whole run this week" in old.warnings[0]
    assert [suite.suite for suite in weekly_report(Path("evals/old")).suites] == ["old"]
    assert "no stored run is of a suite there" in refusal(weekly_report, Path("other"))


def test_no_history_is_an_error_and_not_a_quiet_week():
    assert "pull the history first" in refusal(weekly_report)


def test_other_peoples_text_stays_text():
    odd = "<b>x</b> | [y](http://z) \n# h"
    store({odd: result("F", held(0, 1, owner=odd)), f"{odd}2": result("PF", group=odd)}, suite=odd)
    html = MarkdownIt().enable("table").render(weekly_markdown(weekly_report()))
    assert "<b>" not in html and "<a " not in html and html.count("<h1>") == 1
    assert html.count("<td>") == 2 * 3 + 4 + 4 * 5
