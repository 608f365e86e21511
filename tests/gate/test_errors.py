"""Errors at the rates that real suites have, and runs that measured nothing."""

import csv
from itertools import combinations

import pytest
from msgspec.structs import replace
from support.made_runs import accepted, case, criteria_of, gated, named, rules, run_of
from support.suites import case as row
from support.suites import run, write_suite

from nofluke.commands.gate import gate_run
from nofluke.commands.import_ import import_results
from nofluke.gate.baseline.criteria import run_criteria
from nofluke.gate.tally import error_class, exception_in
from nofluke.gate.verdict import judge
from nofluke.model.errors import UsageError
from nofluke.model.summary import Ci, Crash, Reason
from nofluke.model.trial import Attempt, CheckResult, Trial

NAMES = [f"c{number}" for number in range(100)]
DEEP = dict.fromkeys(NAMES, accepted(60))


def suite(changes, usual="PPPPPP", **gate):
    return run_of(dict.fromkeys(NAMES, usual) | changes, config={"gate": gate}, ci=Ci("1"))


def test_a_few_errors_spread_over_cases_are_a_warning():
    judged = gated(suite(dict.fromkeys(NAMES[:11], "PPEPPP")), entries=DEEP)
    assert judged.verdict == "pass"
    assert "11 of 600 trials errored" in judged.warnings[0]


def test_errors_that_gather_on_one_case_are_not():
    judged = gated(suite({"c0": "PEPEPP"}), entries=DEEP, then="PE")
    assert (rules(judged), judged.unsettled) == (["incomplete"], ("c0",))


@pytest.mark.parametrize(
    ("ungraded", "entries", "gate", "verdict"),
    [
        ("EE", {}, {}, "pass"),
        (case("EE", must_pass=True), {}, {}, "untrusted"),
        ("EE", {}, {"min_pass_rate": 0.995}, "untrusted"),
        (case("EE", confirm=False), {"c0": accepted(2)}, {}, "pass"),
        (case("EE", confirm=False), {"c0": accepted(200)}, {}, "untrusted"),
        (case("EE", confirm=False), {"c0": accepted(100, 0, errors=100)}, {}, "pass"),
    ],
)
def test_an_ungraded_case_spoils_a_run_only_where_it_could_fail_it(
    ungraded, entries, gate, verdict
):
    assert gated(suite({"c0": ungraded}, "PP", **gate), entries=entries).verdict == verdict


def test_a_case_that_the_baseline_could_not_grade_is_a_warning():
    baseline, now = suite({"c0": "EEEEEE"}), suite({"c0": "PFPFPF"})
    for criteria in (run_criteria(now, baseline), criteria_of(now, [baseline])):
        judged = judge(now, criteria)
        assert judged.verdict == "pass"
        assert any("only errored in the baseline" in text for text in judged.warnings)


def test_too_many_errors_name_the_setting_that_would_allow_them():
    advice = gated(suite(dict.fromkeys(NAMES[:20], "PPEPPP"))).reasons[0].advice
    assert "max_error_share = 0.04" in advice
    assert 'errors = "fail"' in advice


def test_errors_scored_as_failures_can_fail_a_run_but_an_outage_cannot():
    judged = gated(suite({"c0": "EEEEEE"}, errors="fail"), entries=DEEP, then="E")
    assert (named(judged), judged.pass_rate.mean, judged.cases["c0"].errors) == (["c0"], 0.99, 6)
    assert gated(suite({}, "EEEEEE", errors="fail"), entries=DEEP).verdict == "untrusted"


@pytest.mark.parametrize("errors", ["ungraded", "fail"])
def test_errors_that_stopped_a_run_are_neither_scored_nor_called_usual(errors):
    run = suite(dict.fromkeys(NAMES[:5], "EEEEEE"), errors=errors, min_pass_rate=0.99)
    judged = gated(replace(run, flags=(Reason("incomplete", "The key was refused.", ()),)))
    assert judged.verdict == "untrusted"
    assert not any("max_error_share" in (reason.advice or "") for reason in judged.reasons)


def test_an_outage_holds_only_its_wrong_answers_against_the_next_attempt():
    usual = dict.fromkeys(NAMES, accepted(57, 3))

    def again(first, **gate):
        outage = gated(suite(first, "EEE", **gate), entries=usual, then="E")
        same = {name: case("PPP", must_pass=c.must_pass) for name, c in outage.cases.items()}
        return gated(suite(same, **gate), entries=usual, attempts=[outage])

    assert (again({}).verdict, again({}).trials) == ("pass", 300)
    assert again({"c0": "FEE"}, min_pass_rate=0.99).verdict == "pass"
    assert rules(again({"c0": case("FEE", must_pass=True)})) == ["must_pass"]


