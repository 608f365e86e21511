"""Steps, tool calls and tokens from real OpenTelemetry spans. Each run is a process of its own,
since a tracer provider can be set only once."""

import json
import threading
from types import SimpleNamespace

import pytest
from support.chat_server import Body, ChatServer, answer
from support.grading import outcome
from support.suites import case, trials_in, write_suite

from nofluke.model.transcript import Transcript
from nofluke.model.usage import Usage
from nofluke.shapes.spans import Span, trace_of
from nofluke.targets.context import TrialState
from nofluke.trial.capture import CallResult, captured
from nofluke.wire.watch import Seen

AGENTS = """
import asyncio, json, os
from concurrent.futures import ThreadPoolExecutor

import openai
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

class ToFile(SpanExporter):
    def export(self, spans):
        with open("exported", "a") as file:
            file.write(spans[0].name + "\\n")

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ToFile()))
trace.set_tracer_provider(provider)
OpenAIInstrumentor().instrument(skip_dep_check=True)
Agent.instrument_all()

url = os.environ["SERVER"]
model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key="none"))
agent, client = Agent(model, instructions="Be brief."), openai.OpenAI(base_url=url, api_key="none")
pool = ThreadPoolExecutor(16)

@agent.tool_plain
def look_up(topic: str) -> str:
    return f"policy on {topic}"

def by_hand(question):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    while True:
        said = client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
        if not said.tool_calls:
            return said.content
        call = said.tool_calls[0]
        result = look_up(**json.loads(call.function.arguments))
        messages += [said, {"role": "tool", "tool_call_id": call.id, "content": result}]

async def answer(text, context):
    question = f"{text}/{context.repeat}"
    if text.startswith("client"):
        return await asyncio.wrap_future(pool.submit(by_hand, question))
    return (await agent.run(question)).output
"""


class Model:
    """Asks for a tool, and then answers."""

    def __init__(self):
        self.tokens = {}

    def __call__(self, request):
        question = request.body["messages"][1]["content"]
        reply = answer(request.path, f"ok: {request.prompt}") | {"model": "gpt-4o"}
        if request.prompt == question:
            function = {"name": "look_up", "arguments": json.dumps({"topic": question})}
            calls = [{"id": "call-1", "type": "function", "function": function}]
            reply["choices"][0]["message"] = {"role": "assistant", "tool_calls": calls}
        used = self.tokens[question, request.prompt] = (100 + len(self.tokens), len(request.prompt))
        reply["usage"] = {
            "prompt_tokens": used[0],
            "completion_tokens": used[1],
            "total_tokens": sum(used),
        }
        return Body(reply)


class CrowdedServer(ChatServer):
    """Answers nothing until 16 requests are under way."""

    def __init__(self, script):
        super().__init__(script)
        self.arrived, self.crowded = [], threading.Event()

    def reply_to(self, *request):
        self.arrived.append(request)
        if len(self.arrived) >= 16:
            self.crowded.set()
        assert self.crowded.wait(200)
        return super().reply_to(*request)


def test_real_agents_at_concurrency_16_each_get_their_own_steps_and_tokens(project):
    expect = {"tool_order": ["look_up"], "max_tool_calls": 1}
    names = [f"{kind}-{number}" for number in range(8) for kind in ("agent", "client")]
    cases = [case(name, name, expect) for name in names]
    write_suite(project, cases, AGENTS, top="concurrency = 16\nrepeats = 2")
    with CrowdedServer(model := Model()) as server:
        done = project.nofluke("run", "--json", "--out", "run", env={"SERVER": server.url + "/v1"})
    trials = trials_in(project.path / "run")
    assert [trial["outcome"] for trial in trials] == ["pass"] * 32
    for trial in trials:
        question = f"{trial['case']}/{trial['repeat']}"
        result = f"policy on {question}"
        assert trial["steps"] == [
            {"kind": "system", "text": "Be brief."},
            {"kind": "user", "text": question},
            {"kind": "tool", "name": "look_up", "arguments": {"topic": question}, "text": result},
            {"kind": "assistant", "text": f"ok: {result}"},
        ]
        own = [used for (asked, _), used in model.tokens.items() if asked == question]
        assert [trial["input_tokens"], trial["output_tokens"]] == list(
            map(sum, zip(*own, strict=True))
        )
    sent, received = map(sum, zip(*model.tokens.values(), strict=True))
    assert (done.json["input_tokens"], done.json["output_tokens"]) == (sent, received)
    assert done.json["cost_usd"] > 0
    exported = (project.path / "exported").read_text().splitlines()
    assert (exported.count("ChatCompletion"), exported.count("execute_tool look_up")) == (64, 16)
    assert len(server.requests) == 64


