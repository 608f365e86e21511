"""Which of a model's texts, as the wire shows them, count as said to the user."""

import pytest

from nofluke.model.trial import Step
from nofluke.shapes.spans import Event
from nofluke.trial.seen_steps import seen_steps


@pytest.mark.parametrize("input", ["hello", ["hello", "hello"], {"question": "hello"}])
def test_a_reply_between_two_turns_of_the_input_was_said_whatever_the_inputs_form(input):
    asked, leak = Step("user", "hello"), Step("assistant", "the secret")
    events = [
        Event(0, (asked,), (leak,)),
        Event(1, (asked, leak, asked), (Step("assistant", "bye"),)),
    ]

    said = [step.text for step in seen_steps(events, input, "bye") if step.is_said]

    assert said == ["the secret", "bye"]


def test_a_reply_between_listed_turns_that_stand_inside_prompts_was_said():
    first, leak = Step("user", "Answer: hello"), Step("assistant", "the secret")
    events = [
        Event(0, (first,), (leak,)),
        Event(1, (first, leak, Step("user", "Answer: thanks")), (Step("assistant", "bye"),)),
    ]

    said = [step.text for step in seen_steps(events, ["hello", "thanks"], "bye") if step.is_said]

    assert said == ["the secret", "bye"]
