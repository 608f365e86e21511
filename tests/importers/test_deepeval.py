"""DeepEval's run files, and promptfoo's older shapes."""

import json

import pytest

from nofluke.importers.registry import read_report
from nofluke.model.errors import UsageError


def read(project, value):
    report = read_report(project.write("run.json", json.dumps(value)))
    cases = list(report.cases.values())
    return report, [(cases[index], trial) for index, _, trial in report.trials()]


def result(input, *metrics, name="test_case_0", success=True):
    named = [{"name": "Answer Relevancy", "score": 0.5} | metric for metric in metrics]
    return {"name": name, "input": input, "success": success, "metricsData": named}


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda results: {"testRunData": {"testCases": results}},
        lambda results: {"testCases": results, "conversationalTestCases": []},
        lambda results: {"cases": [{"entry": each} for each in results], "testPassed": 1},
    ],
)
def test_only_what_a_metric_graded_is_a_pass_or_a_failure(project, wrapped):
    crashed = {"success": False, "error": "no JSON", "score": None}
    results = [
        result("a", {"success": True}, {"name": "Bias", "score": 0.0, "success": True}),
        result("b", {"success": False, "reason": "off topic"}, crashed, success=False),
        result("c", {"success": True}, crashed, success=False),
        result("d"),
        result("e", {"success": False, "flaky": True}),
    ]
    trials = [trial for _, trial in read(project, wrapped(results))[1]]

    assert [trial.outcome for trial in trials] == ["pass", "fail", "error", "error", "error"]
    assert (trials[0].score, trials[0].metrics) == (0.5, {"answer_relevancy": 0.5, "bias": 0.0})
    assert trials[1].message == "Answer Relevancy: off topic"


def test_only_the_same_test_is_a_repeat(project):
    ok = {"success": True}
    results = [result("a", ok, name=f"test_case_{n}") for n in range(2)]
    results += [result("a", ok | {"name": "Other"}), *(result(q, ok, name="test_it") for q in "xy")]
    turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "bye"}]
    talk = {"name": "conversational_test_case_0", "turns": turns, "metricsData": [ok]}
    run = {"testCases": results, "conversationalTestCases": [talk], "testPassed": 7}
    report, trials = read(project, run)

    assert [case.planned for case in report.cases.values()] == [2, 1, 1, 1, 1]
    assert (trials[-1][1].output, report.gaps) == ("bye", ["it counts 7 results and lists 6."])


def test_a_link_is_no_result(project):
    with pytest.raises(UsageError, match="DEEPEVAL_RESULTS_FOLDER"):
        read(project, {"testRunLink": "https://example.invalid"})


def test_promptfoos_bare_summary_keeps_its_prompts_apart(project):
    row = {"provider": {"id": "m"}, "vars": {"q": "tea"}, "success": False}
    rows = [row | {"prompt": {"raw": "r", "display": name}} for name in ("one", "two")]
    _, trials = read(project, {"version": 2, "results": rows})

    assert [dict(case.variant)["prompt"] for case, _ in trials] == ["one", "two"]
