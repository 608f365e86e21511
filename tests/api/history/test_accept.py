import json

import pytest
from support.made_runs import case, gated, run_of, store

from nofluke.api.history.accept import accept_run
from nofluke.api.lifecycle.criteria import criteria_for
from nofluke.model.errors import UsageError
from nofluke.model.summary import Counts

pytestmark = pytest.mark.usefixtures("here")
FILE = "nofluke.baseline.json"


def accept(cases, *, only=(), reason=None, **fields):
    store(run_of(cases, branch=None, **fields))
    return accept_run(None, cases=only, reason=reason).changes


def suites(here):
    return json.loads((here.path / FILE).read_text())["suites"]


def test_the_file_has_one_case_a_line_and_one_block_a_suite(here):
    accept({"b": "PPF", 'a "é"\n': case("PPP", tags=("policy",), quarantined=True)})
    accept({"b": "FFF"}, suite="imported")
    lines = (here.path / FILE).read_text().splitlines()
    assert sum('"passes"' in line for line in lines) == 3
    assert (
        suites(here)["demo"]['a "é"\n'].items() >= {"tags": ["policy"], "quarantined": True}.items()
    )
    assert criteria_for(run_of({"b": "---"})).expected == {"b": Counts(2, 1)}


def test_lowering_needs_a_reason_and_a_refusal_changes_nothing(here):
    accept({"a": "PPP", "b": "PPF"})
    before = suites(here)
    with pytest.raises(UsageError, match="lower what is expected of 1 case: a"):
        accept({"a": "PFF", "b": "PPP"})
    assert suites(here) == before
    assert accept({"a": "PFF", "b": "PPP"}, only=["b"]).updated == ("b",)
    assert accept({"a": "PFF", "b": "PPP"}, only=["a"], reason="new policy").lowered == ("a",)
    assert suites(here)["demo"]["a"]["reason"] == "new policy"


def test_a_drop_from_history_needs_a_reason_and_keeps_its_confirmation(here):
    past = [run_of({"a": "PPP"}) for _ in range(20)]
    run = store(gated(run_of({"a": "PFP"}), past, then="FP"))
    with pytest.raises(UsageError, match="lower"):
        accept_run(None)
    accept_run(None, reason="intended")
    assert suites(here)["demo"]["a"]["failures"] == 1 + run.cases["a"].confirmation.failures > 5


def test_quarantine_is_no_way_round_the_reason():
    accept({"a": "PPP", "b": "P"})
    accept({"a": case("FFF", quarantined=True), "b": "P"})
    with pytest.raises(UsageError, match="lower"):
        accept({"a": "FFF", "b": "P"})


def test_only_a_whole_run_removes_cases_and_unchanged_lines_stay(here):
    accept({"a": "PPP", "b": "PPP"})
    line = suites(here)["demo"]["a"]
    assert accept({"a": "PPP"}, partial=True).removed == ()
    assert accept({"a": "PPP"}).removed == ("b",)
    assert suites(here)["demo"] == {"a": line}


def test_the_latest_run_is_never_an_oracle_run(here):
    store(run_of({"a": "PFF"}), run_of({"a": "P"}, origin="oracle"))
    accept_run(None)
    assert suites(here)["demo"]["a"]["failures"] == 2


@pytest.mark.parametrize(
    ("cases", "options", "cause"),
    [
        ({"a": "PP-"}, {}, "did not finish"),
        ({"a": "EEE"}, {}, "outage"),
        ({"a": "P"}, {"origin": "oracle"}, "reference solutions"),
        ({}, {}, "no graded trial"),
        ({"alpha": "P"}, {"only": ["alpah"]}, 'Did you mean "alpha"'),
        ({"a": "P"}, {"reason": " "}, "--reason: is empty"),
    ],
)
def test_refused(here, cases, options, cause):
    with pytest.raises(UsageError, match=cause):
        accept(cases, **options)
    assert not (here.path / FILE).exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('      "a"', '<<<<<<< HEAD\n      "a"', ":5: not valid JSON"),
        ('"passes": 3', '"passes": -3', ":5: the accepted counts"),
        ('"passes": 3', '"passes": "3"', ":5: the accepted counts"),
        ('"hash"', '"hsah"', ":5: .*unknown field"),
        ('"format": 1', '"format": 2', "Upgrade nofluke"),
        ('"suites"', '"cases"', "is not a baseline file"),
    ],
)
def test_a_damaged_file_stops_the_run_and_names_the_line(here, old, new, cause):
    accept({"a": "PPP"})
    here.write(FILE, (here.path / FILE).read_text().replace(old, new))
    with pytest.raises(UsageError, match=cause):
        criteria_for(run_of({"a": "---"}))
