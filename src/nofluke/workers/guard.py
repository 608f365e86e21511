"""Call code with a deadline, so that whatever it does costs one trial at most.

Trials are coroutines on a loop of our own, which none of the user's code can block. The user's
plain functions run on threads that can be left behind. The user's coroutines share a second loop,
so that a client made at import time works for all of them. Time that a call loses because another
blocks that loop, or keeps the GIL, is added to its deadline.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from nofluke.targets.reply import Ungradable
from nofluke.targets.target import Overrun, RunsOn, TimeLeft
from nofluke.workers.loop import Call, Loop, UsersLoop, ring, users_loop
from nofluke.workers.main_thread import MainThread

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Call, Callable[[], Any]] | None]
_AN_HOUR = 3600.0
_LOOK_SECONDS = 0.05
_STALL_SECONDS = 0.2
_LOOKS_TO_BE_SURE = 3
_trials_threads: "ContextVar[_Threads | None]" = ContextVar("nofluke_threads", default=None)


class Guard:
    """Calls code on the right thread or loop, and gives up on it at its deadline.

    Await its coroutines on `loop`. `remark` gets notes for the report. With `main`, the user's
    plain functions run on the main thread, while that thread is inside `wait`. With
    `stand_in_for_main`, they share one other thread, which has an event loop as the main one has.
    """

    def __init__(
        self,
        remark: Callable[[str], None] = lambda _: None,
        main: MainThread | None = None,
        *,
        stand_in_for_main: bool = False,
    ) -> None:
        self.loop, self.main = Loop(), main
        self.has_left_code_running = False
        self._threads = _Threads(_serve)
        self._users_threads = _Threads(_serve_with_loop) if stand_in_for_main else self._threads
        self._blocks = _BlockWatcher(remark)

    async def call(self, function: Callable[[], Any], time_left: TimeLeft, runs_on: RunsOn) -> Any:
        """Call `function`, and await its result if need be. Raises Overrun at the deadline."""
        if runs_on == "our_loop":  # nofluke's own coroutines keep to their deadlines
            return await function()
        if runs_on == "users_thread" and self.main and not self.main.is_stuck:
            result = await self._on_main(self.main, function, time_left)
        elif runs_on in ("thread", "users_thread"):
            users = _trials_threads.get() or self._users_threads
            threads = users if runs_on == "users_thread" else self._threads
            result = await self._on_one_of(threads, function, time_left)
        else:
            result = function()
        if not inspect.isawaitable(result):
            return result
        while True:
            loop, awaited, began = users_loop(), _AwaitedCall(self.loop), time.monotonic()
            loop.start(awaited.call, result)
            self._blocks.watch(awaited, loop)
            try:
                if await awaited.ends_in_time(time_left):
                    return awaited.call.result()
                is_to_blame = await self.on_thread(partial(loop.abandon, awaited.call))
            except asyncio.CancelledError:
                awaited.cancel(loop)
                raise
            finally:
                del self._blocks.watched[awaited]
            self.has_left_code_running |= loop.is_blocked
            if is_to_blame:
                line = awaited.blocked_at
                raise Overrun(f"It made a blocking call in async code, at {line}." if line else "")
            if not awaited.call.withdraw():
                raise Ungradable("Another trial's blocking call held up the event loop.")
            time_left = _afresh(time_left, time.monotonic() - began)

    async def on_thread(self, function: Callable[[], T]) -> T:
        """Call `function` on a spare thread, with no deadline."""
        return await self._on_one_of(self._threads, function, lambda: _AN_HOUR)

    @contextmanager
    def one_thread(self) -> Iterator[None]:
        """Keep a thread for this trial's plain functions, since a SQLite connection works on no
        other. A call that overruns takes the thread with it."""
        if self._users_threads is not self._threads:  # all trials share one already
            yield
            return
        token = _trials_threads.set(threads := _Threads(_serve))
        try:
            yield
        finally:
            _trials_threads.reset(token)
            for inbox in threads.idle:
                inbox.put(None)

    def wait(self, done: threading.Event, seconds: float) -> bool:
        """On the thread that opened the run, wait up to `seconds` for `release(done)`."""
        if self.main and not done.is_set():
            self.main.work(seconds)
        return done.wait(0 if self.main else seconds)

    def release(self, done: threading.Event) -> None:
        done.set()
        if self.main:
            self.main.wake()

    def close(self, last: Callable[[], Awaitable[None]] | None = None) -> None:
        """Cancel the calls under way, run `last` on our loop, and stop the threads."""
        for awaited, theirs in list(self._blocks.watched.items()):
            if theirs:
                awaited.cancel(theirs)
        self.loop.close(last)
        for inbox in {*self._threads.idle, *self._users_threads.idle}:
            inbox.put(None)

    async def _on_main(
        self, main: MainThread, function: Callable[[], Any], time_left: TimeLeft
    ) -> Any:
        awaited = _AwaitedCall(self.loop)
        main.submit(awaited.call, function)
        try:
            is_in_time = await awaited.ends_in_time(time_left)
        except asyncio.CancelledError:
            # The trial's fixture is torn down next, and needs the thread.
            if _trials_threads.get() and main.is_running(awaited.call):
                await main.take_back(awaited.call)
            raise
        if not is_in_time:
            await main.take_back(awaited.call)
            raise Overrun
        return awaited.call.result()

    async def _on_one_of(
        self, threads: "_Threads", function: Callable[[], T], time_left: TimeLeft
    ) -> T:
        inbox, awaited = threads.take(), _AwaitedCall(self.loop)
        inbox.put((awaited.call, function))
        self._blocks.watch(awaited, None)
        try:
            is_in_time = await awaited.ends_in_time(time_left)
        finally:
            del self._blocks.watched[awaited]
        if not is_in_time:
            inbox.put(None)
            self.has_left_code_running |= not awaited.call.is_done
            raise Overrun
        threads.idle.append(inbox)
        result: T = awaited.call.result()
        return result


def _afresh(time_left: TimeLeft, lost: float) -> TimeLeft:
    """Give a coroutine that never got to start its whole timeout again, on the next loop."""
    return lambda: time_left() + lost


class _Threads:
    """Threads that take calls from an inbox each. One that gets None ends."""

    def __init__(self, serve: Callable[[_Inbox], None]) -> None:
        self.idle: list[_Inbox] = []
        self._serve = serve

    def take(self) -> _Inbox:
        """The inbox of an idle thread, or else of a new one."""
        if self.idle:
            return self.idle.pop()
        inbox: _Inbox = SimpleQueue()
        threading.Thread(target=self._serve, args=(inbox,), daemon=True).start()
        return inbox


def _serve(inbox: _Inbox) -> None:
    while (work := inbox.get()) is not None:
        call, function = work
        call.run(function)


def _serve_with_loop(inbox: _Inbox) -> None:
    """Give `asyncio.get_event_loop()` a loop. It outlives the run, as a client bound to it may."""
    if _stand_in_loop().is_running() or _stand_in_loop().is_closed():
        _stand_in_loop.cache_clear()
    asyncio.set_event_loop(_stand_in_loop())
    _serve(inbox)


_stand_in_loop = cache(asyncio.new_event_loop)


class _AwaitedCall:
    """A call that a coroutine on our loop waits for.

    `blamed_credit` is the time that it lost to another known call, and `other_credit` the time lost
    to an unknown one. `blocked_at` is the line at which it blocked the user's loop itself.
    """

    def __init__(self, loop: Loop) -> None:
        self._alarms: list[asyncio.Future[None]] = []
        self._loop, self.call = loop, Call(partial(loop.post, partial(ring, self._alarms)))
        self.blamed_credit = self.other_credit = 0.0
        self.blocked_at: str | None = None

    async def ends_in_time(self, time_left: TimeLeft) -> bool:
        """Wait for the call. `other_credit` is capped, since the call itself may be the cause."""
        allowed = time_left()
        while not self.call.is_done:
            seconds = time_left() + self.blamed_credit + min(self.other_credit, allowed)
            if seconds <= 0:
                return False
            self._alarms[:] = [alarm := self._loop.alarm(seconds)]
            await alarm
        return self.call.cpu_seconds <= allowed or time_left() > 0

    def cancel(self, loop: UsersLoop) -> None:
        if not self.call.withdraw() and self.call.task:
            loop.post(partial(self.call.task.cancel, None))


class _BlockWatcher:
    """Watches, from our loop, for a call that blocks the user's loop or keeps the GIL."""

    def __init__(self, remark: Callable[[str], None]) -> None:
        self.watched: dict[_AwaitedCall, UsersLoop | None] = {}
        self._remark = remark
        self._looked_at: float | None = None
        self._line: str | None = None
        self._looks_at_line = 0
        self._has_remarked = False

    def watch(self, awaited: _AwaitedCall, on: UsersLoop | None) -> None:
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
