"""Real SDKs and frameworks with no instrumentation, against a server that keeps the true bill."""

import threading

import pytest
from support.model_server import tool_round
from support.plain_agent import figures
from support.sdk_agents import AGENTS
from support.suites import case, run, write_suite


@pytest.mark.parametrize("agent", AGENTS)
def test_32_concurrent_trials_each_have_their_own_requests(project, server, agent):
    questions = [f"{'stream' if n % 2 else 'whole'} {n}" for n in range(32)]
    all_are_under_way = threading.Barrier(32, timeout=60)

    def script(asked):
        if asked.nth == 1:
            all_are_under_way.wait()
        return tool_round(asked)

    server.script = script
    source = f"from support.sdk_agents import {agent} as answer"
    write_suite(
        project, [case(q, q) for q in questions], source, top="concurrency = 32\nrepeats = 1"
    )

    ran = run(project)

    for trial in ran.trials:
        question = trial["case"]
        assert trial.get("output") == f"ok: value of {question}", trial
        assert figures(trial) == dict(server.billed[question])
        assert trial["tool_calls"] == [{"name": "lookup", "arguments": {"key": question}}]
        assert [step["kind"] for step in trial["steps"]] == ["user", "tool", "assistant"]
        assert f"value of {question}" in trial["steps"][1]["text"]
        assert ("cost_usd" in trial) == (agent != "ollama_chat") and "gaps" not in trial
    assert (ran.code, len(ran.trials)) == (0, 32)
    assert figures(ran.summary) == dict(server.total)
