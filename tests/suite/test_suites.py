import json
import shutil

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.clock import TODAY
from support.suites import ECHO, case, problems, run, write_suite

from nofluke import UsageError
from nofluke.suite.loader import load_suite

CASES = [
    {"id": "007", "input": "no", "tags": ["a", "b"], "expect": {"equals": "no"}},
    {"id": "é", "input": "v1.10, ok", "must_pass": True, "expect": {"must_contain": ["1.10"]}},
]
CSV = 'id,input,tags,must_pass,equals,must_contain\n007,no,"a, b",,no,\né,"v1.10, ok",,true,,1.10\n'
YAML = """\
- {id: 007, input: no, tags: [a, b], expect: {equals: no}}
- id: é
  input: v1.10, ok
  must_pass: yes
  expect:
    must_contain: 1.10
"""
SEMICOLONS = (
    "Our cases;;;;;\n\n ID ;Input;TAGS;Must Pass;expect.equals;must-contain\n"
    "007;no;a,b;FALSE;no;\n;;;;;\né;v1.10, ok;;1,0;;1.10\n"
)
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n\n" for row in CASES)


def suite_with(project, name, content):
    project.write("nofluke.toml", f'cases = "{name}"\n[target]\npython = "agent:answer"\n')
    project.write("agent.py", ECHO)
    if content is not None:
        project.write(name, content)
    return project.path / "nofluke.toml"


def meaning(path):
    cases = load_suite(path).cases.values()
    return [(c.id, c.input, c.expect, c.hash, c.tags, c.must_pass) for c in cases]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.jsonl", JSONL),
        ("c.json", json.dumps({"cases": CASES}, indent=2)),
        ("c.yaml", YAML),
        ("c.csv", CSV),
        ("c.csv", SEMICOLONS),
        ("c.tsv", SEMICOLONS.replace(";", "\t")),
    ],
)
def test_every_format_and_way_of_saving_gives_the_same_cases(project, name, text, encoding):
    clean = meaning(suite_with(project, "clean.jsonl", CASES))

    assert meaning(suite_with(project, name, text.replace("\n", "\r\n").encode(encoding))) == clean


def test_a_folder_for_each_case(project):
    clean = meaning(suite_with(project, "clean.jsonl", CASES))
    project.write("cases/007/case.toml", 'tags = ["a", "b"]\n[expect]\nequals = "no"')
    project.write("cases/007/input.txt", "no\n")
    project.write("cases/é/case.json", json.dumps(CASES[1]))

    assert meaning(suite_with(project, "cases", None)) == clean
    project.write("cases/forgotten/input.txt", "x")
    assert "cases/forgotten: has no case file" in problems(project)


