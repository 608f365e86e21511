"""Every SDK and framework replays for nothing, and stops or goes live where it differs."""

import uuid
from datetime import datetime

import pytest
from support import sdk_agents
from support.plays import again, take

from nofluke.model.trial import LivePart

FIGURES = ("requests", "tool_calls", "input_tokens", "output_tokens", "cost_usd")


def figures(trial):
    return {name: getattr(trial, name) for name in FIGURES}


@pytest.mark.parametrize("question", ["whole", "stream"])
@pytest.mark.parametrize("name", sdk_agents.AGENTS)
def test_a_tool_that_makes_up_an_id_replays_until_it_changes(server, monkeypatch, name, question):
    monkeypatch.setattr(sdk_agents, "value_of", lambda _: f"{uuid.uuid4()} at {datetime.now()}")
    agent = getattr(sdk_agents, name)
    live = take(agent, input=question)

    same = take(agent, again(live), input=question)
    monkeypatch.setattr(sdk_agents, "value_of", lambda _: "other")
    stopped = take(agent, again(same), input=question)
    assert len(server.requests) == live.requests
    changed = take(agent, again(same, "all"), input=question)

    assert (same.difference, same.live, figures(same)) == (None, LivePart(), figures(live))
    assert same.output.startswith(f"ok: {same.playback.made_up[0]} at ")
    assert (stopped.outcome, stopped.difference.request) == ("error", live.requests)
    assert (changed.output, changed.live.target.requests) == ("ok: other", 1)


def test_the_agents_sdks_cache_key_is_a_made_up_id(server, monkeypatch):
    import agents

    # The SDK sends the key only to OpenAI's own host.
    supports = "_supports_default_prompt_cache_key"
    monkeypatch.setattr(agents.OpenAIResponsesModel, supports, lambda _: True)

    on_base = take(sdk_agents.agents_sdk, again(take(sdk_agents.agents_sdk)))
    on_change = take(sdk_agents.agents_sdk, again(on_base))

    assert server.requests[0].body["prompt_cache_key"].startswith("agents-sdk:run:")
    assert (on_change.difference, len(on_change.playback.made_up)) == (None, 1)
