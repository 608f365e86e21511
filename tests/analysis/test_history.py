import random

import click
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from support.made_runs import case, gated, run_of, store

from benchmarks.simulation import REFERENCE, Project
from nofluke.analysis.advice import advise
from nofluke.analysis.history import (
    case_histories,
    classify,
    commit_rows,
    every_series,
    retry_warnings,
)
from nofluke.cli import nofluke
from nofluke.cli.commands.stored_runs import history_group
from nofluke.commands.advise import advise_on
from nofluke.commands.history import read_history
from nofluke.gate.measure import measure
from nofluke.model.errors import UsageError
from nofluke.model.summary import NO_TRIALS, Counts, Fingerprint, Retries, Score
from nofluke.report.history import history_lines

SEVENTY = "PPFPPFPPFP"


def test_a_case_that_fell_stands_out_from_one_that_always_sat_there():
    runs = [
        run_of(
            {
                "steady": "P" * 10,
                "sat": SEVENTY,
                "dead": "F" * 10,
                "fell": SEVENTY if day >= 27 else "P" * 10,
            }
        )
        for day in range(30)
    ]
    found = case_histories(runs[::-1])
    assert [(h.case, h.status) for h in found] == [
        ("fell", "changed"),
        ("dead", "broken"),
        ("sat", "borderline"),
        ("steady", "stable"),
    ]
    change = found[0].change
    assert (change.rate_before, change.rate_after) == pytest.approx((1, 0.7))
    assert (
        change.last_before.commit <= runs[26].commit < runs[27].commit <= change.first_after.commit
    )
    assert found[2].low < 0.7 < found[2].high


def test_a_drop_that_the_gate_confirmed_shows_at_once():
    runs = [run_of({"a": "PPP"}) for _ in range(20)]
    runs.append(gated(run_of({"a": "PFP"}), runs, then="FP"))
    assert classify("a", runs[::-1]).change.first_after.commit == runs[-1].commit


def test_other_settings_and_definitions_are_never_pooled():
    runs = [
        run_of({"a": "PP"}),
        run_of({"a": "FFF"}, fingerprint=Fingerprint(settings="other")),
        run_of({"a": case("FFFF", hash="older")}),
    ]
    assert [(h.passes, h.failures) for h in every_series("a", runs)] == [(2, 0), (0, 3), (0, 4)]
    assert [h.rate for h in case_histories(runs)] == [1]


def test_a_commit_pools_only_its_clean_runs_with_one_fingerprint():
    def run(outcomes, settings="usual", **fields):
        return run_of({"a": outcomes}, commit="c", fingerprint=Fingerprint("x", settings), **fields)

    rows = commit_rows([run("PP"), run("PF"), run("FF", "other"), run("FF", dirty=True)])
    assert [(len(row.runs), row.pass_rate) for row in rows] == [(2, 0.75), (1, 0), (1, 0)]


@pytest.mark.parametrize(
    ("retries", "warns"),
    [([1, 2, 1, 2, 6, 8, 9, 12], True), ([2, 3, 2, 3, 2, 90, 3, 2], False), ([0, 0, 1, 1], False)],
)
def test_creeping_retries_are_told_from_one_outage(retries, warns):
    runs = [run_of({"a": "P" * 100}, retries=Retries(n, 10, {"rate_limit": n})) for n in retries]
    assert any("mostly rate_limit" in text for text in retry_warnings(runs[::-1])) == warns


def test_rates_come_from_the_default_branch_unless_another_is_asked_for(here):
    store(run_of({"a": "PP"}), run_of({"a": "FF"}, branch="change"))
    assert len(read_history().commits) == 2
    assert read_history(cases=True).cases[0].rate == 1
    assert read_history(case="a", branch="change").cases[0].rate == 0
    for options in ({"suite": "dmeo"}, {"branch": "mian"}, {"case": "aa"}):
        with pytest.raises(UsageError, match="Did you mean"):
            read_history(**options)


def test_without_git_every_run_is_shown_with_its_score_and_names_are_text(here):
    scored = {"\x1b[31m": case("PF", score=Score(0.42, 2, 2))}
    store(*(run_of(scored, commit=None, branch=None, dirty=None) for _ in range(2)))
    runs, cases = ("\n".join(history_lines(read_history(cases=c))) for c in (False, True))
    assert runs.count("0.42") == 2
    assert "2/4" in cases
    assert "0.42" in cases
    assert "\x1b" not in cases


def test_advice_on_the_worked_example():
    run = run_of({f"c{n}": "F" * 7 + "P" * 93 for n in range(200)}, cost_usd=200.0)
    advice = advise([run], bar=0.92, repeats=1)
    assert advice.red_by_chance == pytest.approx(0.238, abs=5e-4)
    assert advise([run], bar=advice.suggested_min_pass_rate, repeats=1).red_by_chance <= 0.05
    assert advice.to_see_drop.cost_usd == pytest.approx(advice.to_see_drop.trials * 0.01)


def test_advice_holds_when_it_is_followed():
    project = Project("advice")
    project.remember(REFERENCE, 10, runs=30)
    advice = advise([measure(run) for run in project.runs], drop=0.03)
    plan, draw = advice.to_see_drop, random.Random(1)

    def red_share(kept):
        rates = [truth.rate * kept for truth in REFERENCE.values()] * plan.repeats
        passes = (sum(draw.random() < rate for rate in rates) for _ in range(1000))
        return sum(count / plan.trials < plan.min_pass_rate for count in passes) / 1000

    assert red_share(1) <= 0.07
    assert red_share(1 - 0.03 / advice.pass_rate) >= 0.76
    assert all(REFERENCE[noisy.case].rate in (0.65, 0.3) for noisy in advice.noisiest)


def test_drift_lowers_the_advised_bar():
    project = Project("drift")
    project.remember(REFERENCE, 3, runs=30, drift=0.4)
    runs = [measure(run) for run in project.runs]
    drifting = advise(runs)
    steady = advise([replace(run, pass_rate=runs[0].pass_rate) for run in runs])
    assert drifting.drift_sd > steady.drift_sd == 0
    assert drifting.suggested_min_pass_rate < steady.suggested_min_pass_rate


def test_advice_needs_a_finished_run(here):
    store(run_of({"a": "P--"}))
    with pytest.raises(UsageError, match="no finished run"):
        advise_on(None)


def test_history_takes_subcommands_and_still_takes_a_case(here, monkeypatch):
    store(run_of({"probe": "PF"}))
    probe = click.Command("probe", callback=lambda: click.echo("the subcommand"))
    monkeypatch.setitem(history_group.commands, "probe", probe)
    assert CliRunner().invoke(nofluke, ["history", "probe"]).output == "the subcommand\n"
    assert "1 of 2 passed" in CliRunner().invoke(nofluke, ["history", "--", "probe"]).output


def test_confirmation_trials_place_a_slip():
    def run(planned, confirmation=NO_TRIALS):
        return run_of({"a": case(planned, confirmation=confirmation)})

    before = [run("PPP") for _ in range(12)]
    # Its one planned failure could be a fluke of either side.
    first_bad = run("PPF", Counts(14, 12))
    later = [run(planned) for planned in ["PPP", "PPP", "FFP", "FPF", "FFP", "PFF", "FFF"]]
    again = replace(run("PPP"), commit=before[3].commit)

    change = classify("a", [*before, first_bad, *later, again][::-1]).change

    assert change.first_after.commit == first_bad.commit
    assert change.last_before.commit in [run.commit for run in before[-3:]]
