"""`nofluke sweep`, on agents whose every answer is seeded by its case, round and model."""

from contextlib import nullcontext
from pathlib import Path

import pytest
from support.chat_server import ChatServer, Status
from support.suites import case, chat, trials_in, write_suite

from benchmarks.sweep import SIX, Scenario, simulate
from nofluke.commands.compare import compare_runs
from nofluke.commands.history import read_history
from nofluke.commands.sweep import resume_sweep, start_sweep
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.report.sweep import remarks
from nofluke.stats.race import Race
from nofluke.store.index import all_entries, find_run

AGENT = """
import os, random, nofluke
RATES = {"good": 0.9, "fair": 0.55, "poor": 0.1, "twin": 0.9, "perfect": 1, "down": 0.9}

def answer(text, context):
    model = context.settings["model"]
    if model == "down" and not os.path.exists("back"):
        raise nofluke.TransportError("503")
    draw = random.Random(f"{context.case_id} {context.repeat} {model}").random()
    passed = model not in text if text.startswith("not ") else draw < RATES[model]
    passed = context.repeat < 3 or model != "perfect" if text == "late" else passed
    return nofluke.Reply("ok" if passed else "no", cost_usd=0.006 if model == "twin" else 0.01)
"""
CASES = [case(f"c{number}") for number in range(20)]


def suite(project, cases=CASES, repeats=6):
    tables = '[settings]\nmodel = "good"'
    write_suite(project, cases, AGENT, top=f"repeats = {repeats}", tables=tables)


def quietly(forecast):
    return nullcontext(lambda standings: None)


def sweep(*tries, **options):
    return start_sweep(Path(), tries, RunOptions(**options), quietly, None).sweep


def resume(**options):
    return resume_sweep("latest", RunOptions(**options), quietly, None).sweep


def standings(found):
    return [variant.standing for variant in found.variants]


def said(found):
    return " ".join([found.message, *(text for _, text in remarks(found))])


def test_the_best_wins_on_part_of_the_grid_and_its_runs_open(here):
    suite(here)
    here.commit()
    done = here.nofluke("sweep", "--try", "model=poor,good,fair", "--json")
    found = done.json
    assert (done.code, found["winner"]) == (0, {"model": "good"})
    assert done.err.startswith("The whole grid is 360 trials")
    poor, good, fair = found["variants"]
    assert [v["dropped"] for v in (poor, good, fair)] == [True, False, True]
    assert poor["trials"] == 20 and found["trials"] < 180
    comparison = compare_runs(poor["run_id"], good["run_id"])
    assert (comparison.conclusion, comparison.notes) == ("better", ())
    assert not any(entry.deepens_baseline for entry in all_entries())
    assert (here.path / found["page"]).is_file()


def test_equals_are_not_told_apart_and_more_rounds_can_be_added(here):
    suite(here, repeats=2)
    found = sweep("model=good,twin")
    assert (found.winner, standings(found)) == (None, ["level", "level"])
    assert "cannot be told apart. model=twin is 40% cheaper" in found.message
    assert [variant.trials for variant in resume(repeats=3).variants] == [60, 60]


def test_the_caps_hold_for_all_variants_and_a_resume_takes_no_trial_twice(here):
    suite(here)
    whole = sweep("model=poor,good,fair")
    capped = sweep("model=poor,good,fair", max_trials=30)
    assert (capped.winner, capped.has_answer) == (None, False)
    assert [variant.trials for variant in capped.variants] == [10, 10, 10]
    assert 0.39 <= resume(max_cost=0.4).cost_usd < 0.5
    ended = resume()
    assert (ended.winner, ended.trials) == (whole.winner, whole.trials)
    assert sum(len(trials_in(find_run(v.run_id).folder)) for v in ended.variants) == whole.trials


def test_an_outage_or_a_crash_is_no_loss_and_ends_no_other_variant(here):
    suite(here)
    found = sweep("model=down,typo,fair,poor")
    assert standings(found) == ["not_measured", "not_measured", "winner", "behind"]
    assert [(v.dropped, v.pass_rate) for v in found.variants[:2]] == [(False, None)] * 2
    assert "among those that were measured" in found.message and "KeyError" in said(found)
    here.write("back", "")
    assert standings(resume()) == ["winner", "not_measured", "behind", "behind"]
    alone = sweep("model=typo,good", repeats=2)
    assert (alone.winner, alone.has_answer, alone.variants[1].trials) == (None, False, 40)


