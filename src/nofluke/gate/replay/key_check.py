"""Take one live trial for each host and model, since a replay cannot show that they still work."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nofluke.gate.replay.steps import ReplayOrder, Steps, recording_of
from nofluke.model.recording import Play

_MOST_TRIES = 3


class KeyCheck(NamedTuple):
    """`unanswered` are the models that gave no reply to grade. `doubted` are the cases whose
    replays are not to be trusted, since their model now fails cases that it used to pass."""

    unanswered: tuple[str, ...] = ()
    doubted: tuple[str, ...] = ()


def check_keys(
    models: Mapping[str, Sequence[str]], steady: Sequence[str], known: set[str], play: Play
) -> Steps[KeyCheck]:
    """`models` has those of each replayed case, and `steady` the cases that should pass, best
    first. The `known` models have given the change a live pass in this run."""
    unanswered, doubted = [], dict[str, None]()
    for model in sorted({model for each in models.values() for model in each}):
        if model in known:
            continue
        users = [name for name in models if model in models[name]]
        should_pass = [name for name in steady if model in models[name]]
        tries = (should_pass or users) * _MOST_TRIES
        outcomes = []
        for name in tries[:_MOST_TRIES]:
            (trial,) = yield [ReplayOrder(name, "confirmation", play)]
            answered = recording.models if (recording := recording_of(trial)) else ()
            # A target may raise the provider's refusal, or catch it and answer wrongly.
            is_unanswered = model not in answered if recording else not should_pass
            is_hidden = trial.outcome == "fail" and is_unanswered
            outcomes.append("error" if is_hidden else trial.outcome)
            known = known.union(answered if trial.outcome == "pass" else ())
            # After one that went wrong, it takes two that go well to trust the replay.
            if outcomes == ["pass"] or not (should_pass or outcomes[-1] == "error"):
                break
        if set(outcomes) == {"error"}:
            unanswered.append(model)
        elif should_pass and 2 * outcomes.count("pass") < len(outcomes):
            doubted |= dict.fromkeys(users)
    return KeyCheck(tuple(unanswered), tuple(doubted))
