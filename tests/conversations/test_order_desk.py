"""The example's suite: as it ships, on a framework, and against its base commit with replay."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from support.model_apis import Call
from support.model_server import ModelServer
from support.suites import chat, run

EXAMPLE = Path(__file__).parent.parent.parent / "examples" / "order-desk"
SCRIPT = runpy.run_path(str(EXAMPLE / "models.py"))
REFUNDS = ["refund", "refund-broken-lamp"]
ON_THE_AGENTS_SDK = """
import asyncio, os, agents, openai

client = openai.AsyncOpenAI(base_url=os.environ["MODEL_SERVER_URL"] + "/v1", api_key="k")
model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", client)
company = asyncio.Barrier(32)

def tool(name):
    def call(run: agents.RunContextWrapper, order: str) -> str:
        return __import__("json").dumps(getattr(run.context, name)(order))
    return agents.function_tool(call, name_override=name)

tools = [tool(name) for name in ("find_order", "cancel_order", "refund_order")]
agent = agents.Agent("desk", instructions="Help.", model=model, tools=tools)

async def answer(messages, context):
    if len(messages) == 1:
        await company.wait()
    config = agents.RunConfig(tracing_disabled=True)
    return await agents.Runner.run(agent, messages, context=context.fixture, run_config=config)
"""


class ScriptedSettings:
    settings = {"model": "scripted"}  # noqa: RUF012


def model(asked):
    """The example's script, behind a real API."""
    if "Your goal:" in asked.question:
        return SCRIPT["customer"](asked.question, ScriptedSettings)
    if asked.results and asked.results[-1].startswith("Error"):
        return "Sorry."
    reply = SCRIPT["scripted_agent"](asked.body["messages"])
    if calls := reply.get("tool_calls"):
        return Call(calls[0]["function"]["name"], json.loads(calls[0]["function"]["arguments"]))
    return reply["content"]


@pytest.fixture
def desk(project):
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    return project


def edit(project, name, before, after):
    text = (project.path / name).read_text()
    assert before in text
    project.write(name, text.replace(before, after))


def test_the_example_catches_a_bug_that_only_the_database_shows(desk):
    assert run(desk, repeats=1).code == 0
    ran = run(desk, repeats=1, settings={"lose_refunds": True})
    failed = [trial for trial in ran.trials if trial["outcome"] != "pass"]

    assert (ran.code, sorted(trial["case"] for trial in failed)) == (1, REFUNDS)
    for trial in failed:
        assert trial["output"] == "I have refunded order C3."
        assert [c["check"] for c in trial["checks"] if c["outcome"] != "pass"] == ["state"]


def test_32_trials_at_once_on_the_agents_sdk_share_no_state(desk, monkeypatch):
    pytest.importorskip("agents")
    desk.write("agent.py", ON_THE_AGENTS_SDK)
    edit(desk, "nofluke.toml", "[target]", "concurrency = 32\n[target]")
    with ModelServer(model) as server:
        monkeypatch.setenv("MODEL_SERVER_URL", server.url)
        edit(desk, "nofluke.toml", 'python = "models:customer"', chat(server))
        ran = run(desk, repeats=16, cases=["cancel", "refund-broken-lamp"])

    assert (ran.counts("cancel"), ran.counts("refund-broken-lamp")) == ((16, 0, 0), (16, 0, 0))
    assert ran.summary["requests"] == len(server.requests)
    for trial in (each for each in ran.trials if each["case"] == "refund-broken-lamp"):
        assert [call["name"] for call in trial["tool_calls"]] == ["find_order", "refund_order"]
        assert trial["target_usage"]["requests"] == 5
        assert [(step["kind"], step.get("turn")) for step in trial["steps"]] == [
            *(("system", None), ("user", 1), ("assistant", 1)),
            *((kind, turn) for turn in (2, 3) for kind in ("user", "tool", "assistant")),
        ]


def test_replay_covers_the_simulator_and_the_base_keeps_its_own_tools(desk, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    tools = ", ".join(f'{{ name = "{name}_order" }}' for name in ("find", "refund"))
    desk.write("pin", "refund-broken-lamp\n")
    desk.write(".gitignore", "__pycache__\n")
    with ModelServer(model) as server:
        desk.write(
            "nofluke.toml",
            f'cases = "cases.yaml"\npin = "pin"\nfixture = "desk:open_desk"\n'
            f"[target]\n{chat(server, more=f'tools = [{tools}]')}\n[user]\n{chat(server)}\n"
            '[gate]\nagainst = "auto"\n[replay]\nenabled = true\n',
        )
        desk.commit()
        desk.git("switch", "-c", "change")
        desk.commit()
        run(desk)

        def after(name, before, now):
            edit(desk, name, before, now)
            desk.commit()
            server.requests.clear()
            ran = run(desk)
            assert ran.summary["requests"] == len(server.requests)
            return ran

        untouched = after("desk.py", "Each trial", "Every trial")
        assert (untouched.code, untouched.summary["replay"]["unchanged"]) == (0, REFUNDS[1:])
        assert untouched.summary["trials"] == 1, "only the trial that checks the key is live"

        broken = after("desk.py", "if self.loses_refunds:", "if True:")
        assert (broken.code, broken.rules) == (1, ["regression"])
        assert "On the same replies" in desk.nofluke("show", REFUNDS[1]).text
