"""Every SDK and framework replays with no server, and gives the same trial as it did live."""

import pytest
from support import sdk_agents
from support.plays import again, take

from nofluke.model.trial import LivePart

FIGURES = ("output", "steps", "tool_calls", "requests", "input_tokens", "output_tokens", "cost_usd")


def figures(trial):
    return {name: getattr(trial, name) for name in FIGURES}


@pytest.mark.parametrize("agent", sdk_agents.AGENTS)
def test_a_replay_is_the_live_trial_for_nothing(server, agent):
    for question in ("whole", "stream"):
        live = take(getattr(sdk_agents, agent), input=question)
        sent = len(server.requests)

        on_base = take(getattr(sdk_agents, agent), again(live), input=question)
        on_change = take(getattr(sdk_agents, agent), again(on_base), input=question)

        assert (live.output, live.replayed) == (f"ok: value of {question}", False)
        assert figures(on_base) == figures(on_change) == figures(live)
        assert (on_change.replayed, on_change.live, on_change.difference) == (
            True,
            LivePart(),
            None,
        )
        assert (len(server.requests), on_change.playback.recording.requests) == (
            sent,
            live.requests,
        )
