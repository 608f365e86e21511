"""The one event loop of the user's coroutines, and what holds it up."""

import asyncio
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from nofluke.workers.loop import Call, Loop


class UsersLoop(Loop):
    """It outlives a run, since a client that was made at import time is bound to it."""

    def __init__(self) -> None:
        super().__init__()
        self._loop.set_task_factory(self._subtask)
        self._has_answered = True

    def is_held_up(self) -> bool:
        """Whether it has not had a free moment since this was last asked."""
        if not self._has_answered:
            return True
        self._has_answered = False
        self.post(self._answer)
        return False

    def running_line(self) -> str | None:
        """Where the innermost coroutine is, as file:line."""
        frame = sys._current_frames().get(self._thread.ident or 0)
        while frame and not frame.f_code.co_flags & inspect.CO_COROUTINE:
            frame = frame.f_back
        if frame is None or frame.f_code is Call.run_async.__code__:
            return None
        return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"

    def _wake(self) -> None:
        """Once our own loop has posted all that it has, or the threads would swap for each."""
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
    """A new one where the last is blocked for good."""
    loop = _by_process.get(process := os.getpid())
    if loop is None or loop.is_blocked:
        loop = _by_process[process] = UsersLoop()
    return loop


def close_users_loop() -> None:
    if loop := _by_process.pop(os.getpid(), None):
        loop.close()