def test_all_of_a_files_errors_come_at_once_with_their_lines(project):
    rows = [case("a"), case("a"), {"id": "b", "input": "x"}, case("c", tag=["x"])]
    rows += [case("d", expect={"must_contian": "x"}), case("e", expect={"regex": "("})]
    suite_with(project, "cases.jsonl", "\n".join([*map(json.dumps, rows), "{broken"]))

    done = project.nofluke("run")

    assert (done.code, "Traceback" in done.err) == (2, False)
    for said in (
        'cases.jsonl:2: the id "a" is already used at cases.jsonl:1',
        "cases.jsonl:3: the case has no check",
        'cases.jsonl:4: unknown key "tag" Did you mean "tags"?',
        'cases.jsonl:5: unknown key "expect.must_contian" Did you mean "must_contain"?',
        "cases.jsonl:6: expect.regex:",
        "cases.jsonl:7: not valid JSON",
    ):
        assert said in done.text


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)
ONE = "- id: a\n  input: x\n  expect:\n"


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        (
            "c.yaml",
            ONE + "    equals: x\n    equals: y\n",
            'c.yaml:5: the key "equals" stands twice',
        ),
        ("c.yaml", ONE + "    equal: x\n", 'c.yaml:4: unknown key "expect.equal"'),
        ("c.yaml", ONE + "    json_fields: {v: 1.10}\n", "1.10 could be text or a number"),
        ("c.yaml", ONE + "    must_contain: []\n", "c.yaml:4: expect.must_contain"),
        ("c.yaml", ONE + "    must_contain:\n", "the case has no check"),
        ("c.yaml", ONE + "    command: make && make test\n", "no shell runs this"),
        ("c.yaml", ONE + "    judge: is polite\n", "there is no judge"),
        ("c.yaml", ONE + "    json_schema: {type: nope}\n", "json_schema cannot be used"),
        ("c.yaml", ONE + "    json_schema: {$ref: 'http://127.0.0.1:9/s'}\n", "outside the schema"),
        ("c.yaml", BOMB, "aliases expand past the limit"),
        ("c.yaml", "&a [*a]", "aliases expand past the limit"),
        ("c.yaml", "- " * 100_000, "nested deeper than the limit"),
        ("c.json", "[" * 100_000, "nested deeper than the limit"),
        (
            "c.json",
            '[\n{"id": "a", "input": "x",\n "expekt": {}}]',
            'c.json:3: unknown key "expekt"',
        ),
        ("c.jsonl", '{"id": "a", "id": "b"}', 'the key "id" stands twice'),
        ("c.jsonl", "x" * 17_000_000, "c.jsonl:1: the line is over the limit"),
        ("c.csv", "id,input,equals\na,caf\xe9,x\n".encode("cp1252"), "c.csv:2: is not valid UTF-8"),
        ("c.csv", "id,input,equal\na,x,x\n", 'Did you mean "equals"?'),
        ("c.csv", "id,input,equals\na,x,1,5\n", "c.csv:2: a cell is under no column"),
        ("c.csv", "id,input,equals,must_pass\na,x,x,maybe\n", '"maybe" is neither true nor false'),
        ("c.csv", "id;input;redacted\na;x;[\u201ca\u201d, \u201cb\u201d]\n", "c.csv:2: the list"),
        ("c.csv", "id;input;must_not_contain\na;x;['a' 'b']\n", "c.csv:2: the list"),
        ("c.csv", "id;input;equals;timeout\na;x;x;1.200\n", '"1.200" could be 1.2 or 1200'),
        ("c.yaml", ONE + "    forbidden_tools: rm, drop\n", '"rm, drop" is read as one name'),
        ("c.xlsx", "x", "no known case format"),
        ("gone.jsonl", None, 'nofluke.toml:1: no file matches "gone.jsonl"'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_or_ambiguous_input_is_refused_with_its_place(project, name, content, said):
    suite_with(project, name, content)

    assert said in problems(project)


@pytest.mark.parametrize(
    ("top", "tables", "said"),
    [
        ("repeets = 3", "", 'nofluke.toml:3: unknown key "repeets"\n  Did you mean "repeats"?'),
        (
            "",
            "[gate]\nmin_passrate = 1",
            ':10: unknown key "gate.min_passrate"\n  Did you mean "min_',
        ),
        ("", "[gate]\nmin_pass_rate = 92", "less than or equal to 1"),
        ("", "[gate]\nmin_pass_rate = nan", "gate.min_pass_rate"),
        ("", "[gate]\nmin_pass_rate = 0,9", "not valid TOML"),
        ("", '[gate]\nconfirm_budget = "lots"', "confirm_budget"),
        ("repeats = true", "", "repeats: true cannot be used"),
        ('code = "src/*.py"', "", "code: no file matches"),
    ],
)
def test_a_bad_configuration_is_refused(project, top, tables, said):
    write_suite(project, [case("a")], top=top, tables=tables)

    assert said in problems(project)


TEXT = st.text(st.characters(exclude_categories=["Cs"]), min_size=1)
FIXTURE_IS_REUSED = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60
)


@FIXTURE_IS_REUSED
@given(TEXT, TEXT)
def test_any_text_survives_each_document_format(project, text, phrase):
    rows = [case("a", text, {"must_contain": [phrase]})]
    for name, content in {
        "c.jsonl": json.dumps(rows[0], ensure_ascii=False),
        "c.json": json.dumps(rows),
        "c.yaml": yaml.safe_dump(rows, default_style='"'),
    }.items():
        assert meaning(suite_with(project, name, content))[0][1:3] == (text, rows[0]["expect"])


@FIXTURE_IS_REUSED
@given(st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(project, data):
    for name, text in {"c.jsonl": JSONL, "c.yaml": YAML, "c.csv": CSV}.items():
        content = bytearray(text.encode())
        start = data.draw(st.integers(0, len(content)))
        content[start : start + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=4))
        try:
            assert all(
                expect for _, _, expect, *_ in meaning(suite_with(project, name, bytes(content)))
            )
        except UsageError as error:
            assert all(name in problem.place and problem.fix for problem in error.problems)


def test_fingerprints_ignore_order_line_endings_location_and_quarantine(project, tmp_path):
    write_suite(project, [case("a"), case("b")])
    before = run(project).summary
    entry = {"owner": "qa-team", "kind": "wrong_label", "reason": "the label predates the policy"}
    entry["since"] = str(TODAY)
    project.write("cases.jsonl", [case("b", quarantine=entry), case("a")])
    project.write("agent.py", ECHO.replace("\n", "\r\n"))
    project.path = shutil.copytree(project.path, tmp_path / "elsewhere")

    assert run(project).summary["fingerprint"] == before["fingerprint"]

    def changed(**options):
        now = run(project, **options).summary["fingerprint"]
        return [part for part, value in now.items() if value != before["fingerprint"][part]]

    assert changed(settings={"steps": 2}) == ["settings"]
    project.write("agent.py", ECHO + "# edited\n")
    assert changed() == ["code"]
    project.write("cases.jsonl", [case("a"), case("b", "ok?")])
    assert changed() == ["code", "cases"]


