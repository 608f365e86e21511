import csv
import random
from collections import defaultdict

import pytest
import scipy
from support import suites
from support.made_runs import case, gated, run_of, store
from support.suites import write_suite

from nofluke.analysis.compare import compare
from nofluke.commands.compare import compare_runs
from nofluke.model.errors import UsageError
from nofluke.model.summary import Fingerprint, Score
from nofluke.report.compare import comparison_lines


def test_unpaired_cases_are_listed_and_left_out():
    a = run_of({"same": "PF", "gone": "PP", "edited": "PP", "parked": "PP", "errored": "EE"})
    b = run_of(
        {
            "same": "PP",
            "new": "FF",
            "edited": case("FF", hash="other"),
            "parked": case("FF", quarantined=True),
            "errored": "FF",
        }
    )
    found = compare(a, b)
    assert (found.added, found.removed, found.redefined) == (("new",), ("gone",), ("edited",))
    assert found.left_out == ("parked", "errored")
    assert (found.delta, found.paired_se, found.conclusion) == (0.5, None, "within_noise")


def test_groups_scores_cost_and_settings_are_shown():
    def side(outcomes, score, model, cost):
        cases = {"x": case(outcomes, group="billing", score=Score(score, 20, 20)), "y": "P" * 20}
        return run_of(cases, config={"settings": {"model": model}}, cost_usd=cost)

    found = compare(side("P" * 20, 0.9, "big", 2.0), side("PF" * 10, 0.6, "small", 0.5))
    assert (found.conclusion, found.conclusion_for_similar_cases) == ("worse", "within_noise")
    assert [each.case for each in found.regressions] == ["x"]
    assert found.groups["billing"].delta == -0.5
    assert found.paired_se == pytest.approx(scipy.stats.sem([-0.5, 0]))
    text = "\n".join(comparison_lines(found))
    for part in ("$2.00", "$0.5", "-0.30", 'settings.model: "big" -> "small"', "billing"):
        assert part in text
    assert text.endswith(found.message)


