import pytest
from support.clock import TODAY
from support.suites import case, run, write_suite

SCRIPTED = """
    def answer(script, context):
        step = script[(context.repeat - 1) % len(script)]
        if step == "E":
            raise ConnectionResetError()
        return "ok" if step == "P" else "wrong"
"""


def quarantine():
    return {
        "owner": "billing-team",
        "kind": "wrong_label",
        "reason": "the label predates the new refund policy",
        "since": str(TODAY),
    }


def scripted(project, scripts, gate="", retry="count = 0", **fields):
    cases = [case(name, script, **fields.get(name, {})) for name, script in scripts.items()]
    write_suite(project, cases, SCRIPTED, tables=f"[gate]\n{gate}", retry=retry)


def test_rates_spread_and_flaky_cases_are_measured(project):
    scripted(
        project,
        {"a": "PPP", "b": "PFP", "c": "FFF", "d": "PFF"},
        "min_pass_rate = 0",
        a={"group": "x"},
        b={"group": "x"},
    )

    ran = run(project)

    summary = ran.summary
    assert (ran.code, summary["trials"], summary["flaky"]) == (0, 12, ["b", "d"])
    assert summary["pass_rate"]["mean"] == pytest.approx(0.5)
    assert summary["pass_rate"]["sd"] == pytest.approx(0.25)
    assert summary["pass_rate"]["low"] == pytest.approx(0.150, abs=1e-3)
    assert summary["groups"]["x"]["mean"] == pytest.approx(5 / 6)
    assert summary["pass_hat_k"] == pytest.approx({"1": 0.5, "2": 1 / 3, "3": 0.25})
    assert summary["pass_at_k"] == pytest.approx({"1": 0.5, "2": 2 / 3, "3": 0.75})


def test_one_repeat_has_no_spread_and_intervals_have_width(project):
    scripted(project, {f"c{n}": "P" for n in range(10)})

    rate = run(project, repeats=1).summary["pass_rate"]

    assert rate["sd"] is None
    assert (rate["low"], rate["high"]) == pytest.approx((0.722, 1), abs=1e-3)


@pytest.mark.parametrize(
    ("scripts", "gate", "code", "rules"),
    [
        ({"a": "P"}, "", 0, []),
        ({"a": "PF"}, "", 3, ["no_baseline"]),
        ({"a": "PF"}, "min_pass_rate = 0.5", 0, []),
        ({"a": "PF"}, "min_pass_rate = 0.51", 1, ["min_pass_rate"]),
        ({"a": "E"}, "min_pass_rate = 0", 3, ["incomplete"]),
        ({"a": "FFFFFFFFFE"}, "min_pass_rate = 0.5", 1, ["min_pass_rate", "incomplete"]),
        ({"a": "PPPPPPPPPE"}, "min_pass_rate = 0.5\nmax_error_share = 0.1", 0, []),
        ({"a": "PPPPPPPPFE"}, "min_pass_rate = 0.85\nmax_error_share = 1", 3, ["incomplete"]),
        ({"a": "P", "b": "E"}, "max_error_share = 1", 0, []),
        ({"a": "P", "b": "E"}, "min_pass_rate = 0.6\nmax_error_share = 1", 3, ["incomplete"]),
        ({"a": "E", "b": "E"}, "max_error_share = 1", 3, ["incomplete"]),
        ({"a": "P"}, "coverage = { injection = 1 }", 3, ["coverage"]),
        ({}, "", 3, ["empty_suite"]),
    ],
)
def test_each_rule_gives_its_exit_code(project, scripts, gate, code, rules):
    scripted(project, scripts, gate)

    ran = run(project, repeats=10)

    assert (ran.code, list(dict.fromkeys(ran.rules))) == (code, rules)


def test_errors_that_could_decide_it_are_shown_beside_the_rate(project):
    scripted(project, {"a": "PPPPPPPPFE"}, "min_pass_rate = 0.85")

    done = project.nofluke("run", "--repeats", 100)

    assert done.code == 3
    assert done.out.startswith("UNTRUSTED")
    assert "80 passed, 10 failed, 10 errored" in done.text
    assert "between 80% and 90%" in done.text


@pytest.mark.parametrize(("script", "code"), [("PPF", 1), ("PPE", 3), ("PPP", 0)])
def test_a_must_pass_case_has_to_pass_every_time(project, script, code):
    scripted(
        project, {"a": script}, "min_pass_rate = 0\nmax_error_share = 1", a={"must_pass": True}
    )

    assert run(project).code == code


def test_a_quarantined_case_runs_and_is_listed_but_not_scored(project):
    scripted(project, {"a": "F", "b": "P", "c": "F"}, c={"quarantine": quarantine()})

    ran = run(project)

    assert ran.summary["pass_rate"]["mean"] == 0.5
    assert ran.summary["quarantine"] == {"ids": ["c"], "count": 1, "share": pytest.approx(1 / 3)}
    assert ran.counts("c") == (0, 3, 0)
    assert "quarantine_cap" in ran.rules


def test_a_suite_that_is_all_quarantined_is_untrusted(project):
    scripted(project, {"a": "P"}, a={"quarantine": quarantine()})

    ran = run(project)

    assert (ran.code, ran.summary["pass_rate"]["mean"]) == (3, 0.0)
    assert "empty_suite" in ran.rules


def test_a_filter_is_no_way_around_the_quarantine_cap(project):
    scripted(project, {"a": "P", "b": "F"}, b={"quarantine": quarantine()})

    assert run(project, cases=["a"]).rules == ["quarantine_cap"]


def test_gate_judges_a_stored_run_by_another_bar(project):
    scripted(project, {"a": "PPF"})
    project.nofluke("run", "--label", "first")

    assert project.nofluke("gate", "first", "--json").rules == ["no_baseline"]
    assert project.nofluke("gate", "first", "--min-pass-rate", 0.6).code == 0
    assert project.nofluke("gate", "first", "--min-pass-rate", 0.7).code == 1
    assert project.nofluke("gate", "first", "--min-pass-rate", "nan").code == 2


def test_an_imported_case_that_passed_on_a_retry_is_flaky(project):
    retried = '<testcase name="a"><flakyFailure type="AssertionError" message="no"/></testcase>'
    project.write("report.xml", f"<testsuite>{retried}</testsuite>")

    summary = project.nofluke("import", "report.xml", "--json").json

    assert (summary["flaky"], summary["pass_rate"]["mean"]) == (["a"], 0)
