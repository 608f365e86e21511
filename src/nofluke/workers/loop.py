"""An event loop in a thread of its own, and calls that one thread makes for another."""

import asyncio
import contextvars
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

_PATIENCE_SECONDS = 2.0
_MOST_THREADS = 8192


class Call:
    """Work in the context of its maker. `on_done` is called in the thread that did it."""

    __slots__ = (
        "_claim",
        "_error",
        "_on_done",
        "_value",
        "context",
        "cpu_seconds",
        "is_done",
        "task",
    )

    def __init__(self, on_done: Callable[[], None]) -> None:
        self.context = contextvars.copy_context()
        self.task: asyncio.Task[None] | None = None
        self.is_done, self.cpu_seconds = False, 0.0
        self._on_done, self._claim = on_done, threading.Lock()
        self._value: Any = None
        self._error: BaseException | None = None

    def run(self, function: Callable[[], Any], passing: type[BaseException] | None = None) -> None:
        """An exception of the class `passing` is not the work's own, and is raised here."""
        began = time.thread_time()
        try:
            self._value = self.context.run(function)
        except BaseException as error:
            if passing and isinstance(error, passing):
                raise
            self._error = error
        self.cpu_seconds = time.thread_time() - began
        self._finish()

    async def run_async(self, awaitable: Awaitable[Any]) -> None:
        if not self._claim.acquire(blocking=False):
            return
        try:
            self._value = await awaitable
        except BaseException as error:
            self._error = error
        self._finish()

    def withdraw(self) -> bool:
        """Whether the awaitable had not started. This call then never starts it."""
        return self._claim.acquire(blocking=False)

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value

    def _finish(self) -> None:
        self.is_done = True
        # It leads back to this call, and the cycle would keep each trial's reply in memory.
        on_done, self._on_done = self._on_done, lambda: None
        on_done()


class Loop:
    """Its thread starts with its first work, so that a process can still be forked until then."""

    def __init__(self) -> None:
        self.is_blocked = False
        self._loop = asyncio.new_event_loop()
        # The default pool is sized by the cores, and would hold `asyncio.to_thread` back.
        self._loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
        self._calls: dict[asyncio.Task[None], Call] = {}
        self._posted: deque[Callable[[], object]] = deque()
        self._is_woken = self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._unstarted = threading.Lock()

    def post(self, callback: Callable[[], object]) -> None:
        """Have the loop's thread call it. One wake-up serves all that is posted by then."""
        if threading.get_ident() == self._thread.ident:
            callback()
            return
        self._posted.append(callback)
        if not self._is_woken:
            self._is_woken = True
            self._wake()

    def start(self, call: Call, awaitable: Awaitable[Any]) -> None:
        self.post(partial(self._create_task, call, awaitable))

    def wait_for(self, awaitable: Awaitable[Any], timeout: float | None = None) -> Any:
        """For another thread: what `awaitable` gives on this loop, or None after `timeout`."""
        done = threading.Event()
        self.start(call := Call(done.set), awaitable)
        done.wait(timeout)
        return call.result()

    def abandon(self, call: Call) -> bool:
        """Cancel a call that overran. False where another call is to blame, for blocking."""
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
            # `sys.exit` in a task that the target started stops the loop; the task has the error.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.set_exception_handler(lambda *_: None)
        self._loop.close()
