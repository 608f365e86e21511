"""Harbor, terminal-bench and lm-eval, in the shapes that their own sources write."""

import json
from pathlib import Path

import pytest
from importers.helpers import noted, outcomes, rules
from importers.samples import harbor, harbor_job, lm_eval_row, terminal_bench_trial

from nofluke.commands.import_ import import_results
from nofluke.model.errors import UsageError


def in_step(kind):
    return {"step_results": [{"exception_info": {"exception_type": kind}}]}


def test_harbors_own_policy_says_which_exceptions_void_a_reward(imported):
    overridden = {"exception_type": "Timeout", "policy_override": {"has_valid_reward": True}}
    summary = imported(
        harbor("overflow", 0, "ContextWindowExceededError"),
        harbor("refusal", 0, "AgentSafetyRefusalError"),
        harbor("unknown to harbor", 0, "RuntimeError"),
        harbor("lucky", 1, "ApiRateLimitError"),
        harbor("in a step", 0, **in_step("ApiOverloadedError")),
        harbor("overridden", 0, exception_info=overridden),
        harbor("said void", 1, "AgentTimeoutError", reward_valid=False),
        harbor("said valid", 1, "ApiError", reward_valid=True),
    )

    assert "".join(outcomes(summary).values()) == "FFFEEFEP"


def test_a_harbor_trials_steps_add_up(imported):
    timing = {"started_at": "2026-01-01T10:00:00Z", "finished_at": "2026-01-01T10:00:30Z"}
    step = {"agent_result": {"n_input_tokens": 5, "cost_usd": 0.25}, "agent_execution": timing}

    summary = imported(harbor(step_results=[step, step]))

    assert (summary.input_tokens, summary.output_tokens, summary.cost_usd) == (10, None, 0.5)


JOB = harbor_job(
    {"1.0": ["a__x", "b__c__x"], "0.0": ["a__y", "b__c__y"]},
    {"AgentTimeoutError": ["a__y"], "ApiRateLimitError": ["b__c__y", "d__x"]},
)


def test_a_harbor_jobs_own_file_gives_its_trials(imported):
    summary = imported(JOB)

    assert outcomes(summary) == {"a": "PF", "b__c": "PE", "d": "E"}
    assert (summary.suite, summary.config["settings"]["model"]) == ("dataset", "model")
    assert not summary.flags
    assert "6 trials, and 5" in imported(JOB | {"n_total_trials": 6}).flags[0].message


def test_a_harbor_job_named_with_its_trials_counts_each_once(imported):
    summary = imported(harbor_job({"1.0": ["a__x"]}), harbor("a"))

    assert (outcomes(summary), summary.flags) == ({"a": "P"}, ())


def test_a_harbor_job_that_lists_no_trial_is_refused(imported):
    with pytest.raises(UsageError, match="holds no trial: the job has 3 trials"):
        imported(harbor_job({}, total=3))


TRIALS = [
    terminal_bench_trial("a", True, total_input_tokens=7),
    terminal_bench_trial("a", False, 2, failure_mode="agent_timeout", total_input_tokens=0),
    terminal_bench_trial("b", None, failure_mode="parse_error"),
]


def test_terminal_benchs_ungraded_trial_is_an_error(imported):
    summary = imported({"results": TRIALS})

    assert (outcomes(summary), summary.input_tokens) == ({"a": "PF", "b": "E"}, 7)
    assert outcomes(imported({"results": TRIALS}, TRIALS[0])) == {"a": "FP", "b": "E"}


def test_a_terminal_bench_folder_counts_each_trial_once_and_notices_a_lost_one(here):
    about = {"dataset_name": "core", "model_name": "m", "task_ids": ["a", "b"], "n_attempts": 2}
    here.write("run/results.json", json.dumps({"results": TRIALS}))
    here.write("run/run_metadata.json", json.dumps(about))
    here.write("run/a/a.1-of-2.run/results.json", json.dumps(TRIALS[0]))
    here.write("run/a/a.1-of-2.run/agent-logs/debug.json", "not JSON")

    summary = import_results([Path("run")]).summary

    assert (summary.suite, outcomes(summary)) == ("core", {"a": "PF", "b": "E"})
    assert "4 trials, and 3" in summary.flags[0].message


def test_lm_eval_passes_a_document_by_one_metric_and_keeps_the_others(imported):
    summary = imported(
        [
            lm_eval_row(0, perplexity=-3.2, acc_norm=0.0, acc=1.0),
            lm_eval_row(1, perplexity=-9.0, acc_norm=1.0, acc=0.0),
        ]
    )

    assert outcomes(summary) == {"0": "P", "1": "F"}
    assert noted(summary, "passes where its acc is 1")
    assert {"acc_norm", "perplexity"} <= summary.metrics.keys()


def test_lm_evals_filters_and_models_are_never_pooled(here):
    rows = [lm_eval_row(0, "strict", exact_match=0.0), lm_eval_row(0, "loose", exact_match=1.0)]
    for model, day in (("big", 1), ("small", 2)):
        about = {"model_name": model, "results": {}, "n-samples": {"gsm8k": {"effective": day}}}
        here.write(f"out/{model}/samples_gsm8k_2026-01-0{day}T10-00-00.5.jsonl", rows)
        here.write(f"out/{model}/results_2026-01-0{day}T10-00-00.5.json", json.dumps(about))

    summary = import_results([Path("out")]).summary

    assert outcomes(summary)["gsm8k/0 [big, loose]"] == "P"
    assert (len(summary.cases), summary.suite) == (4, "gsm8k")
    assert "incomplete" in rules(summary)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([lm_eval_row(0, acc=1), lm_eval_row(0, acc=1)], "in the file twice"),
        ([lm_eval_row(0, bleu=["a", "b"], brier_score=1.0)], "no metric that says"),
    ],
)
def test_lm_eval_samples_that_give_no_honest_trials_are_refused(imported, rows, cause):
    with pytest.raises(UsageError, match=cause):
        imported(rows)


def test_a_document_that_lm_eval_could_not_score_is_an_error(imported):
    rows = [lm_eval_row(0, acc=float("nan")), lm_eval_row(1, acc=1.0)]

    assert outcomes(imported(rows)) == {"0": "E", "1": "P"}
