"""Wait for a call up to its deadline, which moves by the time that others held it up."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from nofluke.targets.base import TimeLeft
from nofluke.workers.loop import Call, Loop
from nofluke.workers.users_loop import UsersLoop

_LOOK_SECONDS = 0.05
_STALL_SECONDS = 0.2
_LOOKS_TO_BE_SURE = 3


class Awaited:
    """A call that a coroutine on our loop waits for. `blocked_at` is its own blocking line."""

    __slots__ = ("_woken", "blamed_credit", "blocked_at", "call", "other_credit")

    def __init__(self, loop: Loop) -> None:
        self.call = Call(partial(loop.post, self._wake))
        self.blamed_credit = self.other_credit = 0.0
        self.blocked_at: str | None = None
        self._woken: asyncio.Future[None] | None = None

    async def ends_in_time(self, time_left: TimeLeft) -> bool:
        """Time lost to no known neighbour may be the call's own doing, so it has a limit."""
        loop, allowed = asyncio.get_running_loop(), time_left()
        while not self.call.is_done:
            seconds = time_left() + self.blamed_credit + min(self.other_credit, allowed)
            if seconds <= 0:
                return False
            self._woken, timer = loop.create_future(), loop.call_later(seconds, self._wake)
            try:
                await self._woken
            finally:
                timer.cancel()
        return self.call.cpu_seconds <= allowed or time_left() > 0

    def _wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)


class HoldUps:
    """Looks, on our loop, for a blocking call on the user's loop or one that keeps the GIL."""

    def __init__(self, remark: Callable[[str], None]) -> None:
        self.watched: dict[Awaited, UsersLoop | None] = {}
        self._remark = remark
        self._looked_at: float | None = None
        self._line: str | None = None
        self._looks_at_line = 0
        self._has_remarked = False

    def watch(self, awaited: Awaited, on: UsersLoop | None) -> None:
        self.watched[awaited] = on
        if self._looked_at is None:
            self._look_later()

    def _look_later(self) -> None:
        self._looked_at = time.monotonic()
        asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look, self._looked_at)

    def _look(self, since: float) -> None:
        passed = time.monotonic() - since
        loop = next((on for on in self.watched.values() if on and not on.is_blocked), None)
        if passed > _STALL_SECONDS:
            for awaited in self.watched:
                awaited.other_credit += passed
        elif loop and loop.is_held_up():
            self._blame(loop, passed)
        else:
            self._line = None
        self._looked_at = None
        if self.watched:
            self._look_later()

    def _blame(self, loop: UsersLoop, passed: float) -> None:
        running, line = loop.running_call(), loop.running_line()
        sharing = [awaited for awaited, on in self.watched.items() if on is loop]
        culprit = next((awaited for awaited in sharing if awaited.call is running), None)
        for awaited in sharing:
            if culprit is None:
                awaited.other_credit += passed
            elif awaited is not culprit:
                awaited.blamed_credit += passed
        self._looks_at_line = self._looks_at_line + 1 if line == self._line else 1
        self._line = line
        if culprit and line and self._looks_at_line >= _LOOKS_TO_BE_SURE:
            culprit.blocked_at = line
            if len(sharing) > 1 and not self._has_remarked:
                self._has_remarked = True
                self._remark(
                    f"A blocking call in async code, at {line}, held up the other trials. "
                    "Run it with `await asyncio.to_thread(...)`, or make the function a plain one."
                )
