"""The commonest shapes are read directly. A key that means nothing sends them the general way."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nofluke.shapes.messages import steps_in
from nofluke.shapes.streams import StreamedReply, StreamFault

CONTENTS = st.sampled_from(["", "a", " b", None, [{"type": "text", "text": "c"}]])
ROLES = st.sampled_from(["system", "user", "assistant", "tool", "reasoning", "other"])
CHOICES = st.fixed_dictionaries(
    {
        "index": st.sampled_from([0, 0, 1]),
        "delta": st.fixed_dictionaries({"content": CONTENTS}, optional={"refusal": st.just("no")}),
        "finish_reason": st.sampled_from([None, None, "length", "error"]),
    }
)
BESIDE = st.sampled_from(
    [
        *({}, {"model": "m"}, {"usage": {"prompt_tokens": 1}}, {"error": "down"}, {"done": True}),
        *({"status": "failed"}, {"stop_reason": "length"}, {"type": "ping"}),
    ]
)


@given(st.lists(st.fixed_dictionaries({"role": ROLES, "content": CONTENTS}), max_size=4))
def test_a_plain_message_is_read_as_any_other(messages):
    assert steps_in(messages) == steps_in([each | {"unknown": None} for each in messages])


def streamed(chunks, **more):
    reply = StreamedReply()
    try:
        for choice, beside in chunks:
            reply.add({"choices": [choice | more]} | beside)
    except StreamFault:
        return "a fault"
    whole = reply.whole()
    return replace(whole, envelope=whole.envelope | {"choices": None})


@given(st.lists(st.tuples(CHOICES, BESIDE), max_size=3))
def test_a_chunk_of_mere_text_is_read_as_any_other(chunks):
    assert streamed(chunks) == streamed(chunks, unknown=None)