BY_HAND = """
import nofluke
tries = []

def answer(text):
    from opentelemetry import trace  # first imported inside a trial, and given no provider
    tracer = trace.get_tracer("mine")
    if text == "own provider":
        from opentelemetry.sdk.trace import TracerProvider
        tracer = TracerProvider().get_tracer("mine")
    usage = {"gen_ai.usage.input_tokens": 7, "gen_ai.usage.output_tokens": 2}
    agent = usage | {"gen_ai.operation.name": "invoke_agent"}
    with tracer.start_as_current_span("agent", attributes=agent):
        tracer.start_span("chat", attributes=usage | {"gen_ai.operation.name": "chat"}).end()
        with tracer.start_as_current_span("tool", attributes={"gen_ai.tool.name": "refund"}):
            tries.append(text)
            if text == "retried" and tries.count(text) == 1:
                raise ConnectionResetError
            if text == "raises":
                raise KeyError("no such order")
    return nofluke.Reply("ok", input_tokens=50) if text == "says its own" else "ok"
"""


def test_spans_with_no_provider_a_private_one_a_retry_and_a_crash(project):
    names = ["no provider", "own provider", "retried", "raises", "says its own"]
    cases = [case(name, name, {"max_tool_calls": 1}) for name in names]
    write_suite(project, cases, BY_HAND, top="repeats = 1")
    project.nofluke("run", "--out", "run")
    trials = {trial["case"]: trial for trial in trials_in(project.path / "run")}
    found = [
        (trials[n]["outcome"], trials[n]["input_tokens"], len(trials[n]["steps"])) for n in names
    ]
    assert found == [
        ("pass", 7, 1),
        ("pass", 7, 1),
        ("pass", 14, 1),
        ("fail", 7, 1),
        ("pass", 50, 1),
    ]
    assert trials["raises"]["steps"][0]["failed"]
    assert "no such order" in trials["raises"]["steps"][0]["text"]


def span(id, attributes, *, parent=None, scope="client", start=None, end=None):
    return Span(id, parent, "span", scope, attributes, start or id, end or id, None)


def trial_of(*spans):
    result, state = (
        CallResult(Transcript("ok", "ok"), None, 0),
        TrialState(SimpleNamespace(input="q", expect={})),
    )
    return captured(result, state, Seen(), trace_of(spans), Usage(), digested=False)


CHAT = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 10}
LLM = {"openinference.span.kind": "LLM", "llm.token_count.prompt": 10}
AGENT = {"openinference.span.kind": "AGENT", "llm.token_count.prompt": 30}


@pytest.mark.parametrize(
    ("spans", "tokens"),
    [
        ([span(1, AGENT), span(2, {}, parent=1), span(3, CHAT, parent=2)], 10),
        ([span(1, AGENT), span(2, {"gen_ai.operation.name": "chat"}, parent=1)], 30),
        ([span(1, LLM, scope="callbacks", end=9), span(2, CHAT, end=8)], 10),
        ([span(1, CHAT, end=9), span(2, CHAT, end=8)], 20),
        ([span(1, LLM, scope="other"), span(2, CHAT)], 20),
        ([span(1, {"gen_ai.usage.prompt_tokens": 4}), span(2, {"llm.token_count.prompt": "?"})], 4),
    ],
)
def test_tokens_are_counted_once(spans, tokens):
    assert trace_of(spans).usage.input_tokens == tokens


