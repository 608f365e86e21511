"""`[expect]`, `contains_any` and `[checks]`."""

import pytest
from support.grading import outcome
from support.suites import case, problems, run, write_suite

from nofluke.suite.loader import load_suite

AGENT = """
from pathlib import Path
from nofluke import Grade

def answer(text):
    Path("called").touch()
    return text

def longer(output, least, context):
    return Grade(len(output) > least, len(output) / 10, f"{len(output)} for {context.reference}")

async def gives(output, what):
    odd = {"text": Grade("no"), "nan": Grade(True, float("nan")), "bare": Grade(False)}
    return odd.get(what, what)

def no_argument(output, context):
    return True
"""
CHECKS = '[checks]\nlonger = "agent:longer"\njson = "agent:gives"\n'


def hashes(project):
    return [each.hash for each in load_suite(project.path / "nofluke.toml").cases.values()]


def test_contains_any_needs_one_phrase():
    found = [outcome({"contains_any": ["sorry", "it's"]}, said) for said in ("it\u2019s", "no", "")]

    assert found == ["pass", "fail", "fail"]


def test_the_suites_checks_and_a_cases_own_must_all_hold(project):
    own = {"contains_any": ["tea", "milk"]}
    cases = [case(text, text, own) for text in ("SORRY, tea", "sorry", "tea")]
    cases += [{"id": "bare", "input": "thanks"}, case("strict", "SORRY", {"ignore_case": False})]
    shared = '[expect]\ncontains_any = ["sorry", "thanks"]\nignore_case = true'
    write_suite(project, cases, top="repeats = 1", tables=shared)
    ran = run(project)

    assert [each["id"] for each in cases if ran.counts(each["id"])[0]] == ["SORRY, tea", "bare"]
    assert "thanks" not in str(ran.summary)


def test_moving_a_check_to_the_suite_keeps_the_hash_and_editing_it_does_not(project):
    found = []
    for own, shared in (({"regex": "a"}, ""), ({}, 'regex = "a"'), ({}, 'regex = "b"')):
        write_suite(
            project, [case("a", expect={"equals": "x"} | own)], tables=f"[expect]\n{shared}"
        )
        found += hashes(project)

    assert found[0] == found[1] != found[2]


def test_own_checks_are_graded_scored_and_explained(project):
    results = {True: "pass", False: "fail", None: "error", 1.5: "error"}
    results |= {"text": "error", "nan": "error", "bare": "fail"}
    cases = [case(str(given), expect={"json": given}) for given in results]
    cases += [case(text, text, {"longer": 3}, reference="R") for text in ("ab", "abcdef")]
    tables = CHECKS + '[gate.limits]\nlonger = "-0.1"\nscore = "-0.1"'
    write_suite(project, cases, AGENT, top="repeats = 1", tables=tables)
    ran = run(project)

    assert {given: ran.trial(str(given))["outcome"] for given in results} == results
    assert (ran.counts("ab"), ran.counts("abcdef")) == ((0, 1, 0), (1, 0, 0))
    assert [ran.summary["metrics"][name]["now"] for name in ("longer", "score")] == [0.4, 0.4]
    assert "longer: 0.60: 6 for R" in project.nofluke("show", "abcdef", "--trial", 1).text


def test_a_fall_in_an_own_score_crosses_its_limit(project):
    cases = [case(str(n), "abcdefgh", {"longer": 1}) for n in range(6)]
    tables = CHECKS + '[gate.limits]\nlonger = "-0.1"'
    write_suite(project, cases, AGENT, tables=tables)
    before = run(project)
    write_suite(project, cases, AGENT.replace("return text", "return text[:3]"), tables=tables)
    after = project.nofluke("run", "--baseline", before.folder)

    assert (before.code, after.code) == (0, 1)
    assert "longer" in after.text


def test_a_table_gives_an_own_check_typed_arguments(project):
    write_suite(project, [], AGENT, tables=CHECKS)
    config = (project.path / "nofluke.toml").read_text().replace("jsonl", "csv")
    project.write("nofluke.toml", config)
    cells = {"FALSE": False, "2,5": 2.5, "007": "007", "['a']": ["a"], "x y": "x y"}
    project.write("cases.csv", "id;input;JSON\n" + "".join(f"{c};q;{c}\n" for c in cells))
    loaded = load_suite(project.path / "nofluke.toml").cases

    assert {name: each.expect["json"]["argument"] for name, each in loaded.items()} == cells


def test_an_own_checks_source_and_reference_define_its_case(project):
    found = set()
    for agent, reference in ((AGENT, "a"), (AGENT, "b"), (AGENT.replace("/ 10", "/ 9"), "a")):
        cases = [case("a", expect={"longer": 1}, reference=reference)]
        write_suite(project, cases, agent, tables=CHECKS)
        found.update(hashes(project))

    assert len(found) == 3


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ('[checks]\nunused = "absent:f"', 'nofluke.toml:10: there is no module "absent"'),
        ('[checks]\nf = "agent:no_argument"', "take (output, argument)"),
        ('[checks]\nequals = "agent:longer"', 'already uses the name "equals"'),
        (CHECKS + "[expect]\nlongr = 1", 'Did you mean "longer"?'),
        ('[expect]\njson_schema = "absent.json"', "nofluke.toml:10: json_schema: there is no"),
    ],
)
def test_a_mistake_is_refused_before_any_call(project, tables, said):
    write_suite(project, [case("a")], AGENT, tables=tables)

    assert said in problems(project)
    assert not (project.path / "called").exists()


def test_the_base_does_not_excuse_a_fault_in_a_file_that_an_own_check_loads(project):
    tables = '[checks]\nlisted = "checks:listed"\n[gate]\nagainst = "auto"'
    write_suite(project, [case("a", expect={"listed": True})], tables=tables)
    project.write(".gitignore", "__pycache__\n")
    project.write("checks.py", "import words\ndef listed(o, a):\n    return o in words.ALL\n")
    project.write("words.py", "ALL = ['ok']\n")
    project.commit()
    project.git("switch", "-c", "change")
    project.write("words.py", "ALL = ['other']\n")
    project.commit()
    done = project.nofluke("run")

    assert done.code != 0
    assert "words.py" in done.text
