"""What a test records, and what its spans show, reach the stored trial."""

from nofluke.store.evidence import read_evidence

KEY = "hunter2hunter2"
TESTS = """
import os, pytest
from nofluke import Reply
from opentelemetry.sdk.trace import TracerProvider

faults = [ConnectionResetError("reset")]

@pytest.mark.parametrize("question", [{"text": "refund?"}], ids=["refund"])
def test_reply(question, nofluke_context):
    reply = Reply(
        "5-7 days " + os.environ["MY_API_KEY"],
        tool_calls=[{"name": "search", "arguments": {"q": "refund"}}],
        input_tokens=10, output_tokens=2, cost_usd=0.5, steps=["looked"], metrics={"recall": 0.5},
    )
    assert "10 days" in nofluke_context.record(reply).output

def test_turns_and_a_retry(nofluke_context):
    nofluke_context.record(Reply("hello", input_tokens=1))
    if faults:
        raise faults.pop()
    nofluke_context.record(Reply("bye", input_tokens=2))

def test_any_object(nofluke_context):
    nofluke_context.record(range(3))

def test_bad_metric(nofluke_context):
    nofluke_context.record(Reply("ok", metrics={"recall": float("nan")}))

def test_spans():
    tracer = TracerProvider().get_tracer("agent")
    with tracer.start_as_current_span("look", attributes={"gen_ai.tool.name": "search"}):
        pass
    usage = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 100}
    with tracer.start_as_current_span("chat", attributes=usage):
        raise KeyError("choices")
"""


def test_outputs_usage_steps_and_inputs_are_stored(project, run_pytest):
    project.write("test_x.py", TESTS)
    project.write("nofluke.toml", "repeats = 1\n[retry]\ndelay = 0\n")

    run = run_pytest(env={"MY_API_KEY": KEY})

    reply, turns, anything, bad, spans = run.trials
    assert (reply["outcome"], reply["output"]) == ("fail", "5-7 days ***")
    assert reply["tool_calls"] == [{"name": "search", "arguments": {"q": "refund"}}]
    assert (reply["metrics"], reply["steps"][0]["text"]) == ({"recall": 0.5}, "looked")
    assert (turns["output"], turns["steps"]) == ("bye", [{"kind": "assistant", "text": "hello"}])
    assert (anything["outcome"], anything["output"]) == ("pass", "range(0, 3)")
    assert bad["outcome"] == "error" and "recall" in bad["message"]
    assert [step["name"] for step in spans["steps"] if step["kind"] == "tool"] == ["search"]
    assert (spans["raised"], reply.get("raised")) == (True, None)
    assert (run.summary["input_tokens"], run.summary["cost_usd"]) == (10 + 1 + 1 + 2 + 100, 0.5)
    assert [(kept.case, kept.input) for kept in read_evidence(run.folder)] == [
        ("test_x.py::test_reply[refund]", {"question": {"text": "refund?"}})
    ]
    assert KEY not in (run.folder / "trials.jsonl").read_text()
    assert "5-7 days" not in str(run.summary)
