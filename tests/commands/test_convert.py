"""`init --cases` with another tool's file."""

import json
import re
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.grading import outcome

import nofluke
from nofluke.commands.init.convert import convert_cases
from nofluke.commands.init.drafts import Draft, Wanted
from nofluke.formats.document import at_line

ECHO = "def answer(text):\n    return str(text)\n"
ASKED = [{"role": "user", "content": "q"}]


def converted(here, name, content):
    here.write(name, dedent(content) if isinstance(content, str) else content)
    done = convert_cases(Path(name))
    return list(map(json.loads, done.checked.splitlines())), "\n".join(done.remarks)


def without_ids(cases):
    return [{key: value for key, value in case.items() if key != "id"} for case in cases]


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        (
            "sheet.csv",
            "Our evals\n\n;Question/Issue;Answer (gold);Solution\n0;q;a, b;x\n".encode("utf-16"),
            {"input": "q", "reference": "a, b", "metadata": {"Solution": "x"}},
        ),
        (
            "ragas.jsonl",
            [{"question": "q", "answer": "old", "ground_truth": 12}],
            {"input": "q", "reference": "12", "metadata": {"answer": "old"}},
        ),
        (
            "openai.jsonl",
            [{"input": ASKED, "ideal": ["x", "y"]}],
            {"input": ASKED, "reference": "x", "expect": {"contains_any": ["x", "y"]}},
        ),
        (
            "inspect.csv",
            'input,target,choices,metadata\nq,B,"[""u"", ""v""]","{""k"": 1}"\n',
            {
                "input": {"choices": ["u", "v"], "input": "q"},
                "reference": "B",
                "metadata": {"k": 1},
            },
        ),
        (
            "goldens.json",
            '{"goldens": [{"input": "q", "actual_output": null, "expected_output": "a", "context": '
            '["c"], "additional_metadata": {"k": 1}, "expected_tools": [{"name": "look"}]}]}',
            {
                "input": "q",
                "reference": "a",
                "expect": {"must_contain": ["a"], "tool_called": ["look"]},
                "metadata": {"context": ["c"], "k": 1},
            },
        ),
        (
            "ours-with-more.csv",
            "id,input,reference,must_not_contain,must_pass,owner\nx,q,r,\"['a', 'b']\",yes,me\n",
            {
                "input": "q",
                "reference": "r",
                "expect": {"must_not_contain": ["a", "b"]},
                "must_pass": "yes",
                "metadata": {"owner": "me"},
            },
        ),
        (
            "pydantic.yaml",
            """
            cases:
            - {inputs: {n: 1.50}, expected_output: [1], evaluators: [LLMJudge: is kind]}
            evaluators: [EqualsExpected, Contains: {value: a.b, case_sensitive: false}]
            """,
            {
                "input": {"n": 1.5},
                "reference": [1],
                "expect": {"judge": ["is kind"], "equals": [1], "regex": [r"(?i)a\.b"]},
            },
        ),
        (
            "promptfoo.csv",
            'q,__expected1,__expected2,__metadata:k[]\nhi,"contains-any: a, b",Note: c,"u,v"\n',
            {
                "input": "hi",
                "expect": {"contains_any": ["a", "b"], "equals": "Note: c"},
                "metadata": {"k": ["u", "v"]},
            },
        ),
    ],
)
def test_each_format_becomes_our_case(here, name, content, wanted):
    cases, _ = converted(here, name, content)

    assert without_ids(cases) == [{"expect": {"must_contain": [wanted.get("reference")]}} | wanted]


def test_no_check_gets_weaker_in_silence(here):
    rubrics = "[{type: g-eval, value: kind}, {type: llm-rubric, value: short, rubricPrompt: Harsh}]"
    (case,), said = converted(here, "tests.yaml", f"- {{vars: {{q: hi}}, assert: {rubrics}}}")
    assert case["expect"] == {"judge": [{"rubric": "kind", "threshold": 0.7}, "short"]}
    assert "rubricPrompt: tests.yaml:1" in said

    dataset = "cases: [{inputs: q, expected_output: [], evaluators: [EqualsExpected]}]"
    assert [case["expect"] for case in converted(here, "set.yaml", dataset)[0]] == [{"equals": []}]