def test_a_python_check_is_part_of_its_case_but_the_agent_beside_it_is_not(project):
    def case_hash(agent, check):
        source = f"def answer(x):\n    return {agent}\ndef check(x):\n    return {check}\n"
        write_suite(project, [case("a", expect={"python": "agent:check"})], source)
        return load_suite(project.path / "nofluke.toml").cases["a"].hash

    assert case_hash("x", "True") == case_hash("x + x", "True") != case_hash("x", "False")


def test_the_commit_and_a_dirty_tree_are_recorded(project):
    write_suite(project, [case("a")])
    commit = project.commit()
    run(project, out="results")

    summary = run(project).summary
    assert (summary["commit"], summary["branch"], summary["dirty"]) == (commit, "main", False)
    project.write("agent.py", ECHO + "\n")
    assert run(project).summary["dirty"] is True
    assert "already holds a run" in problems(project, out="results")


def test_filters(project):
    write_suite(project, [case("a", tags=["x"]), case("b"), case("c", tags=["y"])])

    assert list(run(project, tags=["x", "y"]).summary["cases"]) == ["a", "c"]
    assert run(project, cases=["b"]).summary["partial"] is True
    assert run(project, tags=["z"]).rules == ["empty_suite"]
    assert 'has no case "bb"' in problems(project, cases=["bb"])


def test_a_folder_of_suites_gives_each_its_own_modules_and_the_worst_verdict(project):
    for name, said in (("one", "ok"), ("two", "no")):
        agent = "import helper\ndef answer(text):\n    return helper.SAID\n"
        write_suite(project, [case("a", must_pass=True)], agent, at=f"{name}/")
        project.write(f"{name}/helper.py", f"SAID = {said!r}")

    done = project.nofluke("run", "--out", "out")

    assert (done.code, done.out.splitlines()[-1].split()[:4]) == (1, ["FAIL", "1", "of", "2"])
    assert [each["verdict"] for each in run(project).summary["suites"]] == ["pass", "fail"]
    assert (project.path / "out/two/summary.json").is_file()


@pytest.mark.parametrize(
    ("column", "cell", "read"),
    [
        ("must_not_contain", """['5-7', "can't"]""", ["5-7", "can't"]),
        ("must_not_contain", '[ "5-7", "never" ]', ["5-7", "never"]),
        ("must_not_contain", "[REDACTED]", ["[REDACTED]"]),
        ("must_not_contain", "[]", None),
        ("forbidden_tools", "['rm', 'drop']", ["rm", "drop"]),
        ("regex", r"['\\d+', 'days']", [r"\d+", "days"]),
        ("regex", """['"]\\w+['"]""", ["""['"]\\w+['"]"""]),
        ("tolerance", "1,234", 1.234),
    ],
)
def test_cells_as_pandas_and_people_write_them(project, column, cell, read):
    quoted = cell.replace('"', '""')
    path = suite_with(project, "c.csv", f'id;input;equals;{column}\na;x;x;"{quoted}"\n')

    assert load_suite(path).cases["a"].expect.get(column) == read


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("""command = "./agent 'fast" """, "target.command: no closing quotation"),
        ('command = " "', "target.command: it names no program"),
        ('openai = { model = "m", base_url = "http://[127.0.0.1/v1" }', "not an HTTP address"),
        ('openai = { model = "m", base_url = "http://127.0.0.1:PORT" }', "not an HTTP address"),
    ],
)
def test_a_mistyped_target_is_refused(project, target, said):
    write_suite(project, [case("a")], target=target)

    assert said in problems(project)


def test_an_emptied_file_among_others_is_refused(project):
    suite_with(project, "*.jsonl", None)
    project.write("billing.jsonl", [case("a")])
    project.write("safety.jsonl", "")

    assert "safety.jsonl: holds no case" in problems(project)


def test_a_setting_that_is_only_named_like_a_key_is_fingerprinted(project):
    write_suite(project, [case("a")])

    def fingerprints(name):
        runs = (run(project, settings={name: value}) for value in ("date", "price"))
        return {ran.summary["fingerprint"]["settings"] for ran in runs}

    assert (len(fingerprints("sort_key")), len(fingerprints("api_key"))) == (2, 1)


def test_json_output_holds_nothing_that_a_ci_log_acts_on(project):
    name = "###[error]x\u202e"
    write_suite(project, [case(name)])

    done = project.nofluke("run", "--json")

    assert list(done.json["cases"]) == [name]
    assert "##[" not in done.out and "\u202e" not in done.out
