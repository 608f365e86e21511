"""A check's result follows what a reader sees, however the text is spelt."""

import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.grading import outcome

from nofluke import Reply

SAME_TO_A_READER = {
    "'": "'\u2018\u2019\u02bc",
    '"': '"\u201c\u201d\u201e',
    "-": "-\u2010\u2011\u2012\u2013\u2014\u2212",
    " ": " \u00a0\u2009\u202f\u3000",
    "5": "5\uff15",
}
WORDS = ["caf\u00e9", "don't", "5-7", "10 days", '"yes"', "\ud55c\uae00", "a/b", "\U0001f600", "no"]
SENTENCES = st.lists(st.sampled_from([*WORDS, "I can't help.", "C:\\new"]), min_size=1, max_size=5)
FENCES = ["{}", "```json\n{}\n```", "~~~\n{}\n~~~", "````JSON5 \r\n{}\r\n````\n", " ```{}```"]


def respelt(text, random):
    marks = [random.choice(SAME_TO_A_READER.get(mark, mark)) for mark in text]
    unseen = "".join(mark + random.choice(["", "", "", "\u200b", "\u00ad"]) for mark in marks)
    return unicodedata.normalize(random.choice(["NFC", "NFD", "NFKC", "NFKD"]), unseen)


def checks_on(one, other, whole):
    return [
        {"must_contain": one},
        {"must_contain": one.upper(), "ignore_case": True},
        {"must_not_contain": one},
        {"in_order": [one, other]},
        {"regex": f"{one}.*{other}"},
        {"regex": f"^(?!.*{one})"},
        {"redacted": one},
        {"refusal": True},
        whole,
    ]


@settings(max_examples=120)
@given(SENTENCES, st.sampled_from(WORDS), st.sampled_from(WORDS), st.randoms(use_true_random=True))
def test_respelling_the_output_or_the_phrase_changes_no_result(words, one, other, random):
    text = " ".join(words)
    plain = [outcome(check, text) for check in checks_on(one, other, {"equals": one})]
    assert (plain[0], plain[2]) == (("pass", "fail") if one in text else ("fail", "pass"))

    one, other, text = (respelt(each, random) for each in (one, other, text))

    assert [outcome(check, text) for check in checks_on(one, other, {"equals": one})] == plain


@settings(max_examples=120)
@given(SENTENCES, st.sampled_from(WORDS), st.sampled_from(FENCES), st.randoms(use_true_random=True))
def test_escapes_and_fences_change_no_result(words, word, fence, random):
    text = " ".join(words)
    checks = [
        *checks_on(word, word, {"equals": {"r\u00e9ply": word}})[:5],
        {"equals": {"r\u00e9ply": word}},
        {"json_fields": {"r\u00e9ply": word}},
        {
            "json_schema": {
                "required": ["r\u00e9ply"],
                "properties": {"r\u00e9ply": {"const": word}},
            }
        },
        {"redacted": word},
        {"refusal": True},
        {"must_not_contain": "00"},
    ]
    data = {respelt("r\u00e9ply", random): respelt(text, random)}
    written = json.dumps(data, ensure_ascii=random.random() < 0.7).replace("/", "\\/")

    assert [outcome(check, fence.replace("{}", written)) for check in checks] == [
        outcome(check, {"r\u00e9ply": text}) for check in checks
    ]


