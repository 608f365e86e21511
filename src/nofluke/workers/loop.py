"""Event loops on threads of their own, and the calls that one thread makes for another.

nofluke's coroutines run on a `Loop` that the user's code cannot block. All of the user's coroutines
share one `UsersLoop`.
"""

import asyncio
import contextvars
import inspect
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nofluke.wire.origins import end_heir

_PATIENCE_SECONDS = 2.0
_MOST_THREADS = 8192
# A replay can bring a deadline forward, so it is looked at again this often.
_ALARM_SECONDS = 0.5
_INSTALLED = {"site-packages", "dist-packages"}


class Call:
    """Work that another thread does, with the context variables of the thread that asked.

    `on_done` is called on the thread that did the work.
    """

    def __init__(self, on_done: Callable[[], None]) -> None:
        self.context = contextvars.copy_context()
        self.task: asyncio.Task[None] | None = None
        self.is_done, self.cpu_seconds = False, 0.0
        self._on_done, self._claim = on_done, threading.Lock()
        self._value: Any = None
        self._error: BaseException | None = None

    def run(self, function: Callable[[], Any], passing: type[BaseException] | None = None) -> None:
        """Keep what `function` returns or raises. Only an exception of class `passing` escapes."""
        began = time.thread_time()
        try:
            self._value = self.context.run(function)
        except BaseException as error:
            if passing and isinstance(error, passing):
                raise
            self._error = error
        self.cpu_seconds, self.is_done = time.thread_time() - began, True
        self._on_done()

    async def run_async(self, awaitable: Awaitable[Any]) -> None:
        if not self._claim.acquire(blocking=False):
            return
        try:
            self._value = await awaitable
        except BaseException as error:
            self._error = error
        # The trial often wakes before this task is done, and would have to wait for it as an heir.
        end_heir(self.task)
        self.is_done = True
        self._on_done()

    def withdraw(self) -> bool:
        """Keep the awaitable from ever starting. Returns False if it has started already."""
        return self._claim.acquire(blocking=False)

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value


class Loop:
    """An event loop. Its thread starts with its first work, so until then the process can fork."""

    def __init__(self) -> None:
        self.is_blocked = False
        self._loop = asyncio.new_event_loop()
        # The default pool is sized by the number of cores, which would limit `asyncio.to_thread`.
        self._loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
        self._calls: dict[asyncio.Task[None], Call] = {}
        self._posted: deque[Callable[[], object]] = deque()
        self._is_woken = self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._unstarted = threading.Lock()
        self._rings_at, self._alarms = 0.0, list[asyncio.Future[None]]()

    def post(self, callback: Callable[[], object]) -> None:
        """Have the loop's thread call `callback`. One wake-up serves all that is posted by then."""
        if threading.get_ident() == self._thread.ident:
            callback()
            return
        self._posted.append(callback)
        if not self._is_woken:
            self._is_woken = True
            self._wake()

    def start(self, call: Call, awaitable: Awaitable[Any]) -> None:
        self.post(partial(self._create_task, call, awaitable))

    def alarm(self, seconds: float) -> "asyncio.Future[None]":
        """A future that is done within `seconds`. Those with time to spare share one timer."""
        alarm, now = self._loop.create_future(), self._loop.time()
        if seconds < _ALARM_SECONDS:
            self._loop.call_later(seconds, ring, [alarm])
            return alarm
        if not (self._alarms and self._rings_at <= now + _ALARM_SECONDS):
            self._rings_at, self._alarms = now + _ALARM_SECONDS, []
            self._loop.call_at(self._rings_at, ring, self._alarms)
        self._alarms.append(alarm)
        return alarm

    def wait_for(self, awaitable: Awaitable[Any], timeout: float | None = None) -> Any:
        """From another thread, run `awaitable` on this loop. Returns None after `timeout`."""
        done = threading.Event()
        self.start(call := Call(done.set), awaitable)
        done.wait(timeout)
        return call.result()

    def abandon(self, call: Call) -> bool:
        """Cancel a call that overran. Returns False if it did because another blocks the loop."""
        answered = threading.Event()

        def cancel() -> None:
            if call.task:
                call.task.cancel()
            answered.set()

        self.post(cancel)
        if not self.is_blocked and answered.wait(_PATIENCE_SECONDS):
            return True
        self.is_blocked = True
        blamed = self.running_call()
        return blamed is call or (blamed is None and call.task is not None)

    def running_call(self) -> Call | None:
        running = asyncio.current_task(self._loop)
        return self._calls.get(running) if running else None

    def close(self, last: Callable[[], Awaitable[None]] | None = None) -> None:
        async def wind_down() -> None:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await (last() if last else asyncio.sleep(0))

        if self._unstarted.acquire(blocking=False):
            self._loop.close()
            return
        if not self.is_blocked:
            self.wait_for(wind_down(), _PATIENCE_SECONDS)
        self._closing = True
        self.post(self._loop.stop)
        self._thread.join(0 if self.is_blocked else _PATIENCE_SECONDS / 10)

    def _wake(self) -> None:
        if self._unstarted.acquire(blocking=False):
            self._thread.start()
        with suppress(RuntimeError):  # the run has ended
            self._loop.call_soon_threadsafe(self._call_posted)

    def _call_posted(self) -> None:
        self._is_woken = False
        while self._posted:
            self._posted.popleft()()

    def _create_task(self, call: Call, awaitable: Awaitable[Any]) -> None:
        call.task = asyncio.Task(call.run_async(awaitable), loop=self._loop, context=call.context)
        self._assign(call.task, call)

    def _assign(self, task: asyncio.Task[Any], call: Call) -> None:
        self._calls[task] = call
        task.add_done_callback(self._calls.pop)

    def _serve(self) -> None:
        while not self._closing:
            # `sys.exit` in one of the target's tasks stops the loop. The task keeps the error.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.set_exception_handler(lambda *_: None)
        self._loop.close()


