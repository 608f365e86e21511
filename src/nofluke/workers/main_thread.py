"""Run plain functions on the thread that imported them, which SQLite and `signal` insist on."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from nofluke.workers.loop import Call

_SECONDS_TO_UNWIND = 1.0
_SECONDS_BETWEEN_SIGNALS = 0.2


class _OutOfTime(BaseException):
    pass


class MainThread:
    """It takes calls while it waits. One that overruns is ended by an exception from a signal."""

    def __init__(self) -> None:
        self._inbox = SimpleQueue[tuple[Call, Callable[[], Any]] | None]()
        self._running: Call | None = None
        self._overrun: Call | None = None

    @staticmethod
    def is_at_hand() -> bool:
        """Not under a notebook's event loop, where a target could not start one of its own."""
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            return False
        return threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGURG")

    @contextmanager
    def serving(self) -> Iterator[None]:
        """SIGURG, since it is otherwise ignored and a target may have a use for SIGALRM."""
        before = signal.signal(signal.SIGURG, self._end_overrun)
        try:
            yield
        finally:
            signal.signal(signal.SIGURG, before or signal.SIG_DFL)

    @property
    def is_stuck(self) -> bool:
        return self._overrun is not None and not self._overrun.is_done

    def submit(self, call: Call, function: Callable[[], Any]) -> None:
        self._inbox.put((call, function))

    def wake(self) -> None:
        self._inbox.put(None)

    def work(self, seconds: float) -> None:
        """For that long, or until `wake`."""
        end = time.monotonic() + seconds
        with suppress(Empty):
            while (left := end - time.monotonic()) > 0 and (work := self._inbox.get(timeout=left)):
                call, function = work
                call.run(partial(self._endable, call, function), passing=KeyboardInterrupt)

    async def take_back(self, call: Call) -> None:
        self._overrun, end = call, time.monotonic() + _SECONDS_TO_UNWIND
        signalled = 0.0
        while self.is_stuck and (now := time.monotonic()) < end:
            if now - signalled > _SECONDS_BETWEEN_SIGNALS:
                signalled = now
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            await asyncio.sleep(0.005)

    def _endable(self, call: Call, function: Callable[[], Any]) -> Any:
        try:
            self._running = call
            return function()
        finally:
            self._running = None

    def _end_overrun(self, *_: object) -> None:
        if self._running is not None and self._running is self._overrun:
            raise _OutOfTime
