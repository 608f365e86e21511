"""A suite means what it says, and its hashes are those that stored baselines know."""

import csv
import io
import pickle

import pytest
from support.suites import ECHO, problems, run

from nofluke.formats.digest import short_digest
from nofluke.suite.loader import load_suite

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'7' * 64}\nsize 250000\n"


def suite_of(project, name, content=None):
    project.write("nofluke.toml", f'cases = "{name}"\n[target]\npython = "agent:answer"\n')
    project.write("agent.py", ECHO)
    if content is not None:
        project.write(name, content)
    return project.path / "nofluke.toml"


def loaded(project, name, content=None):
    return load_suite(suite_of(project, name, content)).cases["a"]


def table(**cells):
    text = io.StringIO()
    csv.writer(text).writerows(zip(*({"id": "a", "input": "x"} | cells).items(), strict=True))
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        (
            "c.yaml",
            "c.yaml",
            "- id: a\n  input: x\n  expect:\n    must_not_contain: |\n      5-7\n",
        ),
        (
            "c.yaml",
            "c.yaml",
            "- id: a\n  input: x\n  expect:\n    must_not_contain:\n    - >\n      5-7\n",
        ),
        ("c", "c/a/case.toml", 'input = "x"\n[expect]\nmust_not_contain = """\n5-7\n"""\n'),
    ],
)
def test_a_blocks_last_newline_is_in_the_hash_and_not_in_the_phrase(project, name, file, content):
    project.write(file, content)

    case = loaded(project, name)

    assert case.expect == {"must_not_contain": ["5-7"]}
    assert case.hash == short_digest(["x", {"must_not_contain": ["5-7\n"]}])


def test_a_newline_that_is_spelt_out_stays(project):
    case = loaded(project, "c.yaml", '- id: a\n  input: |\n    x\n  expect: {regex: "a\\n"}\n')

    assert (case.input, type(case.input), case.expect) == ("x\n", str, {"regex": ["a\n"]})


@pytest.mark.parametrize(
    ("column", "cell", "meant", "hashed"),
    [
        ("must_not_contain", "[404, 1.10]", ["404", "1.10"], None),
        ("must_not_contain", "('5-7', 'never')", ["5-7", "never"], None),
        ("must_not_contain", "('5-7',)", ["5-7"], None),
        ("redacted", "{'a', \"b\"}", ["a", "b"], None),
        ("must_contain", 'c("a", "b")', ["a", "b"], None),
        ("in_order", "['a', 2]", ["a", "2"], None),
        ("must_not_contain", " no ", [" no "], ["no"]),
        ("must_not_contain", "5-7 ", ["5-7"], ["5-7"]),
        ("forbidden_tools", "[rm, drop]", ["rm", "drop"], ["[rm", "drop]"]),
        ("forbidden_tools", "('rm', 'drop')", ["rm", "drop"], ["('rm'", "'drop')"]),
        ("equals", '{"a": 1}', {"a": 1}, '{"a": 1}'),
        *(
            ("must_contain", phrase, [phrase], None)
            for phrase in ("[1]", "(3, 4)", "[a](b, c)", '"a": "b", "c": "d"', '"hi"', "a, b")
        ),
        ("must_not_contain", '{"a": 1, "b": 2}', ['{"a": 1, "b": 2}'], None),
        ("regex", "[a, b]", ["[a, b]"], None),
    ],
)
def test_what_a_cell_means_and_what_is_hashed(project, column, cell, meant, hashed):
    case = loaded(project, "c.csv", table(**{column: cell}))

    assert case.expect == {column: meant}
    assert case.hash == short_digest(["x", {column: hashed or [cell]}])


def test_a_cell_that_may_be_a_list_is_refused(project):
    cells = ["[5-7, never]", '"5-7", "never"', "'a'; 'b'", "(a, b)", "{a,b}", "[404]", '["a", "b"']
    cells += ["[a|b]", "- 5-7\n- never"]
    rows = [
        table(id=str(n), must_not_contain=cell).split("\r\n", 1) for n, cell in enumerate(cells)
    ]
    suite_of(project, "c.csv", "\n".join([rows[0][0], *(row for _, row in rows)]))

    assert problems(project).count("could also be one phrase") == len(cells)


def test_a_list_of_digits_that_may_be_the_wanted_output_is_refused(project):
    suite_of(project, "c.csv", table(must_contain="[1, 2, 3]"))

    assert "c.csv:2: the list [1, 2, 3] could also be one phrase" in problems(project)


def test_inputs_keep_their_spaces_and_columns_their_names(project):
    content = 'id,input.userName,input.code,INPUT.LOCALE,regex\na,Kim,    x = 1," en ",x\n'

    case = loaded(project, "c.csv", content)

    assert case.input == {"userName": "Kim", "code": "    x = 1", "locale": " en "}
    tidied = {"username": "Kim", "code": "x = 1", "locale": "en"}
    assert case.hash == short_digest([tidied, {"regex": ["x"]}])
    copy = pickle.loads(pickle.dumps(case.input))
    assert (copy["username"], copy.get("username"), copy.get("other")) == ("Kim", "Kim", None)


@pytest.mark.parametrize("header", ["id,input,must_contain", "id , input , must_contain"])
def test_spaces_that_line_a_table_up_are_no_part_of_a_cell(project, header):
    case = loaded(project, "c.csv", f'{header}\na, why , "x, y"\n')

    assert (case.input, case.expect) == ("why", {"must_contain": ["x, y"]})


def test_a_tables_equals_heeds_tolerance_and_ignore_fields(project):
    rows = ["id;input;equals;tolerance;ignore_fields", "a;3.141;3,14;0,01;", "b;3.2;3,14;0,01;"]
    suite_of(project, "c.csv", "\n".join([*rows, 'c;{"a":1,"t":5};{"a":1,"t":9};;t']))

    ran = run(project, repeats=1)

    assert [ran.trial(name)["outcome"] for name in "abc"] == ["pass", "fail", "pass"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", table(tool_order="find, refund", max_tool_calls="2.0", exact="TRUE")),
        ("c.csv", table(tool_order="find -> refund", max_tool_calls="2", exact="yes")),
        ("c.csv", table(tool_order='["find", {"name": "refund"}]', max_tool_calls="2", exact="1")),
        (
            "c.yaml",
            "- {id: a, input: x, expect: {tool_order: [find, refund], "
            "max_tool_calls: 2, exact: yes}}",
        ),
    ],
)
def test_the_tool_checks_and_exact_in_tables_and_documents(project, name, content):
    order = [{"name": "find"}, {"name": "refund"}]

    expect = loaded(project, name, content).expect

    assert expect == {"tool_order": order, "max_tool_calls": 2, "exact": True}


@pytest.mark.parametrize(
    "file",
    ["c/a/input.txt", "c/a/workspace/data.bin", "c/a/verify.sh", "c/more.jsonl", "c/more.csv"],
)
def test_a_git_lfs_pointer_is_not_taken_for_its_file(project, file):
    project.write("c/a/case.yaml", "expect: {command: sh verify.sh}")
    project.write("c/a/input.txt", f"What is this?\n{POINTER}")
    project.write(file, POINTER.replace("\n", "\r\n"))
    suite_of(project, "c")

    [first, fix] = problems(project).splitlines()

    assert first == f"{file}: is a Git LFS pointer, and not the file itself"
    assert "git lfs pull" in fix