def test_spans_with_no_messages_do_not_say_that_no_tool_was_called():
    assert trial_of(span(1, CHAT)).transcript.tool_calls is None
    assert trial_of(span(1, AGENT), span(2, CHAT, parent=1)).transcript.tool_calls == ()


def test_calls_in_the_history_and_structured_output_are_not_the_trials_tool_calls():
    def calling(name):
        parts = [{"type": "tool_call", "id": name, "name": name, "arguments": '{"days": 10}'}]
        return json.dumps([{"role": "assistant", "parts": parts}])

    messages = {
        "gen_ai.input.messages": calling("old"),
        "gen_ai.output.messages": calling("final_result"),
    }
    trace = trial_of(span(1, CHAT | messages)).transcript
    assert trace.tool_calls == ()
    assert [(step.kind, step.name or step.text) for step in trace.steps] == [
        ("tool", "old"),
        ("assistant", '{"days": 10}'),
    ]


def test_a_model_with_no_price_leaves_the_cost_unknown():
    known, unknown = (CHAT | {"gen_ai.request.model": name} for name in ("gpt-4o", "home-made"))
    assert trace_of([span(1, known)]).usage.cost_usd > 0
    assert trial_of(span(1, known), span(2, unknown)).usage.cost_usd is None


def test_a_request_that_two_libraries_tell_of_keeps_its_reasoning_and_its_price():
    parts = [{"type": "thinking", "content": "hm"}, {"type": "text", "content": "yes"}]
    outer = CHAT | {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}])}
    inner = LLM | {
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.content": "yes",
    }
    inner |= {"llm.model_name": "my-deployment", "llm.invocation_parameters": '{"model": "gpt-4o"}'}
    trace = trial_of(span(1, outer, scope="framework"), span(2, inner, parent=1))
    assert [step.text for step in trace.transcript.steps] == ["hm", "yes"]
    assert (trace.usage.input_tokens, trace.usage.list_priced) == (10, ("gpt-4o",))


@pytest.mark.parametrize(
    "name",
    [
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
    ],
)
def test_cached_tokens_cost_less_in_any_spelling(name):
    fresh = CHAT | {"gen_ai.request.model": "gpt-4o"}
    usual, cached = (trace_of([span(1, each)]).usage for each in (fresh, fresh | {name: 10}))
    assert cached.cost_usd == pytest.approx(usual.cost_usd / 2)


def test_a_request_with_no_tokens_leaves_the_trials_cost_unknown():
    counted = CHAT | {"gen_ai.request.model": "gpt-4o"}
    trial = trial_of(span(1, counted), span(2, {"gen_ai.operation.name": "chat"}))
    assert (trial.usage.cost_usd, trial.usage.gaps) == (None, ("no_tokens",))
    assert trial.unattributed.cost_usd == trace_of([span(1, counted)]).usage.cost_usd


def test_a_call_that_a_span_lists_in_two_places_counts_once():
    attributes = LLM | {"llm.output_messages.0.message.role": "assistant"}
    for place in ("tool_calls", "contents"):
        call = f"llm.output_messages.0.message.{place}.0.tool_call"
        attributes |= {f"{call}.id": "1", f"{call}.function.name": "refund"}
    assert [call.name for call in trial_of(span(1, attributes)).transcript.tool_calls] == ["refund"]


def test_a_check_on_arguments_that_a_span_lacks_is_an_error():
    transcript = trial_of(span(1, {"gen_ai.tool.name": "refund"})).transcript
    with_arguments = {"name": "refund", "arguments": {"order": 7}}
    checks = [{"redacted": "4111"}, {"tool_called": with_arguments}, {"tool_called": "refund"}]
    assert [outcome(expect, transcript) for expect in checks] == ["error", "error", "pass"]
