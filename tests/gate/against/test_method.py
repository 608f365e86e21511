"""The method with a base commit, on scripted and simulated trials."""

import math
import operator
import random
from itertools import cycle

import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.made_runs import case, criteria_of, named, rules, run_of

from benchmarks.base_gate import ROWS, history
from benchmarks.simulation import START, Project, Truth, judged, suite_of
from nofluke.analysis.advice import advise
from nofluke.gate.sampler import Sampler
from nofluke.gate.verdict import judge
from nofluke.model.summary import BaseCommit, Ci, Counts, Doubt
from nofluke.stats.sequential import MOST_ROUNDS, bound

STEADY = "stuvw"
PULL = {"ci": Ci(pull_request=1), "branch": "change"}


def planned(a, base=None, **fields):
    cases = dict.fromkeys(STEADY, "PPP") | {"a": a}
    base = base or BaseCommit("parent", merged=True)
    return run_of(cases, against="abc", base=base, started_at=START, **fields)


def decided(run, past=(), attempts=(), *, on_change="P", on_base="P", others="P"):
    """Extra trials of case "a" cycle through `on_change` and `on_base`. On the base, every other
    case gives `others`."""
    scripts = {False: cycle(on_change), True: cycle(on_base)}

    def trial(name, phase):
        is_base = "reference" in phase
        return next(scripts[is_base]) if name == "a" else others if is_base else "P"

    return judged(run, criteria_of(run, past, attempts=attempts), trial)


def past(a, runs=4):
    return [run_of(dict.fromkeys(STEADY, "P" * 15) | {"a": a * 15}) for _ in range(runs)]


def test_a_steady_case_clears_after_five_passes_and_with_history_needs_no_base_trial():
    run = decided(planned("PPP"), past("P"))
    assert (run.verdict, run.trials) == ("pass", 5 * 6)


def test_only_fresh_pairs_blame_the_change():
    run = decided(planned("FFF"), past("P"), on_change="F")
    blamed = run.cases["a"]
    assert named(run) == ["a"] and blamed.pairs.total == blamed.base_pairs.total > 3

    assert decided(planned("FFF"), past("P"), on_change="P").verdict == "pass"


def test_a_case_that_was_fixed_since_its_history_cannot_quietly_break_again():
    assert named(decided(planned("FFF"), past("F"), on_change="F", on_base="P")) == ["a"]
    always = decided(planned("FFF"), past("F"), on_change="F", on_base="F")
    assert (always.verdict, always.cases["a"].base_confirmation.total) == ("pass", 1)


def test_a_base_that_only_errors_or_passes_nothing_excuses_nothing():
    assert rules(decided(planned("PFF"), on_change="PF", on_base="E")) == ["no_baseline"]
    assert named(decided(planned("PFF"), past("P"), on_change="PF", on_base="E")) == ["a"]
    assert rules(decided(planned("FFF"), past("P"), on_change="F", on_base="F", others="F")) != []
    assert decided(planned("PPP"), on_base="F", others="F").verdict == "pass"


@pytest.mark.parametrize("kind", ["dependencies", "settings", "todays_code", "moved"])
@pytest.mark.parametrize(("runs", "rule"), [(0, "no_baseline"), (4, "regression")])
def test_a_base_in_doubt_leaves_it_to_the_stored_counts(kind, runs, rule):
    run = planned("FFF", BaseCommit("parent", doubts=(Doubt(kind, "x"),)))
    assert rules(decided(run, past("P", runs), on_change="F", on_base="F")) == [rule]


def test_an_edit_to_a_grader_redefines_its_cases():
    run = planned("FFF", BaseCommit("parent", doubts=(Doubt("checks", "x"),)))
    (reason,) = decided(run, past("P"), on_change="F", on_base="F").reasons
    assert reason.rule == "no_baseline" and "which grades both" in reason.message


def test_history_too_thin_to_decide_is_no_baseline():
    run = planned("FFF", BaseCommit("parent", doubts=(Doubt("dependencies", "x"),)))
    thin = [run_of(dict.fromkeys([*STEADY, "a"], "P"))]
    assert rules(decided(run, thin, on_change="F", on_base="F")) == ["no_baseline"]


def test_an_unchanged_request_gets_no_base_trial_and_no_blame():
    base = BaseCommit("parent", unchanged=(*STEADY, "a"))
    assert decided(planned("PPP", base)).trials == 18

    fallen = decided(planned("FFF", base, **PULL), past("P"), on_change="F")
    assert (fallen.verdict, fallen.regressions, fallen.fails_on_both) == ("untrusted", (), ("a",))
    assert not any(c.base.total + c.base_confirmation.total for c in fallen.cases.values())