def test_a_case_that_looks_worse_by_chance_is_not_worth_another_run():
    thin = dict.fromkeys(NAMES, accepted(8, 2))
    judged = gated(suite({"c0": "PFFPFP", "c1": "FFFFFF"}, confirm_budget=0), entries=thin)
    assert judged.baseline.unconfirmed == ("c1",)


def test_different_exceptions_are_failures():
    crashed = {n: case("FF", crash=Crash(f"Error{i % 2}", 2)) for i, n in enumerate(NAMES)}
    assert rules(gated(suite(crashed, min_pass_rate=0.5))) == ["min_pass_rate"]


def test_one_exception_everywhere_is_untrusted_and_is_no_baseline(here, monkeypatch):
    agent = """
import os

def answer(text):
    if os.environ.get("BROKEN"):
        raise LookupError("in confidence")
    return text
"""
    cases = [row(name) for name in "abcd"]
    write_suite(here, cases, agent, tables="[gate]\nmin_pass_rate = 0.9")
    here.commit()
    assert run(here).code == 0

    monkeypatch.setenv("BROKEN", "1")
    broken = run(here)

    (reason,) = broken.summary["reasons"]
    assert (broken.code, broken.summary["trials"]) == (3, 12)
    assert "12 of 12 trials ended in LookupError" in reason["message"]
    assert "in confidence" not in str(broken.summary)
    monkeypatch.delenv("BROKEN")
    assert run(here).summary["baseline"]["runs"] == 1


@pytest.mark.parametrize(
    ("message", "exception"),
    [
        ("The target raised Boom: no (at agent.py:3)", "Boom"),
        ("The command exited with 127. not found", "exit code 127"),
        ("openai.OpenAIError: no key", "OpenAIError"),
        ("The target raised AssertionError", None),
        ("org.opentest4j.AssertionFailedError: expected 1", None),
        ("Error: expect(received).toBe(expected)", None),
        ("assert 'KeyError' == 'ok'", None),
    ],
)
def test_which_failures_are_exceptions(message, exception):
    assert exception_in(Trial("a", 1, "fail", message=message)) == exception


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"attempts": (Attempt("timeout", "retried"), Attempt("rate_limit"))}, "rate_limit"),
        ({"checks": (CheckResult("judge", "error"),)}, "judge check"),
        ({"message": "infrastructure"}, "infrastructure"),
        ({"message": "The model said something private."}, "other"),
    ],
)
def test_errors_have_a_class_that_holds_no_output(fields, kind):
    assert error_class(Trial("a", 1, "error", **fields)) == kind


@pytest.mark.parametrize(
    ("name", "share", "published"),
    [
        ("mcpmark-gpt-5-mini-high", None, 0.3031),
        ("mcpmark-claude-sonnet-4-high", None, 0.2835),
        ("mcpmark-gpt-5-2-high", None, 0.5748),
        ("tbench1-droid-sonnet-4", 0.1, 0.505),
    ],
)
def test_real_agent_runs_split_in_two(here, shared_data, name, share, published):
    source = shared_data / "trials" / f"{name}.csv"
    with source.open() as file:
        rows = list(csv.DictReader(file))
    runs = sorted({each["trial"] for each in rows})

    def stored(trials):
        lines = [
            each | {"trial": trials.index(each["trial"]) + 1}
            for each in rows
            if each["trial"] in trials
        ]
        path = here.write(f"{''.join(trials)}.jsonl", lines)
        return import_results([path], suite=name).summary.run_id

    def is_red(chosen):
        baseline, new = stored(chosen), stored([trial for trial in runs if trial not in chosen])
        try:
            judged = gate_run(new, baseline=baseline, max_error_share=share).summary
        except UsageError:
            return True
        return judged.verdict != "pass"

    reds = [
        is_red(chosen)
        for size in {len(runs) // 2, (len(runs) + 1) // 2}
        for chosen in combinations(runs, size)
    ]
    assert sum(reds) <= 0.07 * len(reds)

    whole = import_results([source], suite=name).summary.run_id
    judged = gate_run(whole, min_pass_rate=0, errors="fail").summary
    assert (judged.verdict, round(judged.pass_rate.mean, 4)) == ("pass", published)