def ring(alarms: "list[asyncio.Future[None]]") -> None:
    for alarm in alarms:
        if not alarm.done():
            alarm.set_result(None)
    alarms.clear()


class UsersLoop(Loop):
    """The loop for the user's coroutines, which can tell which call is blocking it.

    It outlives a run, because a client that was made at import time stays bound to it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._loop.set_task_factory(self._subtask)
        self._has_answered = True

    def is_held_up(self) -> bool:
        """Whether the loop has been busy without a break since this was last called."""
        if not self._has_answered:
            return True
        self._has_answered = False
        self.post(self._answer)
        return False

    def running_line(self) -> str | None:
        """Where the innermost running coroutine is, as file:line, if the user could change that.

        On a busy machine an SDK's own code, or an import that it makes, looks like a blocking call.
        """
        frame = sys._current_frames().get(self._thread.ident or 0)
        while frame and not frame.f_code.co_flags & inspect.CO_COROUTINE:
            frame = None if frame.f_code.co_name == "<module>" else frame.f_back
        if frame is None or frame.f_code is Call.run_async.__code__:
            return None
        if not _INSTALLED.isdisjoint(Path(frame.f_code.co_filename).parts):
            return None
        return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"

    def _wake(self) -> None:
        """Wake only once our own loop has posted its batch, to save a thread switch per call."""
        try:
            asyncio.get_running_loop().call_soon(super()._wake)
        except RuntimeError:
            super()._wake()

    def _answer(self) -> None:
        self._has_answered = True

    def _subtask(self, loop: asyncio.AbstractEventLoop, work: Any, **how: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(work, loop=loop, **how)
        if call := self.running_call():
            self._assign(task, call)
        return task


_by_process: dict[int, UsersLoop] = {}


def users_loop() -> UsersLoop:
    """This process's loop for the user's coroutines. One that is blocked for good is replaced."""
    loop = _by_process.get(process := os.getpid())
    if loop is None or loop.is_blocked:
        loop = _by_process[process] = UsersLoop()
    return loop


def close_users_loop() -> None:
    if loop := _by_process.pop(os.getpid(), None):
        loop.close()
