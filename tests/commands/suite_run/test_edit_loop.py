"""`run --failed`, globs in `--case`, and `--dry-run`."""

import pytest
from support.suites import case, problems, run, write_suite

PRICED = """
import nofluke, pathlib
pathlib.Path("loaded").touch()
def answer(text):
    return nofluke.Reply(text, cost_usd=0.5)
"""


def test_a_glob_selects_cases_and_an_id_means_itself(project):
    for at, names in {"a/": ["pay-1", "pay-2", "t[1]", "t1"], "b/": ["other"]}.items():
        write_suite(project, [case(name) for name in names], top="repeats = 1", at=at)

    assert list(run(project, "a", cases=["pay-*", "t[1]"]).summary["cases"]) == [
        "pay-1",
        "pay-2",
        "t[1]",
    ]
    assert [each["suite"] for each in run(project, cases="oth?r").summary["suites"]] == ["b"]
    assert 'has no case "x*"' in problems(project, "a", cases="x*")


def test_failed_follows_each_cases_last_result_and_never_passes_on_nothing(project):
    def failed(*more):
        return project.nofluke("run", "--failed", "--json", *more)

    write_suite(project, [case("a", "no"), case("b", "no"), case("c")], top="repeats = 1")
    assert "there is no earlier run" in failed().err
    run(project)
    run(project, cases="c")
    run(project, max_trials=0)
    assert failed("--dry-run", "--case", "[bc]").json["cases"] == ["b"]

    write_suite(project, [case(name) for name in "abc"], top="repeats = 1")
    assert list(failed().json["cases"]) == ["a", "b"]
    nothing = failed()
    assert (nothing.code, "no case failed" in nothing.err) == (2, True)


def test_a_dry_run_forecasts_and_neither_loads_nor_stores(project):
    write_suite(project, [case("a"), case("b")], PRICED)
    base = project.commit()
    first = project.nofluke("run", "--dry-run", "--json").json
    assert (first["cases"], first["forecast"]["cost_usd"]) == (["a", "b"], None)
    assert project.git("status", "--short", "--ignored") == ""

    run(project)
    assert "that is $3.00." in project.nofluke("run", "--dry-run").out
    forecast = project.nofluke("run", "--dry-run", "--json", "--against", base).json["forecast"]
    assert forecast["trials"] > forecast["planned_trials"] == 10
    assert forecast["cost_usd"] == pytest.approx(forecast["trials"] / 2)
