"""Take many trials at once on a worker, and stop cleanly."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Generic, TypeVar

from nofluke.targets.target import with_the_others
from nofluke.workers.guard import Guard
from nofluke.workers.loop import Call

_TICK_SECONDS = 0.1
_GRACE_SECONDS = 2.0


# A request for a trial, and the finished trial. A sweep pairs each with its variant.
Request = TypeVar("Request")
Done = TypeVar("Done")


class Pool(Generic[Request, Done]):
    """Keeps up to `concurrency` calls of `take` under way, on the guard's loop.

    `may_start` and `record` are called one at a time, and never after `close`. Once `may_start` has
    refused a trial, no other starts, and those under way are waited for.
    """

    def __init__(
        self,
        take: Callable[[Request], Awaitable[Done]],
        guard: Guard,
        *,
        concurrency: int,
        may_start: Callable[[Request], bool],
        record: Callable[[Done], None],
        tick: Callable[[], None],
    ) -> None:
        self._take, self._guard, self._concurrency = take, guard, concurrency
        self._may_start, self._record, self._tick = may_start, record, tick
        self._lock = threading.Lock()
        self._refused = self._closed = False
        self._give_up_at: float | None = None
        self._error: BaseException | None = None

    def run(self, requests: Iterable[Request], most: int) -> None:
        """Take the trials. `most` is an upper bound on their number, to start no idle task."""
        done, guard = threading.Event(), self._guard
        tasks = self._work_together(iter(requests), min(self._concurrency, most))
        guard.loop.start(Call(lambda: guard.release(done)), tasks)
        while not guard.wait(done, _TICK_SECONDS) and not self._has_given_up():
            self._tick()
        if self._error is not None:
            raise self._error

    def stop_soon(self, grace: float = _GRACE_SECONDS) -> None:
        """Start nothing more, and wait only a moment for the trials under way."""
        self._give_up_at = self._give_up_at or time.monotonic() + grace

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def _has_given_up(self) -> bool:
        return self._give_up_at is not None and time.monotonic() >= self._give_up_at

    async def _work_together(self, queue: Iterator[Request], tasks: int) -> None:
        await asyncio.gather(*(self._work(queue) for _ in range(tasks)))

    async def _work(self, queue: Iterator[Request]) -> None:
        try:
            request = self._exchange(None, queue)
            while request is not None:
                await with_the_others()
                done = await self._take(request)
                await with_the_others()
                request = self._exchange(done, queue)
        except BaseException as error:
            self._error = self._error or error
            self.close()
            self.stop_soon(0)

    def _exchange(self, done: Done | None, queue: Iterator[Request]) -> Request | None:
        """Record a finished trial, and return the next one to take."""
        with self._lock:
            if done is not None and not self._closed:
                try:
                    self._record(done)
                except BaseException:
                    self._closed = True  # the journal may now end in a torn line; add nothing
                    raise
            is_stopped = self._refused or self._closed or self._give_up_at is not None
            if is_stopped or (request := next(queue, None)) is None:
                return None
            self._refused = not self._may_start(request)
            return None if self._refused else request