def test_a_pair_cut_in_half_is_completed():
    run = decided(planned("PPP"), past("P"))
    half = case("FFF", confirmation=Counts(0, 1), pairs=Counts(0, 1))
    wanted = Sampler(run, criteria_of(run, past("P"))).further(run.cases | {"a": half}, parallel=4)
    assert wanted == [("a", "reference_confirmation", "pair")]


def test_a_re_run_does_not_draw_a_red_again():
    job = {"ci": Ci("1", pull_request=1), "branch": "change", "tree": "same"}
    red = decided(planned("FFP", **job), on_change="FFP")
    lucky = decided(planned("PPP", **job), attempts=[red], on_change="PPFF")
    assert (red.verdict, lucky.verdict) == ("fail", "fail")


def test_a_run_stored_before_summaries_described_the_base_is_judged_by_its_pairs():
    on_base = {"base": Counts(2), "base_confirmation": Counts(12)}
    cases = {"s": case("PPPPP", base=Counts(2))}
    run = run_of(cases | {"a": case("FFFFF", confirmation=Counts(0, 12), **on_base)}, against="abc")
    assert named(judge(run, criteria_of(run))) == ["a"]


def test_a_deterministic_case_needs_one_trial_of_the_base():
    run = planned("FF", config={"deterministic": True, "gate": {"min_pass_rate": 0.5}})
    assert named(decided(run, past("P"))) == ["a"]
    assert decided(run, past("F"), on_base="F").verdict == "pass"


def test_history_does_not_absorb_a_slow_slide():
    project, suite, base = Project("slide"), suite_of([1.0] * 4), None
    for step in range(90):
        today = suite | {"case-0": Truth(1 - step / 130)}
        run = project.run(today, 3, on_base=base or today)
        base = today
        if run.regressions:
            break
    assert named(run) == ["case-0"]
    assert run.regressions[0].baseline_rate > 0.85


def test_the_bound_for_six_looks_holds_its_level():
    draw = random.Random(1)
    walks = [[draw.gauss(0, 1) for _ in range(MOST_ROUNDS)] for _ in range(40_000)]
    highest = [max(sum(w[:n]) / math.sqrt(n) for n in range(1, len(w) + 1)) for w in walks]
    for alpha in (0.005, 0.025, 0.1):
        limit = bound(alpha)
        crossed = sum(z > limit for z in highest)
        assert (
            scipy.stats.binomtest(crossed, len(walks), alpha, alternative="greater").pvalue > 0.01
        )
        assert crossed > 0.7 * alpha * len(walks)


def test_advise_prices_each_sensitivity_near_what_it_costs():
    project, suite = Project("prices"), suite_of([0.99] * 16 + [0.9] * 3 + [0.65])
    project.remember(suite, 3, runs=20)
    offered = advise(project.runs[::-1]).against
    criteria = project.criteria(project.planned(suite, 3, against="base"))
    spent = [project.run(suite, 3, on_base=suite, criteria=criteria).trials for _ in range(60)]

    assert [price.catch_drop for price in (offered[0], offered[-1])] == [0.6, 0.25]
    in_use = next(price for price in offered if price.in_use)
    assert in_use.trials == pytest.approx(sum(spent) / len(spent), rel=0.2)


letters = st.text("PFE", min_size=1, max_size=5)


@settings(max_examples=60)
@given(letters, letters, letters, st.sampled_from(["", "P", "F", "PF"]), st.booleans())
def test_sampling_ends_by_itself_and_judging_is_idempotent(a, on_change, on_base, before, doubted):
    run = planned(a, BaseCommit("parent", doubts=(Doubt("moved"),) * doubted))
    earlier = past(before) if before else []
    verdict = decided(run, earlier, on_change=on_change, on_base=on_base)

    assert verdict.pass_rate == run.pass_rate
    assert not (verdict.verdict == "pass" and (verdict.unsettled or verdict.regressions))
    assert not any("The run stopped before" in r.message for r in verdict.reasons) or "E" in a
    again = judge(verdict, criteria_of(run, earlier))
    assert replace(again, warnings=()) == replace(verdict, warnings=())


def test_the_benchmarks_rows_miss_their_targets_only_by_chance():
    criteria = [history(seed, 15) for seed in range(6)]
    for row in (each[15] for each in ROWS if 15 in each):
        results = [row.simulate(f"{row.title} {n}", one) for n, one in enumerate(criteria)]
        for figure, holds, limit in row.targets:
            values = [result[figure] for result in results]
            side = "greater" if holds is operator.le else "less"
            if figure == "calls":
                missed = scipy.stats.ttest_1samp(values, limit, alternative=side)
            else:
                missed = scipy.stats.binomtest(sum(values), len(values), limit, alternative=side)
            assert missed.pvalue > 0.001, (row.title, figure, values)
