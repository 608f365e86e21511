import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from importers.helpers import blocks, noted, outcomes, rules, run_block

from nofluke.commands.import_ import import_results
from nofluke.importers.combine import CombinedReports
from nofluke.importers.registry import read_report
from nofluke.model.errors import UsageError
from nofluke.store.journal import read_trials

CLEAN = "case,trial,passed,score\na,1,1,0.5\na,2,0,0.25\nb,1,1,1\nb,2,1,1\n"


def test_the_documented_commands_store_a_table_and_gate_it(project):
    project.write("results.csv", blocks("import.md", "csv")[0])

    done = run_block(project, blocks("import.md", "sh")[0])

    assert done.returncode == 0, done.stdout + done.stderr
    assert "83.3%" in done.stdout


def test_import_exits_0_on_failures_and_prints_the_stored_summary(project):
    project.write("r.csv", CLEAN)

    done = project.nofluke("import", "r.csv", "--out", "run", "--suite", "s", "--json")

    assert done.code == 0
    assert done.json == json.loads((project.path / "run/summary.json").read_text())
    assert (done.json["suite"], done.json["flaky"]) == ("s", ["a"])
    assert done.json["pass_rate"]["mean"] == 0.75
    assert done.json["retries"]["total"] is None
    assert len(list(read_trials(project.path / "run"))) == 4


def test_all_bad_rows_are_named_at_once_and_nothing_is_stored(project):
    project.write("good.csv", CLEAN)
    project.write("r.csv", "case,trial,passed\na,1,1\na,1,0\nb,1,maybe\n,1,1\nc,1,\nd,1,0.5\n")

    done = project.nofluke("import", "good.csv", "r.csv")

    assert done.code == 2
    assert 'r.csv:3: trial 1 of "a" is also on line 2' in done.text
    assert all(f"r.csv:{line}:" in done.text for line in (4, 5, 6, 7))
    assert not (project.path / ".nofluke").exists()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "Results of Monday\n\n" + CLEAN.replace("\nb,1", "\n,,,\n\nb,1"),
        "Case , TRIAL,Passed,Score\n a ,1.0,TRUE,50%\na,2.0,no,.25\nb,1,pass,1\nb,2,1.0,1\n",
        "score,passed,trial,case\n1,1,1,b\n0.25,0,1,a\n1,1,0,b\n0.5,1,0,a\n",
        [
            {"Case": name, "trial": trial, "passed": passed, "score": score, "error": None}
            for name, trial, passed, score in [
                ("a", 1, True, 0.5),
                ("a", "2", 0, "0.25"),
                ("b", 1, "yes", 1),
                ("b", 2.0, 1.0, 1),
            ]
        ],
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(imported, content):
    summary = imported(content)

    assert outcomes(summary) == {"a": "PF", "b": "PP"}
    assert summary.cases["a"].score.mean == 0.375


def test_a_row_with_an_error_is_neither_a_pass_nor_a_failure(imported):
    summary = imported(
        "case,trial,passed,error\na,1,,503\na,2,0,timeout\na,3,1,judge crashed\na,4,error,\n"
        "b,1,1,FALSE\nb,2,0,NaN\n"
    )

    assert outcomes(summary) == {"a": "EEEE", "b": "PF"}
    assert "incomplete" in rules(summary)
    assert noted(summary, "both an error and a grade count as errors (2)")


def test_a_gap_in_the_trial_numbers_is_a_missing_trial(imported):
    summary = imported("case,trial,passed\na,1,1\na,2,1\na,3,1\nb,1,1\nb,3,1\n")

    assert outcomes(summary) == {"a": "PPP", "b": "P-P"}
    assert summary.verdict == "untrusted"


def test_trial_ids_that_cases_do_not_share_only_give_the_order(imported):
    summary = imported("case,trial,passed\na,10,0\na,9,1\nb,1337,1\nb,42,0\n")

    assert outcomes(summary) == {"a": "PF", "b": "FP"}


def test_two_models_in_one_table_are_not_mixed(imported):
    summary = imported("case,trial,passed,model\na,1,1,x\na,2,0,y\n")

    assert outcomes(summary) == {"a [x]": "P", "a [y]": "F"}