@pytest.mark.parametrize("failure", ["not perfect", "late"])
def test_a_failed_must_pass_rules_out_even_the_best(here, failure):
    suite(here, [*CASES, case("safety", failure, must_pass=True)])
    found = sweep("model=perfect,fair,poor")
    assert standings(found) == ["ruled_out", "winner", "behind"]
    assert "model=perfect failed safety, which must pass" in said(found)


def test_where_the_winner_is_worse_is_named(here):
    weak = [case(f"w{number}", "not perfect", group="legal") for number in range(6)]
    suite(here, [*CASES, *weak])
    found = sweep("model=perfect,poor")
    assert found.winner == {"model": "perfect"}
    assert "clearly worse on the group legal" in said(found) and "w0" in said(found)
    assert "flattered" in said(found)


def test_cases_with_side_effects_must_opt_in(here):
    writes = [case("refund", side_effects=True), case("note", side_effects=True, confirm=True)]
    suite(here, writes, repeats=1)
    found = sweep("model=good,twin")
    assert list(find_run(found.variants[0].run_id).summary.cases) == ["note"]
    assert "refund" in found.notes[0]
    with pytest.raises(UsageError, match="side effects"):
        sweep("model=good,twin", cases=("refund",))


@pytest.mark.parametrize(
    ("tries", "cause"),
    [
        (["modle=a,b"], 'Did you mean "model"'),
        (["target.modle=a,b"], "modle"),
        (["model"], "not KEY=A,B"),
        (["model=a"], "nothing to choose"),
        (["model=a,,b"], "empty value"),
        (["model=a,a"], "twice"),
        (["model=a,b", "settings.model=c"], "twice"),
        (["model=" + ",".join(map(str, range(33)))], "the limit is 32"),
        (["model=prompts/*.md"], "no file matches"),
        (["model=a.md,b.md"], 'no file "a.md"'),
    ],
)
def test_a_bad_grid_is_refused_before_any_call(here, tries, cause):
    suite(here)
    with pytest.raises(UsageError, match=cause):
        sweep(*tries)
    assert not all_entries()


def test_prompt_files_and_models_of_a_chat_target(here):
    def script(request):
        if request.body["model"] == "gone":
            return Status(404, {"error": {"code": "model_not_found", "message": "No such model"}})
        return "ok" if "careful" in request.body["messages"][0]["content"] else "no"

    here.write("prompts/a.md", "Be quick.")
    here.write("prompts/b.md", "Be careful.")
    with ChatServer(script) as server:
        write_suite(here, CASES, target=chat(server, more="prices = { input = 1, output = 2 }"))
        found = sweep("system=prompts/*.md", "model=m,gone", max_cost=5)
    assert found.winner == {"system": "prompts/b.md", "model": "m"}
    assert standings(found) == ["behind", "not_measured", "winner", "not_measured"]
    loser, _, winner, _ = (variant.run_id for variant in found.variants)
    assert compare_runs(loser, winner).prompts == ("prompts/a.md", "prompts/b.md")
    here.write("prompts/a.md", "Be quicker.")
    with pytest.raises(UsageError, match="changed since"):
        resume()


def test_the_seeded_race_keeps_the_best_and_seldom_parts_equals():
    six, equal = simulate(Scenario(SIX), 40), simulate(Scenario((0.6,) * 6), 20)
    assert six.best_dropped == 0 and six.best_won >= 0.7 and six.calls <= 0.4
    assert equal.any_won <= 0.05


def test_errors_neither_lose_nor_win_a_race():
    def ranked(first, second):
        race = Race([0, 1], 40, 1)
        race.add_round({0: first, 1: second})
        return race.running

    assert len(ranked([True] * 40, [True, None] * 20)) == 2
    assert len(ranked([True] * 20 + [None] * 20, [False] * 20 + [True] * 20)) == 2
    assert ranked([True] * 38 + [None] * 2, [False] * 20 + [True] * 20) == [0]


def test_variants_make_no_step_in_the_charts_of_history(here):
    suite(here, repeats=2)
    sweep("model=good,twin")

    assert read_history().metrics == {}
