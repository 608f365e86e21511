import codecs
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.quarantining import FLAGS, REASON, add, day, refusal, release, write_suite

from nofluke.suite.loader import load_suite

CONFIG = 'cases = "{}"\n[target]\npython = "absent:answer"\n[quarantine]\nmax_share = 1\n'
AWKWARD = 'label says "5-7", not: 10 # días; it\'s {wrong} \\ | 返金 🙂'
OTHER = {"cases/z/case.json": '{"input": "z", "expect": {"equals": "z"}}'}

FILES = {
    "plain.jsonl": (
        '{"id": "a", "input": "caf\\u00e9 \u2028 🙂", "expect": {"equals": "1.10"}}\n\n'
        '  { "expect" : {"equals":"}"} , "input":1.50, "id" : "b" }  \n'
        '{"id":"z","input":"x","expect":{"equals":"x"}}\n'
    ),
    "nulls.ndjson": "".join(
        f'{{"id":"{name}","quarantine":null,"input":"x","expect":{{"equals":"x"}}}}\n'
        for name in "abz"
    ),
    "wrapped.json": (
        '{\n\t"cases": [\n\t\t{\n\t\t\t"id": "a",\n\t\t\t"input": "é",\n'
        '\t\t\t"expect": {"equals": "x"}\n\t\t},\n'
        '\t\t{"id": "z", "input": "x", "expect": {"equals": "x"}}, '
        '{"id": "b", "input": "x", "expect": {"equals": "x"}}\n\t]\n}\n'
    ),
    "block.yaml": """\
# Refunds 🙂 é
cases:
  - id: z
    input: &shared 'no'
    expect: &checks {equals: x}

  # about a
  - input: |+
      kept

    id: a   # the id
    # about the checks
    expect:
      must_contain:
      - "x"
  -   input: *shared
      expect: *checks
      id: "b"
""",
    "flow.yml": """\
[ {id: a, input: é, expect: &e {equals: x}},  # first
  {id: z, input: x, expect: {equals: x}},
  { id: b,
    input: x,  # why
    expect: *e, } ]
""",
    "merged.yaml": """\
- &base
  id: z
  input: x
  expect: {equals: x}
- <<: *base
  id: a
- {<<: *base, id: b}
""",
    "titled.csv": (
        'Refund cases\n\nid,input,equals,tags\na,"two\nlines, ""quoted""",x,\n,,,\n'
        'z, "spaced, out", x, t\nb,short,x\n'
    ),
    "columns.csv": (
        '"id";"Quarantine Owner";"quarantine.kind";"quarantine_reason";"quarantine_since";'
        '"input";"equals"\n' + "".join(f'"{name}";"";"";"";"";"x";"x"\n' for name in "azb")
    ),
    "ready.csv": (
        "id,input,equals,quarantine_owner,quarantine_kind,quarantine_reason,quarantine_since,"
        "quarantine_until\na,x,x,,,,,\nz,x,x,,,,,\nb,x,x,,,,,\n"
    ),
    "trailing.tsv": "id\tinput\tequals\t\na\tx, y\tx\t\nz\tx\tx\t\nb\tx\tx\t\n",
    "cases/a/case.yaml": "# a folder case\ninput: >\n  folded\nexpect:\n  equals: x  # why\n",
    "cases/a/case.json": '{\n  "input": "x",\n  "expect": {"equals": "x"}\n}\n',
    "cases/a/case.toml": (
        'input = """\n[quarantine]\nowner = "text"\n"""\n\n[expect]  # why\nequals = "x"\n# end\n'
    ),
}
SAVED = {
    "as typed": lambda text: text.encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "windows": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "mixed": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
}


def write(project, name, content):
    is_folder = name.startswith("cases/")
    project.write("nofluke.toml", CONFIG.format("cases" if is_folder else name))
    for other, text in OTHER.items() if is_folder else ():
        project.write(other, text)
    return project.write(name, content)


def cases(project):
    return load_suite(project.path / "nofluke.toml").cases


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_add_renew_and_release_leave_the_file_byte_for_byte(project, name, saved):
    original = SAVED[saved](FILES[name])
    path = write(project, name, original)
    before = cases(project)
    names = sorted(before.keys() - {"z"})

    for case in names:
        add(case, until=str(day(2)))
    add("a", reason=AWKWARD, owner="no: 1")

    after = cases(project)
    renewed = after["a"].quarantine
    assert (renewed.owner, renewed.reason, renewed.until) == ("no: 1", AWKWARD, day(14))
    assert sorted(case.id for case in after.values() if case.quarantine) == names
    assert [case.hash for case in after.values()] == [case.hash for case in before.values()]
    if saved == "windows":
        assert path.read_bytes().count(b"\n") == path.read_bytes().count(b"\r\n")
    for case in names:
        release(case)
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    "name", ["plain.jsonl", "wrapped.json", "block.yaml", "titled.csv", "cases/a/case.toml"]
)
def test_the_command_line_gives_each_format_back_as_it_was(project, name):
    original = SAVED["windows"](FILES[name])
    path = write(project, name, original)

    added = project.nofluke("quarantine", "add", "a", *FLAGS)
    assert (added.code, cases(project)["a"].quarantine.kind) == (0, "wrong_label")
    assert f'Quarantined "a" in {name}' in added.text

    assert project.nofluke("quarantine", "release", "a", "--json").json["action"] == "released"
    assert path.read_bytes() == original


