"""pandas' index, and one mistake on many rows."""

import pytest
from support.suites import case, problems, run, write_suite

from nofluke.model.errors import Problem, UsageError, raise_problems


def with_table(project, text):
    write_suite(project, [])
    project.write("nofluke.toml", 'cases = "c.csv"\n[target]\npython = "agent:answer"')
    project.write("c.csv", text)


def test_an_index_of_numbers_is_read_past_and_one_of_names_is_not(project):
    with_table(project, ",Unnamed: 0,id,input,equals\n0,0,a,x,x\n1,1,,,\n")
    assert run(project).counts("a") == (3, 0, 0)

    with_table(project, ",id,input,equals\nfirst,a,x,x\n")
    assert "index=False" in problems(project)


def test_one_mistake_on_every_row_is_told_once_with_advice_that_fits(project):
    write_suite(project, [{"input": str(n), "expected_output": "a"} for n in range(100)])
    said = problems(project)

    assert said.count('"expected_output" (the same in 100 places') == 1
    assert "--cases cases.jsonl` converts it" in said and len(said.splitlines()) < 10

    write_suite(project, [case("fine"), *(case(str(n), timeout=f"{n}s") for n in range(30))])
    first, _ = problems(project).splitlines()
    assert first.startswith("cases.jsonl:2:") and "30 places" in first


def test_the_count_of_further_problems_survives_being_raised_again():
    with pytest.raises(UsageError) as first:
        raise_problems([Problem(f"mistake {n}") for n in range(80)])
    with pytest.raises(UsageError, match="and 31 more"):
        raise_problems([Problem("another"), *first.value.problems])
