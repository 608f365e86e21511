"""What an import keeps beside the outcomes: figures, inputs and outputs."""

import json

import pytest
from importers import samples
from importers.helpers import noted

from nofluke.commands.import_ import import_results
from nofluke.model.errors import UsageError
from nofluke.store.evidence import read_evidence
from nofluke.store.journal import read_trials


@pytest.fixture
def stored(here):
    """The summary, the trials and the evidence of an import."""

    def run(content, name="results"):
        path = here.write(name, json.dumps(content) if isinstance(content, dict) else content)
        summary, folder = import_results([path])
        return summary, list(read_trials(folder)), list(read_evidence(folder))

    return run


def test_a_tables_columns_of_numbers_become_metrics(stored):
    summary, trials, _ = stored(
        "case,passed,Seconds,input tokens,output_tokens,documents,seed,run_id,comment,mixed\n"
        "a,1,1.5,100,7,3,41,9,fine,4\n"
        "b,0,,200,8,,42,9,12,many\n"
    )

    assert [(t.seconds, t.input_tokens, t.output_tokens) for t in trials] == [
        (1.5, 100, 7),
        (None, 200, 8),
    ]
    assert [trial.metrics for trial in trials] == [{"documents": 3}, {}]
    assert noted(summary, 'The column "mixed" is not a metric, since line 3')


def test_json_rows_may_nest_their_metrics(stored):
    _, [trial], _ = stored([{"case": "a", "passed": True, "cached": True, "metrics": {"hops": 2}}])

    assert trial.metrics == {"hops": 2}


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("documents", "inf", 'The metric "documents" must be a finite number'),
        ("seconds", "-1", "seconds: -1 is negative"),
        ("seconds", "slow", '"slow" is not a number'),
        ("input_tokens", "1.5", "not a whole number of tokens"),
    ],
)
def test_a_figure_that_cannot_be_one_is_named(stored, column, cell, cause):
    with pytest.raises(UsageError, match=f"results:2: .*{cause}"):
        stored(f"case,passed,{column}\na,1,{cell}\n")


def table(delimiter, *cells):
    rows = [("case", "passed", "seconds"), *((f"c{n}", "1", c) for n, c in enumerate(cells))]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("delimiter", "cells", "seconds"),
    [
        ("\t", ["1.200", "0,5"], [1200, 0.5]),
        ("\t", ["1.200", "0.125"], [1.2, 0.125]),
        ("\t", ["1,200", "12.5"], [1200, 12.5]),
        ("\t", ["1,200", "1.234,5"], [1.2, 1234.5]),
        ("\t", ["1.200", "1.234.567", "1 200"], [1200, 1234567, 1200]),
        (";", ["1.200", "2,75"], [1200, 2.75]),
        (";", ["1,200", "7"], [1.2, 7]),
        (",", ["1.200", "7"], [1.2, 7]),
    ],
)
def test_the_rest_of_a_table_says_what_a_mark_means(stored, delimiter, cells, seconds):
    _, trials, _ = stored(table(delimiter, *cells))

    assert [trial.seconds for trial in trials] == seconds


@pytest.mark.parametrize(
    "text", [table("\t", "1.200", "7"), table(";", "1.200"), table("\t", "1.200", "0.5", "0,5")]
)
def test_a_number_that_nothing_settles_is_refused(stored, text):
    with pytest.raises(UsageError, match=r'results:2: seconds: "1\.200" could be 1\.2 or 1200'):
        stored(text)


def test_inspects_cached_tokens_are_input(stored):
    usage = {"input_tokens": 10, "input_tokens_cache_read": 900, "input_tokens_cache_write": 90}

    summary, *_ = stored(samples.inspect_log(samples.inspect_sample("a", model_usage={"m": usage})))

    assert summary.input_tokens == 1000


def test_inspects_messages_are_the_trials_steps(stored):
    call = {"id": "1", "function": "look_up", "arguments": {"order": 7}}
    messages = [
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "shipped", "tool_call_id": "1", "function": "look_up"},
        {"role": "assistant", "content": "On its"},
    ]
    output = {"completion": "On its", "choices": [{"stop_reason": "max_tokens"}]}
    sample = samples.inspect_sample("a", messages=messages, output=output)

    _, [trial], _ = stored(samples.inspect_log(sample))

    assert [(step.kind, step.name, step.text) for step in trial.steps] == [
        ("user", None, "Where is it?"),
        ("tool", "look_up", "shipped"),
    ]
    assert trial.stop_reason == "max_tokens"


PYDANTIC_CASE = samples.pydantic_case("a", True, inputs="q", expected_output="e", output="o")


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ("case,passed,input,expected,output\na,1,q,e,o\n", ("q", "e", "o")),
        ({"cases": [PYDANTIC_CASE], "failures": []}, ("q", "e", "o")),
        (samples.promptfoo(samples.promptfoo_row()), ({"x": 1}, None, "the model's words")),
        (
            samples.inspect_log(
                samples.inspect_sample("a", target="e", output={"completion": "o"})
            ),
            ("question a", "e", "o"),
        ),
        ([samples.lm_eval_row(acc=1)], ({"question": "question 0"}, "4", "It is 4")),
        ({"results": [samples.terminal_bench_trial(instruction="q")]}, ("q", None, None)),
    ],
)
def test_inputs_and_outputs_are_kept_in_the_run_folder(stored, content, kept):
    summary, [trial], [evidence] = stored(content)

    assert (evidence.input, evidence.expect, trial.output) == kept
    assert [evidence.case] == list(summary.cases)


def test_tokens_have_no_fraction_so_their_mark_separates_thousands(stored):
    assert stored('case,passed,input_tokens\na,1,"12,000"\n')[0].input_tokens == 12000
    assert stored("case\tpassed\tinput_tokens\na\t1\t1.200\n")[0].input_tokens == 1200
