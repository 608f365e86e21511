"""Take one live trial for each host and model, since a replay cannot show that they still work."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nofluke.gate.replay.steps import ReplayOrder, Steps
from nofluke.model.recording import Play

_MOST_TRIES = 3


class KeyCheck(NamedTuple):
    """`unanswered` are the models that gave no graded trial. `doubted` are the cases whose replays
    are not to be trusted, since their model now fails cases that it used to pass."""

    unanswered: tuple[str, ...] = ()
    doubted: tuple[str, ...] = ()


def check_keys(
    models: Mapping[str, Sequence[str]], steady: Sequence[str], known: set[str], play: Play
) -> Steps[KeyCheck]:
    """`models` has those of each replayed case, and `steady` the cases that should pass, best
    first. The `known` models have answered the change in this run."""
    unanswered, doubted = [], dict[str, None]()
    for model in sorted({model for each in models.values() for model in each}):
        if model in known:
            continue
        users = [name for name in models if model in models[name]]
        should_pass = [name for name in steady if model in models[name]]
        tries = (should_pass or users) * _MOST_TRIES
        outcomes = []
        for name in tries[:_MOST_TRIES]:
            outcomes += [
                trial.outcome for trial in (yield [ReplayOrder(name, "confirmation", play)])
            ]
            is_answered = outcomes[-1] == "pass" or (outcomes[-1] == "fail" and not should_pass)
            # After one that went wrong, it takes two that go well to trust the replay.
            if is_answered and (len(outcomes) == 1 or not should_pass):
                break
        if set(outcomes) == {"error"}:
            unanswered.append(model)
        elif should_pass and 2 * outcomes.count("pass") < len(outcomes):
            doubted |= dict.fromkeys(users)
        known = known.union(models[name])
    return KeyCheck(tuple(unanswered), tuple(doubted))
