import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from importers import samples
from importers.helpers import case, junit, noted, outcomes, rules

from nofluke.commands.import_ import import_results
from nofluke.importers.combine import CombinedReports
from nofluke.importers.files import read_reports
from nofluke.importers.registry import IMPORTERS
from nofluke.model.errors import UsageError


def test_files_are_repeats_of_the_cases_they_share_and_shards_of_the_rest(imported):
    summary = imported(junit(case("a")), junit(case("b")), junit(case("a", "<failure/>")))

    assert outcomes(summary) == {"a": "PF", "b": "P"}
    assert noted(summary, "from 1 to 2 trials")


def test_the_suite_does_not_depend_on_file_names(project, imported):
    monday, tuesday = (imported(junit(case("a")), name=f"{day}.xml") for day in ("mon", "tue"))
    project.write("pyproject.toml", '[tool.nofluke]\nname = "support"\n')

    assert monday.suite == tuesday.suite
    assert imported(junit(case("a"))).suite == "support"


def test_a_folder_passes_over_other_files_but_not_a_broken_report(project, imported):
    project.write("out/1/junit.xml", junit(case("a")))
    project.write("out/2/junit.xml", junit(case("a")))
    project.write("out/coverage.json", '{"lines": 1}')

    summary = import_results([Path("out")]).summary

    assert outcomes(summary) == {"a": "PP"}
    assert noted(summary, "coverage.json")
    project.write("out/3/junit.xml", "<testsuites><testsuite>")
    with pytest.raises(UsageError, match=r"out/3/junit\.xml"):
        import_results([Path("out")])


def test_a_folder_with_two_formats_needs_a_choice(project, imported):
    project.write("out/r.xml", junit(case("a")))
    project.write("out/r.json", json.dumps(samples.ctrf({"name": "a", "status": "passed"})))

    with pytest.raises(UsageError, match="several formats"):
        import_results([Path("out")])
    assert outcomes(import_results([Path("out")], format="ctrf").summary) == {"a": "P"}


def test_a_harbor_job_is_read_by_its_trials_and_a_lost_one_is_noticed(project, imported):
    job = {"n_total_trials": 2, "stats": {}, "finished_at": "2026-01-01"}
    verifiers_own = samples.ctrf({"name": "unit", "status": "failed"})
    project.write("job/result.json", json.dumps(job))
    project.write("job/a__x/result.json", json.dumps(samples.harbor()))
    project.write("job/a__x/verifier/ctrf.json", json.dumps(verifiers_own))

    summary = import_results([Path("job")]).summary

    assert (outcomes(summary), rules(summary)) == ({"a": "P"}, {"incomplete"})


def test_the_same_results_are_never_counted_twice(project, imported):
    timed = junit(case("a"), suite='timestamp="2026-01-01T10:00:00"')
    row = samples.promptfoo_row(id="row-1")
    path = project.write("r.csv", "case,passed\na,1\n")

    for twice in (
        lambda: import_results([path, Path("r.csv")]),
        lambda: imported(timed, timed),
        lambda: imported(samples.promptfoo(row), [row]),
    ):
        with pytest.raises(UsageError, match="would count twice"):
            twice()


def test_two_definitions_of_a_case_are_not_pooled(imported):
    logs = [samples.inspect_log(samples.inspect_sample("a", target=t)) for t in "xy"]

    with pytest.raises(UsageError, match="another input or expectation"):
        imported(*logs)


@pytest.mark.parametrize(
    ("content", "format", "cause"),
    [
        ("", None, "is empty"),
        ("Traceback (most recent call last):", None, "no format that nofluke reads"),
        ('{"a": 1}', None, "no format that nofluke reads"),
        ('{"a":' * 500 + "1" + "}" * 500, None, "nested deeper"),
        (junit(), "ctrf", "is in the format junit"),
        (junit(), "junti", 'Did you mean "junit"'),
    ],
    ids=range(6),
)
def test_what_is_no_report_is_refused(project, imported, content, format, cause):
    with pytest.raises(UsageError, match=cause):
        imported(content, format=format)

    assert not (project.path / ".nofluke").exists()


LOG = samples.inspect_log(
    samples.inspect_sample("a", events=[{"event": "model", "retries": 1}], error_retries=[])
)
DOCUMENTS = [
    samples.ctrf({"name": "a", "status": "passed", "retries": 1, "filePath": "/a/b.js"}, tests=1),
    samples.vitest({"title": "t", "status": "passed", "failureMessages": ["Error: x"]}),
    samples.promptfoo(samples.promptfoo_row(score=1, cost=0.1)),
    LOG,
    {"cases": [samples.pydantic_case("a", True, inputs="x")], "failures": []},
    samples.harbor(raised="AgentTimeoutError", id="x", source="s"),
    {"case": "a", "trial": 1, "passed": True, "score": 1, "error": None, "group": "g"},
    {"case": "a", "passed": True, "seconds": 1, "input_tokens": 2, "steps": 3, "input": "x"},
    samples.harbor_job({"1.0": ["a__x"]}, {"AgentTimeoutError": ["b__x"]}),
    {"results": [samples.terminal_bench_trial(instruction="x", agent_started_at="2026-01-01")]},
    samples.lm_eval_row(acc=1.0, f1=0.5),
]
FILES = [
    *(json.dumps(document).encode() for document in DOCUMENTS),
    junit(case("a", "<flakyFailure/>"), case("b", "<error/>")).encode(),
    samples.inspect_archive(LOG),
]
ODD_VALUES = [None, True, -1, 10**400, 1e308, float("nan"), "", "\ud83d", "\0", [], [None], {}]


def read(content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "report").write_bytes(content)
        [report] = read_reports([Path(folder, "report")])
    combined = CombinedReports([report])
    trials = list(combined.trials())
    assert all(trial.case in combined.cases for trial in trials)
    return trials


@pytest.mark.parametrize("content", FILES, ids=range(len(FILES)))
def test_a_file_cut_short_anywhere_is_refused(content):
    assert read(content)
    for length in range(0, len(content), 7):
        with pytest.raises(UsageError):
            read(content[:length])


@settings(max_examples=400)
@given(content=st.sampled_from(FILES), at=st.floats(0, 1), junk=st.binary(min_size=1, max_size=3))
def test_damaged_bytes_are_read_or_refused_and_never_crash(content, at, junk):
    start = int(at * len(content))

    with suppress(UsageError):
        read(content[:start] + junk + content[start + len(junk) :])


def with_one_value_replaced(value, odd):
    yield odd
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: new} for new in with_one_value_replaced(value[key], odd))
    elif isinstance(value, list) and value:
        yield from ([new] for new in with_one_value_replaced(value[0], odd))


@pytest.mark.parametrize("document", DOCUMENTS, ids=range(len(DOCUMENTS)))
def test_an_odd_value_anywhere_is_read_or_refused_and_never_crashes(document):
    for odd in ODD_VALUES:
        for changed in with_one_value_replaced(document, odd):
            with suppress(UsageError):
                read(json.dumps(changed).encode())


def test_a_table_loads_no_other_importer(project):
    project.write("r.csv", "case,passed\na,true\n")
    script = (
        "import pathlib, sys; from nofluke.importers.registry import read_report;"
        "read_report(pathlib.Path('r.csv')); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=project.path, text=True)
    modules = {f"nofluke.importers.{module}" for module in IMPORTERS.values()}
    assert modules.intersection(loaded.split()) == {"nofluke.importers.table"}
