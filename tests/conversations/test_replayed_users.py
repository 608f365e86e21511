"""A simulated user's requests are on the target's tape."""

from support.model_server import ModelServer
from support.plays import again, worker_of
from support.suites import case, chat, write_suite

PRICES = "prices = { input = 1000, output = 0 }"


def test_a_difference_in_the_simulators_request_is_a_difference_of_the_trial(project, monkeypatch):
    agent = (
        "import os\ndef answer(messages):\n    return os.environ['REPLY'] if messages[1:] else 'hi'"
    )
    cases = [case("a", user={"goal": "g", "max_turns": 3})]
    with ModelServer(lambda asked: "more") as server:
        write_suite(project, cases, agent, tables=f"[user]\n{chat(server, more=PRICES)}")
        with worker_of(project) as take:
            monkeypatch.setenv("REPLY", "ok")
            first = take("a")
            same = take("a", again(first))
            monkeypatch.setenv("REPLY", "ok then")
            held = [take("a", again(first, whose)) for whose in ("none", "graders")]
            assert len(server.requests) == 2
            parted = take("a", again(first, "all"))
            assert len(server.requests) == 3

    assert (same.outcome, same.is_live, same.difference, same.steps) == (
        *("pass", False, None, first.steps),
    )
    assert [(each.outcome, each.difference.request) for each in held] == [("error", 2)] * 2
    assert (parted.outcome, parted.is_live, parted.difference.request) == ("pass", True, 2)
    assert 0 < parted.live.user_cost_usd < parted.user_cost_usd
