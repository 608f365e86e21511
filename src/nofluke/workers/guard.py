"""Call code with a deadline, so that whatever it does costs one trial at most.

Trials are coroutines on a loop of our own, which none of the user's code can block. Their plain
functions run on threads that can be left behind. Their coroutines share a second loop, so that a
client made at import time works for all of them.
"""

import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from nofluke.targets.base import RunsOn, TimeLeft
from nofluke.targets.reply import Ungradable
from nofluke.workers.deadlines import Awaited, HoldUps
from nofluke.workers.loop import Call, Loop
from nofluke.workers.main_thread import MainThread
from nofluke.workers.users_loop import users_loop

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Call, Callable[[], Any]] | None]
_AN_HOUR = 3600.0


class Overrun(Exception):
    """The deadline passed. The code may still be running. Any message says what it was doing."""


class Guard:
    """The coroutines here must be awaited on `loop`. `remark` is given notes for the report.

    With `main`, the user's plain functions run there, inside `wait`.
    """

    def __init__(
        self, remark: Callable[[str], None] = lambda _: None, main: MainThread | None = None
    ) -> None:
        self.loop, self.main = Loop(), main
        self.has_left_code_running = False
        self._idle: list[_Inbox] = []
        self._hold_ups = HoldUps(remark)

    async def call(self, function: Callable[[], Any], time_left: TimeLeft, runs_on: RunsOn) -> Any:
        """What `function` returns or raises, awaited if need be. Raises Overrun."""
        if runs_on == "our_loop":  # ours keeps its own deadline, and needs no task to watch it
            return await function()
        if runs_on == "users_thread" and self.main and not self.main.is_stuck:
            result = await self._on_main(self.main, function, time_left)
        elif runs_on in ("thread", "users_thread"):
            result = await self.on_thread(function, time_left)
        else:
            result = function()
        if not inspect.isawaitable(result):
            return result
        while True:
            loop, awaited, began = users_loop(), Awaited(self.loop), time.monotonic()
            loop.start(awaited.call, result)
            self._hold_ups.watch(awaited, loop)
            try:
                if await awaited.ends_in_time(time_left):
                    return awaited.call.result()
                is_to_blame = await self.on_thread(partial(loop.abandon, awaited.call))
            finally:
                del self._hold_ups.watched[awaited]
            self.has_left_code_running |= loop.is_blocked
            if is_to_blame:
                line = awaited.blocked_at
                raise Overrun(f"It made a blocking call in async code, at {line}." if line else "")
            if not awaited.call.withdraw():
                raise Ungradable("Another trial's blocking call held up the event loop.")
            time_left = _afresh(time_left, time.monotonic() - began)

    async def on_thread(
        self, function: Callable[[], T], time_left: TimeLeft = lambda: _AN_HOUR
    ) -> T:
        """By default there is no deadline."""
        if self._idle:
            inbox = self._idle.pop()
        else:
            inbox = SimpleQueue()
            threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
        awaited = Awaited(self.loop)
        inbox.put((awaited.call, function))
        if not await self._ends_in_time(awaited, time_left):
            inbox.put(None)
            self.has_left_code_running |= not awaited.call.is_done
            raise Overrun
        self._idle.append(inbox)
        result: T = awaited.call.result()
        return result

    def wait(self, done: threading.Event, seconds: float) -> bool:
        """For the thread that opened the run. Whoever sets `done` does so through `release`."""
        if self.main and not done.is_set():
            self.main.work(seconds)
        return done.wait(0 if self.main else seconds)

    def release(self, done: threading.Event) -> None:
        done.set()
        if self.main:
            self.main.wake()

    def close(self, last: Callable[[], Awaitable[None]] | None = None) -> None:
        """`last` is run on our loop."""
        for awaited, theirs in list(self._hold_ups.watched.items()):
            if theirs and not awaited.call.withdraw() and awaited.call.task:
                theirs.post(partial(awaited.call.task.cancel, None))
        self.loop.close(last)
        for inbox in list(self._idle):
            inbox.put(None)

    async def _on_main(
        self, main: MainThread, function: Callable[[], Any], time_left: TimeLeft
    ) -> Any:
        awaited = Awaited(self.loop)
        main.submit(awaited.call, function)
        if not await awaited.ends_in_time(time_left):
            await main.take_back(awaited.call)
            raise Overrun
        return awaited.call.result()

    async def _ends_in_time(self, awaited: Awaited, time_left: TimeLeft) -> bool:
        self._hold_ups.watch(awaited, None)
        try:
            return await awaited.ends_in_time(time_left)
        finally:
            del self._hold_ups.watched[awaited]


def _afresh(time_left: TimeLeft, lost: float) -> TimeLeft:
    """A coroutine that never got to start has its whole time on the next loop."""
    return lambda: time_left() + lost


def _serve(inbox: _Inbox) -> None:
    while (work := inbox.get()) is not None:
        call, function = work
        call.run(function)
