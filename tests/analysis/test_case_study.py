import pytest
from hypothesis import given
from hypothesis import strategies as st

from nofluke.analysis.case_study import counted_trials, divergences, grouped
from nofluke.model.trial import Step, Trial
from nofluke.report.word_diff import marked_words


def groups_of(outputs, right=("Refunds take 10 days.",)):
    trials = [Trial("a", n, "fail", output=text) for n, text in enumerate(outputs, 1)]
    return [(len(group.trials), group.shared) for group in grouped(trials, right)]


def test_differently_worded_answers_are_grouped_by_what_is_wrong_in_them():
    slow = [
        f"{start} 5-7 days." for start in ("Refunds take", "About", "Expect", "Sorry,", "Usually")
    ]
    outputs = [*slow, "Refunds take 30 days.", "Refunds take 30  days.", "No idea."]
    assert groups_of(outputs) == [(5, "5-7 days"), (2, "Refunds take 30 days."), (1, "No idea.")]


def test_answers_with_nothing_in_common_are_one_group_and_not_a_list():
    assert groups_of(["red", "green", "blue", "pink", "grey"]) == [(5, "")]


def test_one_fault_with_many_request_ids_is_one_group_and_two_statuses_are_two():
    messages = ["HTTP 503 req_8f3a91c2", "HTTP 503 req_77b0aa19", "HTTP 429 req_8f3a91c3"]
    trials = [Trial("a", n, "error", message=text) for n, text in enumerate(messages, 1)]
    assert [len(group.trials) for group in grouped(trials)] == [2, 1]


def test_a_resumed_trial_replaces_an_error_and_never_a_failure():
    outcomes = [(1, "error"), (2, "fail"), (1, "pass"), (2, "pass")]
    assert [t.outcome for t in counted_trials(Trial("a", *each) for each in outcomes)] == [
        "pass",
        "fail",
    ]


def test_trials_part_at_a_thought_and_then_at_a_tool_call():
    look, pay = Step("tool", name="look"), Step("tool", name="pay")
    ours = Trial("a", 1, "fail", steps=(Step("reasoning", "hm"), look, pay))
    theirs = Trial("a", 2, "pass", steps=(Step("reasoning", "well"), look))
    assert [(each.number, each.step.kind) for each in divergences(ours, theirs)] == [
        (1, "reasoning"),
        (3, "tool"),
    ]
    assert divergences(ours, ours) == []


def marked(a, b):
    return [
        [text[start:end] for start, end in marks]
        for text, marks in zip((a, b), marked_words(a, b), strict=True)
    ]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("It takes 5-7 working days.", "It takes 10 days.", [["5-7 working"], ["10"]]),
        ("a  b\nc", "a b c", [[], []]),
        ("\u9000\u6b3e\u4e94\u5929", "\u9000\u6b3e\u5341\u5929", [["\u4e94"], ["\u5341"]]),
        ("x " + "a b " * 900 + "y", "z " + "a b " * 900 + "w", [["x", "y"], ["z", "w"]]),
    ],
    ids=["words", "spacing", "no spaces", "long"],
)
def test_the_words_that_differ_are_marked(a, b, expected):
    assert marked(a, b) == expected


@given(st.text("ab -.\n", max_size=30), st.text("ab -.\n", max_size=30))
def test_what_is_not_marked_is_the_same_in_both_texts(a, b):
    def unmarked(text, marks):
        kept = (c for at, c in enumerate(text) if not any(low <= at < high for low, high in marks))
        return "".join("".join(kept).split())

    assert len(set(map(unmarked, (a, b), marked_words(a, b)))) == 1