@pytest.mark.parametrize(
    ("name", "content", "expect", "listed"),
    [
        (
            "a.csv",
            "q,__expected,__expected_tone,__metric\nhi,contains:a,not-contains:b,m\n",
            {"must_contain": ["a"], "must_not_contain": ["b"]},
            None,
        ),
        (
            "a.csv",
            "q,__expected,__config:__expected:threshold\nhi,llm-rubric:kind,0.9\n",
            {"judge": ["kind"]},
            "config:__expected:threshold: a.csv:2",
        ),
        (
            "a.yaml",
            "- {vars: {q: hi}, assert: [{type: llm-rubric, value: kind, threshold: 0.1}]}",
            {"judge": ["kind"]},
            None,
        ),
        (
            "a.yaml",
            "- {vars: {q: hi}, assert: [{type: equals, value: a}], asserts: [{type: is-json}]}",
            {"equals": "a"},
            "asserts: a.yaml:1",
        ),
        (
            "a.yaml",
            "defaultTest: file://more.js\ntests: {vars: {q: hi}, assert: {type: equals, value: a}}",
            {"equals": "a"},
            "from code or an address: a.yaml:1",
        ),
        (
            "a.jsonl",
            [{"question": "q", "expected": {"a": 1}, "json_fields": {"b": 2}}],
            {"json_fields": {"b": 2}},
            "a second json_fields: a.jsonl:1",
        ),
    ],
)
def test_an_assertion_is_kept_whole_or_listed_and_tagged(here, name, content, expect, listed):
    (case,), said = converted(here, name, content)

    assert (case["expect"], case.get("tags")) == (expect, listed and ["partly-converted"])
    assert listed in said if listed else "Not converted" not in said


@pytest.mark.parametrize("assertion", ["{type: is-json}", "{type: equals, value: {a: 1}}"])
def test_json_in_a_fence_fails_as_it_did_in_promptfoo(here, assertion):
    (case,), _ = converted(here, "a.yaml", f"- {{vars: {{q: hi}}, assert: [{assertion}]}}")

    outputs = (' {"a": 1}', '```json\n{"a": 1}\n```')
    assert [outcome(case["expect"], each) for each in outputs] == ["pass", "fail"]


def test_promptfoo_is_followed_as_far_as_it_is_data(here):
    here.write("more/a.csv", "city\nOslo\n")
    here.write("city.txt", "Bern\n")
    cases, said = converted(
        here,
        "promptfooconfig.yaml",
        """\
        assertionTemplates: {named: {type: contains, value: "{{ city }}"}}
        defaultTest: {assert: [$ref: "#/assertionTemplates/named"]}
        tests:
          - file://more/*.csv
          - file://generate.py
          - vars: {city: [Rome, "file://city.txt"]}
            assert:
              - {type: python, value: "open('ran', 'w')"}
              - {type: llm-rubric, value: "{{ lipsum.__globals__.os.mkdir('ran') }}"}
              - {type: regex, value: "("}
              - {type: equals, value: x, transform: output.a}
              - {type: assert-set, assert: [{type: not-contains, value: 7}]}
        """,
    )

    assert [(case["input"], case["expect"], case.get("tags")) for case in cases] == [
        ("Oslo", {"must_contain": ["Oslo"]}, None),
        ("Rome", {"must_contain": ["Rome"], "must_not_contain": ["7"]}, ["partly-converted"]),
        ("Bern", {"must_contain": ["Bern"], "must_not_contain": ["7"]}, ["partly-converted"]),
    ]
    assert re.findall(r"promptfooconfig.yaml:(\d+)", said) == ["5", "8", "9", "10", "11"]
    assert not Path("ran").exists()


PHRASES = st.lists(st.text("aAb.", min_size=1, max_size=2), min_size=1, max_size=2)
KINDS = st.sampled_from(["must_contain", "contains_any", "must_not_contain"])


@settings(max_examples=150)
@given(st.lists(st.builds(Wanted, KINDS, PHRASES, st.booleans()), min_size=1), st.text("aAb.\n"))
def test_merged_assertions_hold_exactly_when_each_does(assertions, output):
    def holds(check, phrases, ignore_case):
        found = [p.lower() in output.lower() if ignore_case else p in output for p in phrases]
        return {"must_contain": all(found), "contains_any": any(found)}.get(check, not any(found))

    expect = Draft(at_line({}, Path(), 1), {}, assertions).expect()

    assert (outcome(expect, output) == "pass") == all(holds(*each) for each in assertions)


