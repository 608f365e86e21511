import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_runs import accepted, case, criteria_of, gated, named, rules, run_of

from nofluke.gate.verdict import judge
from nofluke.model.summary import Counts, Shard

STEADY = {f"steady-{number}": "PPP" for number in range(19)}
DEEP = {name: accepted(60) for name in [*STEADY, "a"]}


def suite(a, **fields):
    return run_of(STEADY | {"a": a}, **fields)


def test_an_intermittent_drop_is_named_without_moving_the_rates():
    run = gated(suite("PFP"), entries=DEEP, then="PF")
    assert (run.verdict, rules(run), named(run)) == ("fail", ["regression"], ["a"])
    assert run.regressions[0].baseline_rate == 1
    assert run.regressions[0].rate == pytest.approx(0.5, abs=0.05)
    assert run.pass_rate.mean == pytest.approx(59 / 60)
    assert "a fell from 100% (60 of 60)" in run.reasons[0].message


def test_a_fluke_is_cleared_cheaply_and_nothing_else_is_sampled():
    run = gated(suite("PFP"), entries=DEEP)
    assert run.verdict == "pass"
    assert 0 < run.trials - 60 == run.cases["a"].confirmation.total < 20


def test_one_dead_case_blocks_though_the_bar_is_met():
    cases = dict.fromkeys(STEADY, "P" * 10) | {"a": "F" * 10}
    run = run_of(cases, config={"gate": {"min_pass_rate": 0.9}})
    run = gated(run, entries=dict.fromkeys(cases, accepted(10)), then="F")
    assert (rules(run), named(run)) == (["regression"], ["a"])


def test_a_suspect_left_by_a_cap_is_incomplete_also_when_judged_again():
    run = suite("PFP")
    criteria = criteria_of(run, entries=DEEP)
    judged = judge(run, criteria)
    assert (judged.verdict, rules(judged), judged.unsettled) == (
        "untrusted",
        ["incomplete"],
        ("a",),
    )
    assert judge(judged, criteria) == judged


def test_the_budget_is_never_passed():
    run = gated(suite("PFP", config={"gate": {"confirm_budget": 5}}), entries=DEEP)
    assert (run.trials, rules(run)) == (65, ["incomplete"])


def test_a_finished_run_under_a_new_baseline_is_tested_as_it_stands():
    stored = gated(suite("PFP"))
    again = judge(stored, criteria_of(stored, entries=DEEP))
    assert (again.verdict, again.baseline.unconfirmed) == ("pass", ("a",))


@pytest.mark.parametrize(
    "run",
    [suite(case("PFP", confirm=False)), suite("PFP", config={"gate": {"confirm_budget": 0}})],
)
def test_without_sampling_the_case_to_run_again_is_named(run):
    run = gated(run, entries=DEEP)
    assert (run.verdict, run.trials) == ("pass", 60)
    assert "may be chance: a." in run.warnings[0] and "Worth running again" in run.warnings[0]


def test_without_sampling_a_clear_drop_still_fails():
    assert named(gated(suite(case("FFF", confirm=False)), entries=DEEP)) == ["a"]


def test_a_quarantined_case_is_neither_sampled_nor_named():
    run = gated(suite(case("FFF", quarantined=True)), entries=DEEP, then="F")
    assert (run.verdict, run.trials) == ("pass", 60)


def test_a_shard_is_neither_sampled_nor_tested():
    run = gated(suite("FFF", shard=Shard(1, 2), partial=True), entries=DEEP, then="F")
    assert (run.verdict, run.trials, run.regressions) == ("untrusted", 60, ())
    assert "merge" in run.baseline.message


def test_errors_that_could_hide_a_drop_are_incomplete_and_no_regression():
    run = gated(suite("PEP"), entries=DEEP, then="EP")
    assert (run.verdict, named(run), run.unsettled) == ("untrusted", [], ("a",))
    assert "Errors could hide a regression" in run.reasons[0].message


def test_one_stray_error_is_cleared():
    assert gated(suite("PEP"), entries=DEEP).verdict == "pass"


def test_an_outage_claims_no_regression_and_buys_no_trials():
    run = gated(run_of(dict.fromkeys(DEEP, "EEE")), entries=DEEP, then="E")
    assert (run.verdict, named(run), run.trials) == ("untrusted", [], 60)