def test_a_json_array_is_a_table_and_accents_have_one_spelling(imported):
    rows = [
        {"case": name, "trial": n, "passed": True} for n, name in enumerate(["\xe9", "e\u0301"])
    ]

    assert outcomes(imported(json.dumps(rows), name="r.json")) == {"\xe9": "PP"}


def test_groups_and_costs_are_kept(imported):
    summary = imported("case,passed,group,cost_usd\na,1,x,$0.25\nb,0,y,0.5\nc,skipped,y,\n")

    assert {name: rate.mean for name, rate in summary.groups.items()} == {"x": 1, "y": 0}
    assert (summary.cost_usd, list(summary.cases)) == (0.75, ["a", "b"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("case,passed\na,1\na,0\n", '"a" is also on line 2'),
        ("case,trial,passed,group\na,1,1,x\na,2,1,y\n", 'the group "y" here'),
        ('case,trial,passed,score\na,1,1,"1,234"\n', "could be 1.234 or 1234"),
        ("case,trial,passed,score\na,1,1,inf\n", "is not a number"),
        ("case,trial,passed,cost_usd\na,1,1,-1\n", "negative"),
        ("case,trial,result\na,1,1\n", "no header row with the column passed"),
        ('{"case": "a", "passed": true}\n{"case": "b", "pas', ":2: not valid JSON"),
        ('{"case": "a", "passed": true}\n{"case": [1], "passed": true}\n', "holds a list"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(imported, content, cause):
    with pytest.raises(UsageError) as refusal:
        imported(content)

    assert cause in str(refusal.value)


def test_a_header_alone_is_never_green(imported):
    with pytest.raises(UsageError, match="holds no trial"):
        imported("case,trial,passed\n")


def test_an_id_with_a_secret_or_half_a_surrogate_pair_is_stored_safely(imported):
    keys = [f"key sk-{letter * 24}" for letter in "ab"]

    summary = imported([{"case": name, "passed": True} for name in [*keys, "x\ud83d"]])

    assert len(summary.cases) == 3
    assert "sk-" not in "".join(summary.cases)


@settings(max_examples=60)
@given(
    table=st.dictionaries(
        st.text('ab,;\t"\né名 ', min_size=1, max_size=6).filter(lambda name: name == name.strip()),
        st.lists(st.booleans(), min_size=1, max_size=4),
        min_size=1,
        max_size=5,
    ),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    words=st.sampled_from([("0", "1"), ("FALSE", "TRUE"), ("fail", "Pass"), ("0.0", "1.0")]),
    first=st.sampled_from([0, 1]),
    order=st.randoms(use_true_random=False),
)
def test_any_table_reads_back_as_written(table, delimiter, encoding, words, first, order):
    rows = [(n, t, words[p]) for n, trials in table.items() for t, p in enumerate(trials, first)]
    order.shuffle(rows)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("case", "trial", "passed"), *rows])

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "t.csv")
        path.write_bytes(text.getvalue().encode(encoding))
        report = read_report(path)
    found = {(t.case, t.repeat): t.outcome == "pass" for t in CombinedReports([report]).trials()}

    assert found == {(n, t): p for n, trials in table.items() for t, p in enumerate(trials, 1)}


def test_tau_bench_gives_its_published_figures(project, shared_data):
    run = project.nofluke("import", shared_data / "trials/taubench-airline-gpt-4o.csv", "--json")

    assert [round(rate, 3) for rate in run.json["pass_hat_k"].values()] == [0.42, 0.273, 0.22, 0.2]
    assert round(run.json["pass_rate"]["sd"], 4) == 0.0163
    assert len(run.json["flaky"]) == 26


@pytest.mark.parametrize(
    ("model", "k", "published"),
    [
        ("gpt-4-0613-t0.2", "1", 0.687),
        ("gpt-4-0613-cot-t0.2", "1", 0.771),
        ("gpt-4-0613-t0.8", "5", 0.730),
        ("gpt-3.5-turbo-0613-cot-t0.8", "5", 0.767),
    ],
)
def test_cruxeval_gives_its_published_figures(imported, shared_data, model, k, published):
    summary = import_results([shared_data / f"trials/cruxeval-o-{model}.csv"]).summary

    assert summary.pass_at_k[k] == pytest.approx(published, abs=0.00051)
