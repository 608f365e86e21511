import pytest

from nofluke.model.trial import Step
from nofluke.shapes.messages import read_steps

ASKED, LOOKED = Step("user", "hi"), Step("tool", "found", "look", {"q": 1})
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"q": 1}'}}

SHAPES = {
    "ours": [ASKED, {"kind": "tool", "name": "look", "arguments": {"q": 1}, "text": "found"}],
    "by hand": [
        {"type": "prompt", "content": "hi"},
        {"tool": "look", "args": {"q": 1}, "result": "found"},
    ],
    "openai": [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "found"},
    ],
    "responses": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "hi"}]},
        {"type": "function_call", "id": "fc", "call_id": "c", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c", "output": "found"},
    ],
    "anthropic": [
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {"q": 1}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": "found"}],
        },
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": "hi"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {"q": 1}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": "found"}}]},
    ],
    "langchain": [
        {"type": "human", "content": "hi"},
        {
            "type": "ai",
            "content": "",
            "tool_calls": [{"name": "look", "args": {"q": 1}, "id": "c"}],
        },
        {"type": "tool", "name": "look", "content": "found", "tool_call_id": "c"},
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_steps(shape):
    assert read_steps(SHAPES[shape]) == (ASKED, LOOKED)


def test_what_has_no_known_shape_is_kept_as_a_note():
    loop = []
    loop.append(loop)
    assert read_steps(["a plan", {"x": 1}, 7]) == tuple(
        Step("note", text) for text in ("a plan", '{"x": 1}', "7")
    )
    assert read_steps(loop) == (Step("note", "<a list that cannot be shown>"),)
