"""The commonest shapes are read directly. A key that means nothing sends them the general way."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from nofluke.shapes.messages import steps_in
from nofluke.shapes.streams import StreamFault
from nofluke.shapes.usage import usage_in
from nofluke.wire.bodies import Body

CONTENTS = st.sampled_from(["", "a", " b", None, [{"type": "text", "text": "c"}]])
ROLES = st.sampled_from(["system", "user", "assistant", "tool", "reasoning", "other"])
CHOICES = st.fixed_dictionaries(
    {
        "index": st.sampled_from([0, 0, 0, 1]),
        "delta": st.fixed_dictionaries(
            {},
            optional={"content": CONTENTS, "role": ROLES, "refusal": st.sampled_from([None, "no"])},
        ),
    },
    optional={"finish_reason": st.sampled_from([None, None, "stop", "length", "error"])},
)
BESIDE = st.sampled_from(
    [
        *({}, {"model": "m"}, {"usage": {"prompt_tokens": 1}}, {"error": "down"}, {"done": True}),
        *({"status": "failed"}, {"stop_reason": "length"}, {"type": "ping"}),
        *({"model": "gpt-4o", "service_tier": "priority"}, {"model": "", "usage": None, "id": 1}),
    ]
)


@given(st.lists(st.fixed_dictionaries({"role": ROLES, "content": CONTENTS}), max_size=4))
def test_a_plain_message_is_read_as_any_other(messages):
    assert steps_in(messages) == steps_in([each | {"unknown": None} for each in messages])


def streamed(chunks, line_end="\n", piece=10_000, **more):
    events = [{"choices": [choice | more]} | beside for choice, beside in chunks]
    events.append({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}})
    data = "".join(f"data: {json.dumps(event)}{line_end * 2}" for event in events).encode()
    body = Body("text/event-stream")
    try:
        for start in range(0, len(data), piece):
            body.add(data[start : start + piece])
    except StreamFault:
        return "a fault"
    reply = body.whole(has_no_message=False)
    return reply.steps, reply.refusal, reply.stop_reason, reply.choices, usage_in(reply.envelope)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(CHOICES, BESIDE), max_size=3),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([7, 10_000]),
)
def test_a_chunk_of_mere_text_is_read_as_any_other(chunks, line_end, piece):
    assert streamed(chunks, line_end, piece) == streamed(chunks, unknown=None)