def test_a_table_with_a_check_of_the_users_own_can_be_edited(project):
    original = b"id,input,refunded\na,x,true\nz,x,12\n"
    path = project.write("own.csv", original)
    project.write("nofluke.toml", CONFIG.format("own.csv") + '[checks]\nrefunded = "absent:f"\n')

    add("a")
    assert cases(project)["a"].quarantine.reason == REASON
    release("a")
    assert path.read_bytes() == original


FIELDS = f'owner: team, kind: wrong label, reason: "{REASON}", since: {day(-3)}'
TOML_FIELDS = [
    'owner = "team"',
    'kind = "wrong label"',
    f'reason = "{REASON}"',
    f"since = {day(-3)}",
]
BLOCK = "".join(f"    {field}  # kept\n" for field in FIELDS.split(", "))
REST = "input: x\n  expect: {equals: x}\n"
LAST = "- {id: z, input: x, expect: {equals: x}}\n"
BY_HAND = {
    "first.yaml": (f"- quarantine:\n{BLOCK}  id: a\n  {REST}{LAST}", f"- id: a\n  {REST}{LAST}"),
    "last.yaml": (
        f"- id: a\n  {REST}  quarantine:\n{BLOCK}\n# about z\n{LAST}",
        f"- id: a\n  {REST}\n# about z\n{LAST}",
    ),
    "flow.yaml": (
        f"- {{quarantine: {{{FIELDS}}}, id: a, input: x, expect: {{equals: x}}}}\n{LAST}",
        f"- {{id: a, input: x, expect: {{equals: x}}}}\n{LAST}",
    ),
    "cases/a/case.toml": (
        'input = "x"\n\n[quarantine]\n'
        + "".join(f"{field}  # kept\n" for field in TOML_FIELDS)
        + '\n# checks\n[expect]\nequals = "x"\n',
        'input = "x"\n\n# checks\n[expect]\nequals = "x"\n',
    ),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_an_entry_written_by_hand_is_renewed_and_released_in_place(project, name):
    written, bare = BY_HAND[name]
    path = write(project, name, written)

    add("a", owner=None, kind=None, reason="the fix is still in review")

    renewed = cases(project)["a"].quarantine
    assert (renewed.owner, renewed.since, renewed.until) == ("team", day(-3), day(14))
    assert path.read_text().count("# kept") == written.count("# kept")
    release("a")
    assert path.read_text() == bare


@pytest.mark.parametrize(
    "written",
    [
        f"quarantine = {{ {', '.join(TOML_FIELDS)} }}\n",
        "".join(f"quarantine.{field}\n" for field in TOML_FIELDS),
    ],
)
def test_toml_entries_may_be_inline_or_dotted(project, written):
    rest = 'input = "x"\nexpect.equals = "x"\n'
    path = write(project, "cases/a/case.toml", written + rest)
    add("a")
    assert cases(project)["a"].quarantine.since == day(-3)
    release("a")
    assert path.read_text() == rest


def test_a_folder_case_may_hold_nothing_but_its_checks(project):
    project.write("cases/a/input.md", "x")
    path = write(project, "cases/a/case.yaml", "expect:\n  equals: x\n")
    add("a")
    assert cases(project)["a"].quarantine.owner == "billing-team"
    release("a")
    assert path.read_text() == "expect:\n  equals: x\n"


def test_a_table_changes_only_in_its_header_and_that_row(project):
    path = write(project, "cases.csv", "id,input,equals\na,x,x\nz,x,x\n")
    add("a")
    assert path.read_text().splitlines() == [
        "id,input,equals,quarantine_owner,quarantine_kind,quarantine_reason,quarantine_since,"
        "quarantine_until",
        f"a,x,x,billing-team,wrong_label,{REASON},{day(0)},{day(14)}",
        "z,x,x",
    ]


def test_an_entry_that_other_rows_would_inherit_is_not_written(project):
    path = write(project, "merged.yaml", FILES["merged.yaml"])
    assert "merged.yaml:1: this entry cannot be edited" in refusal(add, "z")
    assert path.read_text() == FILES["merged.yaml"]


def test_permissions_and_links_stay(project):
    link = write_suite(project)
    real = link.rename(project.path / "real.txt")
    link.symlink_to(real)
    real.chmod(0o640)
    add("a")
    assert link.is_symlink() and "billing-team" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640


def test_commands_at_the_same_time_lose_no_entry(project):
    write_suite(project, "quarantine.max_share = 1")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "abcd"))
    assert [case.id for case in cases(project).values() if case.quarantine] == list("abcd")
