"""A red follows its branch until it shows a recovery, and a case can be asked about by name."""

import pytest
from support.made_runs import accepted, case, gated, named, rules, run_of

from nofluke.model.summary import Ci, Fingerprint
from nofluke.report.figures import figures

OTHERS = dict.fromkeys("bcdefghij", "PPP")
DEEP = dict.fromkeys(["a", *OTHERS], accepted(60))


def push(a, earlier=(), *, then="P", history=(), entries=DEEP, **fields):
    run = run_of({"a": a} | OTHERS, **{"branch": "change", "ci": Ci(pull_request=7)} | fields)
    return gated(run, history, entries, pushes=earlier, then=then)


def ask(a, history, earlier=(), *, then="P", **fields):
    asked = {"partial": True, "config": {"run": {"cases": ["a"]}}, "branch": "fix"}
    return gated(run_of({"a": a}, **asked | fields), history, DEEP, pushes=earlier, then=then)


@pytest.fixture
def red():
    return push("PFP", then="FP")


@pytest.fixture
def red_main():
    return [gated(run_of({"a": "PFP"} | OTHERS), entries=DEEP, then="FP")]


def test_a_lucky_push_stays_red(red):
    lucky = push("PPP", [red], then="PF")
    assert (named(lucky), lucky.recovered) == (["a"], ())
    assert lucky.regressions[0].since == red.commit
    assert "check the fix with `nofluke run --case a`" in lucky.reasons[0].advice


def test_a_fix_is_listed_once_and_then_costs_nothing(red):
    fixed = push("PPP", [red])
    assert (fixed.verdict, fixed.recovered) == ("pass", ("a",))
    assert figures(fixed)["Recovered"].startswith("a (was red; passed 1")
    later = push("PPP", [red, fixed])
    assert (later.recovered, later.trials) == ((), 30)


def test_each_push_that_stays_red_asks_more_of_the_recovery(red):
    again = push("PPP", [red], then="PF")
    assert push("PPP", [red, again]).trials > push("PPP", [red]).trials


@pytest.mark.parametrize(
    "fields", [{"dirty": True}, {"ci": None, "fingerprint": Fingerprint(settings="other")}]
)
def test_a_recovery_elsewhere_does_not_clear_the_commit(red, fields):
    elsewhere = push("PPP", [red], **fields)
    assert elsewhere.recovered == ("a",)
    assert named(push("PPP", [red, elsewhere], then="PF")) == ["a"]


def test_a_job_beside_it_with_other_settings_is_not_held(red):
    beside = push("PPP", [red], commit=red.commit, fingerprint=Fingerprint(settings="other"))
    assert (beside.recovered, beside.trials) == ((), 30)


def test_accepting_or_redefining_the_case_ends_the_hold(red):
    taken = DEEP | {"a": accepted(12, 12, reset=red.run_id)}
    assert push("PFP", [red], then="FP", entries=taken).verdict == "pass"
    assert push(case("PPP", hash="edited"), [red]).trials == 30


def test_a_case_that_must_pass_is_held_too():
    failed = push(case("PFP", must_pass=True))
    assert "must_pass" in rules(push(case("PPP", must_pass=True), [failed], then="PPF"))
    assert push(case("PPP", must_pass=True), [failed]).recovered == ("a",)


def test_a_fall_of_the_suite_follows_the_branch():
    def day(failing, earlier=()):
        cases = {f"c{n}": "PPF" if n < failing else "PPP" for n in range(60)}
        entries = dict.fromkeys(cases, accepted(59, 1))
        return gated(run_of(cases, branch="change"), entries=entries, pushes=earlier)

    fell = day(12)
    assert [run.verdict for run in (fell, day(7), day(7, [fell]), day(2, [fell]))] == [
        "fail",
        "pass",
        "fail",
        "pass",
    ]


def test_asked_by_name_the_default_branch_is_no_excuse(red_main):
    assert named(ask("PPP", red_main, then="PF")) == ["a"]
    assert ask("PPP", red_main).recovered == ("a",)
    by_tag = ask("PFP", red_main, then="FP", config={"run": {"tags": ["smoke"]}})
    assert by_tag.verdict == "pass"
    assert "`nofluke run --case a` says whether it is fixed" in by_tag.warnings[0]


@pytest.mark.parametrize(("bar", "verdict"), [(0.9, "pass"), (1, "fail")])
def test_the_suites_bar_does_not_overrule_a_recovery(red_main, bar, verdict):
    config = {"run": {"cases": ["a"]}, "gate": {"min_pass_rate": bar}}
    assert ask("PFP", red_main, config=config).verdict == verdict


def test_a_bar_that_does_not_apply_is_not_warned_of(red_main):
    config = {"run": {"cases": ["a"]}, "gate": {"min_pass_rate": 0.9}}
    assert not any("min_pass_rate" in each for each in ask("PFP", red_main, config=config).warnings)


def test_asking_does_not_make_the_default_branchs_red_this_branchs(red_main):
    asked = ask("PPP", red_main, then="PF")
    assert push("PFP", [asked], then="FP", history=red_main).verdict == "pass"


def test_a_fix_on_the_default_branch_is_listed(red_main):
    assert gated(run_of({"a": "PPP"} | OTHERS), red_main, DEEP).recovered == ("a",)


@pytest.mark.parametrize(
    ("fields", "command"),
    [
        ({"origin": "pytest"}, "`pytest --nofluke a`"),
        ({"suite_dir": "my evals"}, "`nofluke run 'my evals' --case a`"),
        ({"config": {"run": {"file": "big.toml"}}}, "`nofluke run big.toml --case a`"),
    ],
)
def test_the_next_step_is_a_command_that_finds_the_case(fields, command):
    assert command in push("PFP", then="FP", **fields).reasons[0].advice


@pytest.mark.parametrize(("entries", "broken_runs"), [(DEEP, 1), ({}, 25)])
def test_a_collapsed_default_branch_excuses_nothing(entries, broken_runs):
    history = [run_of(dict.fromkeys(DEEP, "PPP")) for _ in range(20)]
    for _ in range(broken_runs):
        history.append(gated(run_of(dict.fromkeys(DEEP, "FFF")), history, entries, then="F"))

    run = gated(run_of(dict.fromkeys(DEEP, "FFF"), branch="change"), history, entries, then="F")

    assert run.verdict == "fail"
    assert "is itself broken: it passes 0%, down from 100%" in run.warnings[0]


def test_a_red_case_that_passes_too_few_trials_is_told_that_it_takes_more():
    def unconfirmable(outcomes, pushes=()):
        run = run_of({"a": case(outcomes, confirm=False)}, branch="change")
        return gated(run, entries={"a": accepted(60)}, pushes=pushes)

    [reason] = unconfirmable("PPP", [unconfirmable("FFF")]).reasons

    assert reason.rule == "regression" and "it takes more" in reason.advice