def test_once_the_suite_fell_only_ten_cases_are_confirmed():
    run = run_of(dict.fromkeys(DEEP, "PFP"), config={"gate": {"confirm_budget": 999}})
    run = gated(run, entries=DEEP, then="F")
    assert (len(run.regressions), len(run.unsettled)) == (10, 10)
    assert run.baseline.suite_regressed
    assert set(rules(run)) == {"regression"}


def test_nothing_is_spent_on_a_case_that_cannot_be_named():
    run = gated(suite("FFF"), entries=DEEP | {"a": accepted(1, 1)}, then="F")
    assert (run.verdict, run.trials, run.baseline.blind) == ("pass", 60, ("a",))


def test_the_report_says_what_could_be_seen():
    deep = gated(suite("PPP"), entries=DEEP).baseline
    thin = gated(suite("PPP"), entries=dict.fromkeys(DEEP, accepted(3))).baseline
    assert thin.detectable_rate < 0.2 < 0.5 < deep.detectable_rate < 0.7
    assert "thin" in thin.message
    assert "thin" not in deep.message
    assert "no baseline" in gated(suite("PPP")).baseline.message


@pytest.mark.parametrize("entries", [{}, dict.fromkeys(DEEP, accepted(3))])
@pytest.mark.parametrize("origin", ["run", "pytest", "exec", "import"])
def test_against_is_offered_only_where_it_exists(origin, entries):
    message = gated(suite("PPP", origin=origin), entries=entries).baseline.message
    assert ("against = " in message) == (origin != "import")


def test_a_deterministic_case_needs_no_test():
    config = {"deterministic": True, "gate": {"min_pass_rate": 0}}
    entries = {"a": accepted(1), "b": accepted(0, 1)}
    run = gated(run_of({"a": "F", "b": "F"}, config=config), entries=entries)
    assert (named(run), run.trials) == (["a"], 2)


def test_a_bar_inside_the_noise_is_warned_of():
    cases = {f"c{number}": "PPF" if number < 9 else "PPP" for number in range(50)}
    near, far = (gated(run_of(cases, config={"gate": {"min_pass_rate": b}})) for b in (0.93, 0.8))
    assert "inside the noise" in near.warnings[0]
    assert far.warnings == ()


def test_another_tools_passes_on_retry_do_not_undo_a_regression():
    def is_named(failures, rescued):
        outcomes = "F" * failures + "P" * (80 - failures)
        run = suite(case(outcomes, confirmation=Counts(rescued)), origin="exec")
        return named(gated(run, entries=DEEP)) == ["a"]

    fewest = next(failures for failures in range(80) if is_named(failures, rescued=0))
    assert is_named(fewest, rescued=fewest)


letters = st.text("PFE", min_size=1, max_size=7)


@settings(max_examples=60)
@given(st.lists(st.tuples(letters, st.integers(0, 60), st.integers(0, 9)), max_size=6), letters)
def test_sampling_ends_within_its_budget_and_judging_is_idempotent(cases, then):
    entries = {str(n): accepted(p, f) for n, (_, p, f) in enumerate(cases)}
    plan = run_of({str(n): outcomes for n, (outcomes, _, _) in enumerate(cases)})
    run = gated(plan, entries=entries, then=then)
    assert run.trials - plan.trials <= 200
    assert run.pass_rate == plan.pass_rate
    assert not (run.verdict == "pass" and (run.unsettled or run.regressions))
    assert judge(run, criteria_of(run, entries=entries)) == run


@pytest.mark.parametrize(
    ("so_far", "budget", "verdict"),
    [(Counts(12), None, "pass"), (Counts(6), None, "untrusted"), (Counts(12), 200, "untrusted")],
)
def test_the_default_budget_running_out_spoils_a_run_only_for_a_likely_drop(
    so_far, budget, verdict
):
    costly = case("PPP", confirmation=Counts(200))
    cases = STEADY | {"steady-0": costly, "a": case("PFP", confirmation=so_far)}
    run = run_of(cases, config={"gate": {"confirm_budget": budget}})
    assert gated(run, entries=DEEP).verdict == verdict


def test_a_case_that_mostly_fails_gets_only_the_trials_that_are_left():
    cases = dict.fromkeys(STEADY, "P") | {"a": "F", "hard": "F"}
    entries = DEEP | {"a": accepted(54, 6), "hard": accepted(27, 33)}
    tight = gated(run_of(cases, config={"gate": {"confirm_budget": 9}}), entries=entries)
    assert (tight.verdict, tight.cases["hard"].confirmation.total) == ("pass", 0)
    assert "hard" in named(gated(run_of(cases), entries=entries, then="F"))