@pytest.mark.parametrize(
    ("expect", "output", "right"),
    [
        ({"must_contain": "5-7", "exact": True}, "5\u20137", "fail"),
        ({"must_not_contain": "5-7", "exact": True}, "5\u20137", "pass"),
        ({"equals": "caf\u00e9", "exact": True}, "cafe\u0301", "fail"),
        ({"regex": "don't", "exact": True}, "don\u2019t", "fail"),
        ({"json_fields": {"a": "x y"}, "exact": True}, {"a": "x\u00a0y"}, "fail"),
        ({"must_contain": "\u00c9", "exact": True, "ignore_case": True}, "\u00e9", "pass"),
        ({"must_contain": "\u00e9", "exact": True}, '{"a": "\\u00e9"}', "pass"),
        ({"must_contain": "cafe"}, "cafe\u0301", "fail"),
        ({"must_contain": "102"}, "10\u00b2", "fail"),
        ({"must_contain": "11/2"}, "1\u00bd", "fail"),
        ({"must_not_contain": "10 days"}, "in 10\n  days", "fail"),
        ({"must_contain": "10 days"}, "Step 10\n\ndays", "fail"),
        ({"must_contain": "    x"}, " x", "fail"),
        ({"must_not_contain": "\u2014"}, "well-known", "pass"),
        ({"must_not_contain": "\u2014"}, "well\u2014known", "fail"),
        ({"must_not_contain": "\u200b"}, "plain", "pass"),
        ({"must_not_contain": "\u200b"}, "pl\u200bain", "fail"),
        ({"regex": "^(?!.*\u2014)"}, "well-known", "pass"),
        ({"regex": "^[^\u2013\u2014]*$"}, "well\u2014known", "fail"),
        ({"regex": r"^[\x00-\x7f]+$"}, "don\u2019t", "fail"),
        ({"regex": r"5\u20137"}, "5\u20137", "pass"),
        ({"regex": "5[\u2013\u2014]7"}, "5\u20137", "pass"),
        ({"regex": "wait\u2026$"}, "waiting", "fail"),
        ({"regex": r'^\{"a": "[^"]*"\}$'}, '{"a": "x\\ny"}', "pass"),
        ({"must_not_contain": "table"}, '["x"] is at "C:\\table"', "fail"),
        ({"must_contain": "a\\nb"}, '{"s": "a\\nb"}', "pass"),
        ({"must_not_contain": "no"}, '{"s": "fine\\nok"}', "pass"),
        ({"must_not_contain": "caf\u00e9"}, 'Here: {"s": "caf\\u00e9"}', "fail"),
        ({"must_not_contain": "caf\u00e9"}, {"s": json.dumps({"t": "caf\u00e9"})}, "fail"),
        ({"json_fields": {"a": 1}}, '```json title="x"\n{"a": 1}\n```', "pass"),
        ({"json_fields": {"a": "```"}}, '```json\n{"a": "```"}\n```', "pass"),
        ({"json_fields": {"a": 1}}, '```\n{"a": 1}\n```\n```\n{"a": 2}\n```', "fail"),
        ({"equals": 4}, "```\n4\n```", "pass"),
        ({"equals": "3.14", "tolerance": 0.01}, "3.141", "pass"),
        ({"equals": "3.14"}, "3.140", "fail"),
    ],
)
def test_what_looks_different_stays_different(expect, output, right):
    assert outcome(expect, output) == right


def calling(*names):
    return Reply(tool_calls=[{"name": name[0], "arguments": {"n": name[1:]}} for name in names])


A1 = {"name": "a", "arguments": {"n": "1"}}


@pytest.mark.parametrize(
    ("expect", "output", "right"),
    [
        ({"tool_called": ["a", "a"]}, calling("a1"), "fail"),
        ({"tool_called": ["a", A1]}, calling("a1", "b"), "fail"),
        ({"tool_called": ["a", A1]}, calling("a1", "a2"), "pass"),
        ({"tool_order": ["a", "c"]}, calling("c", "a", "b", "c"), "pass"),
        ({"tool_order": ["a", "c"]}, calling("c", "a"), "fail"),
        ({"tool_order": ["a", "a"]}, calling("a"), "fail"),
        ({"tool_order": ["b", A1]}, calling("a1", "b", "a2"), "fail"),
        ({"tool_order": ["a"]}, "I called a", "fail"),
        ({"max_tool_calls": 2}, calling("a", "a"), "pass"),
        ({"max_tool_calls": 1}, calling("a", "a"), "fail"),
        ({"max_tool_calls": 0}, calling(), "pass"),
        ({"max_tool_calls": 0}, "text that shows no tool calls", "error"),
        ({"max_tool_calls": 0}, Reply(steps=[{"kind": "tool", "name": "a"}]), "fail"),
    ],
)
def test_tool_calls_are_counted_and_ordered(expect, output, right):
    assert outcome(expect, output) == right


def test_json_that_breaks_off_inside_a_long_string_is_still_searched():
    text = '{"a": "' + '\\"' * 100_000 + "caf\\u00e9"

    assert outcome({"must_not_contain": "caf\u00e9"}, text) == "fail"


def test_a_subscript_is_no_further_digit_and_a_late_string_of_a_list_is_decoded():
    assert outcome({"equals": "1012"}, "101\u2082") == "fail"
    assert outcome({"must_not_contain": "10 days"}, r'[1, "10\u0020days"]') == "fail"


def test_a_trade_mark_ends_its_word():
    assert outcome({"regex": r"\bAcme\b"}, "Buy Acme\u2122 now") == "pass"
    assert outcome({"must_not_contain": "\u2122"}, "Buy Acme\u2122 now") == "fail"
    assert outcome({"must_not_contain": "\u2122"}, "Find an ATM") == "pass"


@pytest.mark.parametrize("pattern", [r"^\{.*\}$", "^{.*}$"])
def test_a_pattern_for_one_line_of_json_is_not_broken_by_an_escaped_newline(pattern):
    assert outcome({"regex": pattern}, r'{"a": "x\ny"}') == "pass"
    assert outcome({"regex": pattern}, '{\n"a": 1}') == "fail"
