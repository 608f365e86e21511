"""A conversation in progress: what the user and the target have said so far."""

from typing import Any

from msgspec import Struct, field

from nofluke.formats.storable import as_text
from nofluke.model.transcript import Transcript
from nofluke.model.trial import Ended
from nofluke.providers.base import Message
from nofluke.targets.prompts import messages_in


class Turn(Struct):
    """What the user said, at which monotonic time, and the target's answer once there is one."""

    said: str
    began: float
    answer: Transcript | None = None


class Dialogue(Struct):
    """`messages` are all that the two have said to each other, in the form that a target gets."""

    messages: list[Message]
    turns: list[Turn] = field(default_factory=list)
    ended: Ended | None = None
    # Says what went wrong with the simulated user, if the conversation broke off for that.
    users_failure: str | None = None
    users_memory: dict[Any, Any] = field(default_factory=dict)
    # What a chat target's model has been sent and has replied, with its tool calls.
    with_model: list[Message] = field(default_factory=list)


def opening_messages(input: Any) -> list[Message]:
    """A case's input is the user's first turn, or the messages up to and including that."""
    return list(messages_in(input) or [{"role": "user", "content": as_text(input)}])


def reply_in(answer: Transcript) -> str:
    """What the user gets to read. Of an agent's whole state, that is only its last message."""
    if not isinstance(answer.data, str) and answer.steps and answer.steps[-1].is_said:
        return answer.steps[-1].text
    return answer.output or answer.refusal or ""
