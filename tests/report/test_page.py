"""What the HTML report holds, where no browser is needed to see it."""

import dataclasses
import json
import random
import re
from datetime import date
from itertools import product

from msgspec.structs import replace
from support.case_runs import ASKED, refund_trial
from support.stored_runs import start, store

from nofluke.commands.history import read_history
from nofluke.commands.report import open_report, render
from nofluke.model.case import Quarantine
from nofluke.model.trial import CaseEvidence, Trial
from nofluke.report.history import change_text


def page_text(view=None):
    return render(view or open_report(None, None), "html").decode()


def listing(page):
    return json.loads(re.search(r'id="case-data"[^>]*>(.*?)</script>', page)[1])


def test_the_page_of_a_killed_run_says_how_to_resume_and_gives_no_rate(here):
    owner = start(1, {"refund": "PPP"})
    owner.keep_evidence([CaseEvidence("refund", ASKED)])
    owner.add(refund_trial(1, "fail"))
    page = (
        render(open_report(None, None), "html")
        .decode()
        .partition("<main>")[2]
        .partition('<section class="card" id="cases')[0]
    )
    assert "It has 1 of 3 planned trials." in page
    assert "<code>nofluke run --resume .nofluke/runs/run-1</code>" in page
    assert "0%" not in page


def test_the_page_of_a_killed_run_lists_its_quarantined_case(here):
    entry = Quarantine("billing-team", "wrong_label", "old", date(2025, 12, 22), date(2026, 1, 9))
    definitions = {"fees": {"quarantine": entry, "quarantined": True}}
    start(1, {"refund": "PPP", "fees": "FFF"}, definitions=definitions).add(refund_trial(1, "fail"))

    done = here.nofluke("report", "--html", "-")

    assert done.code == 0
    assert "<h2>Quarantine: 1 case (50%)" in done.out
    assert "<td>billing-team</td>" in done.out


def test_the_page_has_each_cases_history_as_history_gives_it(here):
    for number in range(8):
        outcomes = {
            "fell": "PPPPPP" if number < 7 else "FFFFFF",
            "shaky": "PP" if number == 7 else "PF",
        }
        store(number, outcomes, label="nightly", dirty=number == 2)
    data = listing(page_text())
    histories = {found.case: found for found in read_history(cases=True).cases}
    assert {row["id"]: row["history"] for row in data["cases"]} == {
        "fell": "changed",
        "shaky": "borderline",
    }
    assert change_text(histories["fell"].change) in data["cases"][0]["remarks"][-1]
    assert (data["cases"][1]["status"], histories["shaky"].passes) == ("passed", 8)
    assert "8 of 14 passed" in data["cases"][1]["remarks"][-1]
    assert data["runs"][2] == "nightly, 0000002 dirty, 2026-01-01 02:00 UTC"


def test_a_fall_outside_the_change_and_a_recovery_are_statuses(here):
    store(1, {"drifted": "FF", "mended": "PP", "fine": "PP"})
    view = open_report(None, None)
    judged = replace(view.run, outside_changes=("drifted",), recovered=("mended",))
    rows = listing(page_text(dataclasses.replace(view, run=judged)))["cases"]
    assert [row["status"] for row in rows] == ["fell on the base too", "recovered", "passed"]


def test_a_metric_is_charted_over_commits_and_marked_where_it_changed(here):
    draw, outcomes = random.Random(0), dict.fromkeys("abcdef", "PPPP")
    for number, cost in enumerate((1, 1, 1, 2, 2, 2, 6)):
        owner = start(number, outcomes, branch="change" if cost == 6 else "main")
        for name, repeat in product(outcomes, range(1, 5)):
            owner.add(Trial(name, repeat, "pass", cost_usd=cost * draw.uniform(0.95, 1.05)))
        owner.finish()
    part = page_text().partition('id="metrics"')[2].partition("</section>")[0]
    assert re.findall(r"At (\w+) .*?, cost_usd (\w+)", part) == [("0000003", "rose")]
    assert (part.count("<title>"), part.count('<line class="rule"')) == (7, 2)
    assert '<th scope="row">cost_usd</th>' in part
