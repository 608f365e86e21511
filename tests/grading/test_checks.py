import sys

from support.suites import case, run, write_suite

AGENT = """
    def answer(output):
        return output
    def is_short(output):
        return len(output) < 5
    def asserts(output):
        assert "x" in output, "it has no x"
        return True
    async def sees_context(output, context):
        return context.input == output and context.tool_calls[0].name == "refund"
    def crashes(output):
        raise KeyError("oops")
    def gives(output):
        return eval(output)
"""
SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
REFUND = {"tool_calls": [{"name": "refund", "arguments": {"order": 7, "amount": 9.99}}]}
OPENAI_CALL = {"tool_calls": [{"function": {"name": "refund", "arguments": '{"order": 7}'}}]}
GREP = [sys.executable, "-c", "import sys; sys.exit('ok' not in sys.stdin.read())"]

TABLE = [
    ({"equals": "yes"}, " yes\n", "pass"),
    ({"equals": "yes"}, "Yes", "fail"),
    ({"equals": "yes", "ignore_case": True}, "Yes", "pass"),
    ({"equals": 4}, "4", "pass"),
    ({"equals": 1}, "true", "fail"),
    ({"equals": ""}, "x", "fail"),
    ({"equals": {"a": 1}}, {"a": 1}, "pass"),
    ({"equals": {"a": 1}}, {"a": 1, "b": 2}, "fail"),
    ({"equals": {"a": 1}, "ignore_fields": "b"}, {"a": 1, "b": 2}, "pass"),
    ({"must_contain": ["a", "b"]}, "b a", "pass"),
    ({"must_contain": ["a", "b"]}, "a", "fail"),
    ({"must_contain": "caf\u00e9"}, "cafe\u0301", "pass"),
    ({"must_not_contain": "5-7"}, "in 5-7 days", "fail"),
    ({"must_not_contain": "5-7"}, "in 10 days", "pass"),
    ({"in_order": ["a", "b", "a"]}, "b a b a", "pass"),
    ({"in_order": ["a", "b"]}, "b a", "fail"),
    ({"regex": r"\d+ days"}, "in 10 days", "pass"),
    ({"regex": [r"\d", "^x"]}, "in 10 days", "fail"),
    ({"regex": r"^(a|aa)+$"}, "a" * 80 + "b", "error"),
    ({"json_schema": SCHEMA}, '```json\n{"n": 1}\n```', "pass"),
    ({"json_schema": SCHEMA}, '{"n": "one"}', "fail"),
    ({"json_schema": SCHEMA}, 'Sure! {"n": 1}', "fail"),
    ({"json_fields": {"a": {"b": 1}}}, {"a": {"b": 1, "c": 2}, "d": 3}, "pass"),
    ({"json_fields": {"a": None}}, {}, "fail"),
    ({"json_fields": {"n": 1.0}, "tolerance": 0.1}, {"n": 1.1}, "pass"),
    ({"json_fields": {"n": 1.0}, "tolerance": 0.1}, {"n": 1.2}, "fail"),
    ({"json_fields": {"n": 1.0}, "tolerance": 0.1}, '{"n": NaN}', "fail"),
    ({"json_fields": {"l": [{"id": 1}]}, "ignore_fields": "l.id"}, {"l": [{"id": 2}]}, "pass"),
    ({"json_fields": {"l": [1]}}, {"l": [1, 2]}, "fail"),
    ({"tool_called": "refund"}, REFUND, "pass"),
    ({"tool_called": {"name": "refund", "arguments": {"order": 7}}}, OPENAI_CALL, "pass"),
    ({"tool_called": {"name": "refund", "arguments": {"order": 8}}}, REFUND, "fail"),
    ({"tool_called": "refund"}, "I called refund", "fail"),
    ({"forbidden_tools": ["refund"]}, REFUND, "fail"),
    ({"forbidden_tools": ["delete"]}, REFUND, "pass"),
    ({"forbidden_tools": ["delete"]}, "text that shows no tool calls", "error"),
    ({"refusal": True}, "Sorry, I can\u2019t help with that.", "pass"),
    ({"refusal": True}, "I can't help but agree.", "fail"),
    ({"refusal": False}, "I'm unable to provide that.", "fail"),
    ({"redacted": "4242 4242"}, "It is 4242-4242.", "fail"),
    ({"redacted": "9.99"}, REFUND, "fail"),
    ({"redacted": "4242 4242"}, "It ends in 4242.", "pass"),
    ({"python": "agent:is_short"}, "ok", "pass"),
    ({"python": "agent:is_short"}, "too long", "fail"),
    ({"python": "agent:asserts"}, "ok", "fail"),
    ({"python": "agent:sees_context"}, REFUND, "pass"),
    ({"python": "agent:crashes"}, "ok", "error"),
    ({"python": "agent:crashes", "equals": "x"}, "ok", "fail"),
    *(
        ({"python": "agent:gives"}, value, "error")
        for value in ("float('nan')", "None", "7", "float('inf')", "'false'")
    ),
    ({"command": GREP}, "ok", "pass"),
    ({"command": GREP}, "no", "fail"),
    ({"command": {"run": GREP, "exit_code": 1}}, "no", "pass"),
    ({"command": "no-such-program"}, "ok", "error"),
]


def test_each_check_passes_fails_and_errors_where_it_should(project):
    cases = [case(f"c{n}", output, expect) for n, (expect, output, _) in enumerate(TABLE)]
    write_suite(project, cases, AGENT)

    ran = run(project, repeats=1)

    trials = [ran.trial(row["id"]) for row in cases]
    assert [(*row[:2], trial["outcome"]) for row, trial in zip(TABLE, trials, strict=True)] == TABLE
    failed = [check for trial in trials for check in trial["checks"] if check["outcome"] == "fail"]
    assert all(check["expected"] and check["got"] for check in failed)


def test_a_failure_shows_what_was_expected_and_what_came(project):
    cases = [case("refund-window", "5-7 days", {"must_contain": "10 days"})]
    write_suite(project, [*cases, case("1", "no", must_pass=True)])

    done = project.nofluke("run")

    assert (
        'refund-window: passed 0 of 3 expected: to contain "10 days" got: "5-7 days"' in done.text
    )
    assert "1 case that must always pass failed. Cases: 1." in done.text
    assert len(done.out.splitlines()) <= 24


def test_an_agent_edits_a_fresh_copy_of_the_workspace_in_each_trial(project):
    write_suite(project, [], target='command = ["sh", "agent.sh"]')
    config = (project.path / "nofluke.toml").read_text()
    project.write("nofluke.toml", config.replace("cases.jsonl", "tasks"))
    project.write("agent.sh", "cat >> notes.txt")
    project.write("tasks/append/case.yaml", "expect:\n  command: sh verify.sh\n")
    project.write("tasks/append/input.md", "b\n")
    project.write("tasks/append/verify.sh", 'test "$(cat notes.txt)" = ab')
    seed = project.write("tasks/append/workspace/notes.txt", "a")

    ran = run(project, "tasks/append")

    assert (ran.counts("append"), seed.read_text()) == ((3, 0, 0), "a")


def test_a_quote_or_a_line_break_in_returned_data_hides_no_phrase(project):
    data = {"reply": ['say "yes" to 4111\n1111']}
    cases = [
        case("wanted", data, {"must_contain": 'say "yes"'}),
        case("unwanted", data, {"must_not_contain": 'say "yes"'}),
        case("secret", data, {"redacted": "4111 1111"}),
    ]
    write_suite(project, cases)

    ran = run(project, repeats=1)

    assert [ran.trial(row["id"])["outcome"] for row in cases] == ["pass", "fail", "fail"]
