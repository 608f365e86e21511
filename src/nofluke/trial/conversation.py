"""Play a case's `user` against the target, one turn at a time."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from nofluke.model.case import User
from nofluke.model.transcript import Transcript
from nofluke.providers.base import text_of
from nofluke.targets.context import TrialState
from nofluke.targets.dialogue import Dialogue, Turn, opening_messages, reply_in

if TYPE_CHECKING:
    from nofluke.trial.simulator import Simulator


async def converse(
    answer: Callable[[Any], Awaitable[Transcript]], simulator: "Simulator | None", state: TrialState
) -> None:
    """Leave the conversation in `state.dialogue`. Only what the target raises passes through, so
    that a simulator which gave up does not have the whole trial retried."""
    user = state.case.user
    assert user is not None
    state.dialogue = dialogue = Dialogue(opening_messages(state.case.input))

    async def take_turn() -> None:
        said = text_of(dialogue.messages[-1].get("content"))
        dialogue.turns.append(turn := Turn(said, time.monotonic()))
        turn.answer = await answer(list(dialogue.messages))
        dialogue.messages.append({"role": "assistant", "content": reply_in(turn.answer)})

    async def say(text: str) -> None:
        dialogue.messages.append({"role": "user", "content": text})
        await take_turn()

    await take_turn()
    if user.goal is None:
        for text in user.says:
            await say(text)
        dialogue.ended = "script_ended"
    else:
        assert simulator is not None
        await _simulate(user, simulator, say, dialogue, state)


async def _simulate(
    user: User,
    simulator: "Simulator",
    say: Callable[[str], Awaitable[None]],
    dialogue: Dialogue,
    state: TrialState,
) -> None:
    from nofluke.trial.simulator import SimulatorFailed

    while len(dialogue.turns) < user.max_turns:
        try:
            line = await simulator.next_line(user, dialogue.messages, state)
        except SimulatorFailed as error:
            dialogue.users_failure = f"The simulated user {error}"
            return
        # Simulators often confirm and stop in one breath, and the agent has yet to act on that.
        if line.text:
            await say(line.text)
        if line.is_last:
            dialogue.ended = "user_done"
            return
    dialogue.ended = "max_turns"
