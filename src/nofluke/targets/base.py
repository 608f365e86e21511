"""What every kind of target offers the runner."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from nofluke.targets.context import TrialState

# Seconds left until the trial's timeout. It grows while the trial waits between requests.
TimeLeft = Callable[[], float]

# For either loop, `answer` only makes a coroutine. Only nofluke's own code may run on our loop,
# and it must end by `time_left` itself.
RunsOn = Literal["thread", "users_thread", "users_loop", "our_loop"]


class Target(Protocol):
    runs_on: RunsOn

    def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Any:
        """A `Reply`, text or data; or an awaitable of one."""

    async def close(self) -> None: ...


class Overrun(Exception):
    """The deadline passed. The code may still be running. Any message says what it was doing."""
