import pytest
from support.made_runs import accepted, case, gated, named, rules, run_of, store

from nofluke.gate.verdict import judge
from nofluke.lifecycle.criteria import criteria_for
from nofluke.model.summary import Ci, Fingerprint

DEEP = {"a": accepted(60), "b": accepted(60)}


def attempt(number, cases, **fields):
    usual = {"ci": Ci("7", number, 1), "tree": "tree", "branch": "change"}
    return run_of(cases, **usual | fields)


def with_bar(number, failing, bar=0.9):
    cases = {f"c{n}": "F" if (n + 13 * number) % 100 < failing else "P" for n in range(100)}
    return attempt(number, cases, config={"gate": {"min_pass_rate": bar}})


def test_a_lucky_re_run_does_not_clear_the_bar_but_enough_evidence_does():
    attempts = [gated(with_bar(1, 13))]
    attempts.append(gated(with_bar(2, 7), attempts=attempts))
    assert rules(attempts[1]) == ["min_pass_rate"]
    assert "Over 2 attempts the pass rate is 90%" in attempts[1].reasons[0].message
    last = gated(with_bar(3, 3), attempts=attempts)
    assert last.verdict == "pass"
    assert [(a.attempt, a.verdict, a.pass_rate) for a in last.attempts] == [
        (1, "fail", 0.87),
        (2, "fail", 0.93),
    ]
    assert "attempt 1" in last.warnings[0]


def test_a_bar_given_only_to_the_gate_command_pools_too():
    stored = [gated(with_bar(1, 20, bar=0)), gated(with_bar(2, 9, bar=0))]
    assert rules(gated(with_bar(3, 9), attempts=stored)) == ["min_pass_rate"]


def test_a_parallel_jobs_green_does_not_clear_a_red_that_it_never_saw():
    red, parallel_green = gated(with_bar(1, 20)), gated(with_bar(1, 5))
    assert rules(gated(with_bar(2, 9), attempts=[red, parallel_green])) == ["min_pass_rate"]


def test_earlier_greens_do_not_excuse_a_red():
    greens = [gated(with_bar(number, 0)) for number in (1, 2)]
    assert gated(with_bar(3, 12), attempts=greens).verdict == "fail"


def test_a_named_case_is_sampled_again_though_its_planned_trials_pass():
    first = gated(attempt(1, {"a": "PFP", "b": "PPP"}), entries=DEEP, then="FP")
    again = attempt(2, {"a": "PPP", "b": "PPP"})
    assert named(gated(again, entries=DEEP, attempts=[first], then="PF")) == ["a"]
    assert gated(again, entries=DEEP, attempts=[first], then="P").verdict == "pass"


def test_an_unsettled_suspect_is_not_forgotten():
    capped = attempt(1, {"a": "PFP", "b": "PPP"}, config={"gate": {"confirm_budget": 2}})
    first = gated(capped, entries=DEEP, then="F")
    again = gated(attempt(2, {"a": "PPP", "b": "PPP"}), entries=DEEP, attempts=[first], then="PF")
    assert (first.unsettled, named(again)) == (("a",), ["a"])


def test_a_must_pass_failure_stays():
    first = gated(attempt(1, {"a": case("PF", must_pass=True)}))
    again = gated(attempt(2, {"a": case("PP", must_pass=True)}), attempts=[first])
    assert rules(again) == ["must_pass"]


def test_a_red_attempt_on_the_default_branch_is_not_its_own_baseline():
    on_main = {"branch": "main", "ci": Ci("7")}
    first = gated(attempt(1, {"a": "PFP"}, **on_main))
    again = gated(attempt(2, {"a": "PPP"}, **on_main), [first], attempts=[first])
    assert rules(again) == ["no_baseline"]


def test_a_missing_attempt_is_never_passed_off_as_a_first_try():
    run = gated(attempt(3, {"a": "P"}), attempts=[gated(attempt(2, {"a": "P"}))])
    assert "the record of earlier attempt 1 is missing" in run.warnings[1]


@pytest.mark.parametrize(
    ("fields", "pool", "pooled"),
    [
        ({}, None, True),
        ({}, False, False),
        ({"ci": None}, None, False),
        ({"ci": None}, True, True),
        ({"tree": "another"}, None, False),
        ({"fingerprint": Fingerprint(settings="other")}, True, False),
    ],
)
def test_which_stored_runs_are_attempts(here, fields, pool, pooled):
    first = store(attempt(1, {"a": "F"}, verdict="fail"))
    run = store(attempt(2, {"a": "P"}, **fields))
    store(attempt(3, {"a": "P"}, **fields))
    assert criteria_for(run, pool=pool).attempts == ((first,) if pooled else ())


def test_a_baseline_given_only_to_the_gate_command_pools_too_and_is_no_attempt(here):
    def imported(number, outcomes):
        return store(gated(attempt(number, {"a": case(outcomes, confirm=False)})))

    baseline, bad, lucky = imported(1, "P" * 40), imported(1, "PF" * 10), imported(2, "PPP")
    criteria = criteria_for(lucky, baseline=baseline.run_id)
    assert [past.run_id for past in criteria.attempts] == [bad.run_id]
    assert named(judge(lucky, criteria)) == ["a"]