def test_a_made_id_stays_when_rows_move_and_no_two_are_alike(here):
    rows = ["Why?,one", "Why?,two", "How?,three", "How?,three", "你好,four"]
    ids = []
    for order in (rows, ["New?,five", *(row.replace("好", "好\u00a0") for row in rows[::-1])]):
        cases, _ = converted(here, "qa.csv", "\n".join(["question,answer", *order]))
        ids.append({case["id"]: case["reference"] for case in cases})

    assert len(ids[0]) == 5
    assert ids[0].items() < ids[1].items()


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "id,input,equals,must_not_contian\na,b,c,d\n", 'Did you mean "must_not_contain"'),
        ("a.csv", "Frage,Antwort\na,b\n", "no column is named as the input"),
        ("a.json", '[{"title": "a", "answer": "b"}]', "none of these names the input: title"),
        ("a.jsonl", '{"input": "q", "ideal": "a"}\n{"input"\n', "a.jsonl:2: not valid JSON"),
        ("a.yaml", "tests: file://a.yaml", "includes itself"),
        ("a.yaml", "tests: file://absent.csv", 'no file matches "absent.csv"'),
        ("a.yaml", "tests: https://example.invalid/a.csv", "an address: a.yaml:1"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(here, name, content, said):
    with pytest.raises(nofluke.UsageError, match=re.escape(said)):
        converted(here, name, content)


def test_a_table_goes_from_init_to_a_verdict_and_is_left_alone(project):
    project.write("app.py", ECHO)
    rows = [{"input": "it is 4", "target": "4", "command": "touch ran"}, {"input": "no answer"}]
    source = project.write("cases.jsonl", rows)
    before = source.read_bytes()
    said = project.nofluke("init", "--function", "app:answer", "--cases", source).text
    run = project.nofluke("run", "--json").json

    assert (run["verdict"], len(run["cases"]), source.read_bytes()) == ("pass", 1, before)
    assert "`must_contain`" in said and "one or two characters" in said
    assert "no check: cases.jsonl:2" in said
    assert "no answer" in (project.path / "cases-without-checks.jsonl").read_text()


def test_cases_with_no_check_are_kept_but_cannot_pass(project):
    project.write("app.py", ECHO)
    project.write("g.jsonl", [{"input": f"q{n}"} for n in range(60)])
    done = project.nofluke("init", "--function", "app:answer", "--cases", "g.jsonl")
    refused = project.nofluke("run")

    assert (done.code, "cannot run yet" in done.text, refused.code) == (0, True, 2)
    assert refused.text.count("no check") == 1 and "60 places" in refused.text


def test_a_rubric_gets_a_blocking_judge_on_the_models_server(project):
    project.write("t.csv", "q,__expected\nhi,grade: greets {q}\n")
    project.nofluke(
        "init", "--model", "m", "--base-url", "http://127.0.0.1:9/v1", "--cases", "t.csv"
    )
    config = (project.path / "nofluke.toml").read_text()

    assert re.search(r"\[judge\]\nblocking = true\n.*\[judge.openai\]\nmodel = \"m\"", config, re.S)


@pytest.mark.parametrize(
    ("name", "content", "user"),
    [
        ("a.jsonl", [{"input": "q", "user": {"says": ["x"]}, "owner": "o"}], {"says": ["x"]}),
        ("b.csv", "input,user.goal,user.facts,owner\nq,g,f,o\n", {"goal": "g", "facts": "f"}),
        ("c.jsonl", [{"input": "q", "user": {"name": "n"}, "owner": "o"}], None),
        ("d.csv", "input,user,user.name,owner\nq,u,n,o\n", None),
    ],
)
def test_a_conversation_stays_one_and_any_other_user_is_metadata(here, name, content, user):
    here.write(name, content)
    [case] = map(json.loads, convert_cases(Path(name)).unchecked.splitlines())

    assert case.get("user") == user and ("user" in case["metadata"]) == (user is None)