def test_the_repeats_that_are_advised_do_settle_it():
    def runs(times):
        return (run_of(dict.fromkeys("abcde", o * times)) for o in ("PPPPF", "PPPFF"))

    found = compare(*runs(1))
    assert found.conclusion == "within_noise"
    assert f"about {found.repeats_to_settle} repeats" in found.message
    assert compare(*runs(found.repeats_to_settle // 5 + 1)).conclusion == "worse"


def test_different_code_is_refused_unless_it_is_under_test(here):
    a, b = (store(run_of({"a": "P"}, fingerprint=Fingerprint(code=code))) for code in "ab")
    with pytest.raises(UsageError, match="--vary code"):
        compare_runs(a.run_id, b.run_id)
    assert compare_runs(a.run_id, b.run_id, vary_code=True).delta == 0
    imported = store(run_of({"a": "P"}))
    assert "no code fingerprint" in compare_runs(a.run_id, imported.run_id).notes[0]
    with pytest.raises(UsageError, match="share no"):
        compare_runs(a.run_id, store(run_of({"b": "P"})).run_id)


def cruxeval(shared_data, name):
    outcomes = defaultdict(str)
    with (shared_data / "trials" / f"cruxeval-o-gpt-4-0613-{name}.csv").open() as file:
        for row in csv.DictReader(file):
            outcomes[row["case"]] += "FP"[int(row["passed"])]
    return outcomes


def test_real_comparisons_answer_both_questions(shared_data):
    base, hot, thinking = (run_of(cruxeval(shared_data, n)) for n in ("t0.2", "t0.8", "cot-t0.2"))
    better, worse = compare(base, thinking), compare(base, hot)
    assert (better.delta, better.paired_se) == pytest.approx((0.0841, 0.0124), abs=5e-5)
    assert (better.conclusion, better.conclusion_for_similar_cases) == ("better", "better")
    assert (worse.delta, worse.paired_se) == pytest.approx((-0.0070, 0.0049), abs=5e-5)
    assert (worse.conclusion, round(worse.z, 1)) == ("worse", -3.1)
    assert worse.message.endswith("for other cases like them that is within noise.")


def test_halves_of_one_real_run_are_within_noise(shared_data):
    # A case that always gave one result is the same in both halves, and only slows this down.
    varying = {n: o for n, o in cruxeval(shared_data, "t0.8").items() if len(set(o)) > 1}
    draw, alarms = random.Random(0), 0
    for _ in range(1000):
        shuffled = {name: "".join(draw.sample(o, 10)) for name, o in varying.items()}
        a, b = (run_of({n: o[at : at + 5] for n, o in shuffled.items()}) for at in (0, 5))
        alarms += compare(a, b).conclusion != "within_noise"
    assert alarms <= 70


def test_a_changed_prompt_is_the_difference_and_changed_code_is_listed(here):
    files = {"prompts/a.md": "Be brief.", "helper.py": "A = 1", "requirements.txt": "x==1"}
    write_suite(here, [suites.case("a")], top=f"code = {['agent.py', *files]}")
    for name, text in files.items():
        here.write(name, text)
    suites.run(here, repeats=1, label="first")
    here.write("prompts/a.md", "Be thorough.")
    suites.run(here, repeats=1, label="reworded")
    found = compare_runs("first", "reworded")
    assert (found.prompts, found.code, found.notes) == (("prompts/a.md",), (), ())
    assert "Prompts that differ: prompts/a.md" in comparison_lines(found)
    here.write("helper.py", "A = 2")
    here.write("requirements.txt", "x==2")
    suites.run(here, repeats=1, label="recoded")
    with pytest.raises(UsageError, match=r"the code differs \(helper.py, requirements.txt\)"):
        compare_runs("first", "recoded")


def test_runs_that_list_no_files_are_told_apart_by_their_target_or_by_git(here):
    def stored(code, **fields):
        return store(run_of({"a": "P"}, fingerprint=Fingerprint(code=code), **fields)).run_id

    chat = {"target": {"openai": {"model": "m", "system": "system.md"}}}
    assert compare_runs(stored("a", config=chat), stored("b", config=chat)).prompts == (
        "system.md",
    )
    runs = []
    here.write(".gitignore", ".nofluke")
    for name in ("first.py", "system.md", "agent.py"):
        here.write(name, "text")
        runs.append(stored(name, commit=here.commit()))
    assert compare_runs(runs[0], runs[1]).prompts == ("system.md",)
    with pytest.raises(UsageError, match=r"the code differs \(agent.py\)"):
        compare_runs(runs[0], runs[2])


def test_cases_that_cancel_out_moved_both_ways_and_a_plain_gain_did_not():
    steady = {f"steady-{number}": "PPFP" for number in range(20)}
    a = run_of(steady | dict.fromkeys("abcd", "PPPP") | dict.fromkeys("wxyz", "FFFF"))
    b = run_of(steady | dict.fromkeys("abcd", "FFFF") | dict.fromkeys("wxyz", "PPPP"))
    found = compare(a, b)
    assert (found.conclusion, found.moved_both_ways) == ("within_noise", True)
    assert "4 fell and 4 rose" in found.message and "within noise" not in found.message
    assert not compare(a, run_of(steady | dict.fromkeys("abcdwxyz", "PPPP"))).moved_both_ways


def real_trials(file):
    outcomes = defaultdict(str)
    with file.open() as rows:
        for row in sorted(csv.DictReader(rows), key=lambda row: int(row["trial"])):
            passed = row["passed"] in ("1", "true")
            outcomes[row["case"]] += "E" if row.get("error") else "FP"[passed]
    return outcomes


def test_two_real_models_moved_both_ways_and_halves_of_one_do_not(shared_data):
    files = {file.stem: real_trials(file) for file in (shared_data / "trials").glob("*.csv")}
    models = (run_of(files[f"mcpmark-{name}-high"]) for name in ("gpt-5-mini", "claude-sonnet-4"))
    found = compare(*models)
    assert found.moved_both_ways and "13 fell and 8 rose" in found.message
    draw, alarms = random.Random(0), []
    for _, outcomes in sorted(files.items()):
        varying = {name: o for name, o in outcomes.items() if len(set(o)) > 1}
        for _ in range(10):
            order = draw.sample(range(10), 10)
            mixed = {n: "".join(o[i] for i in order if i < len(o)) for n, o in varying.items()}
            a, b = (run_of({n: o[half::2] for n, o in mixed.items()}) for half in (0, 1))
            alarms.append(compare(a, b).moved_both_ways)
    assert sum(alarms) <= 0.07 * len(alarms)


def test_a_fail_whose_suite_gained_overall_says_so():
    before = run_of({"lost": "P" * 40} | dict.fromkeys("abcde", "PF" * 20))
    red = gated(run_of({"lost": "F" * 10} | dict.fromkeys("abcde", "P" * 10)), [before], then="F")
    assert red.verdict == "fail"
    assert any("gained overall: from 58.3% to 83.3%" in warning for warning in red.warnings)
