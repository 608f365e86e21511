"""Tell which trial the running code works for, and which threads and tasks stand in between.

A context variable names the trial. A thread, a task or a job of a thread pool inherits it from the
code that started it. Such an heir may be a worker that serves other trials too, and so may
whatever it starts in turn.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from types import CodeType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from msgspec import Struct
from msgspec.structs import replace

from nofluke.wire.hooks import carry_into_pools

if TYPE_CHECKING:
    from nofluke.wire.watch import Watch


class Heir:
    """A thread, a task or a pool's job. It `is_shared` once it has outlived a trial it served."""

    def __init__(self, code: CodeType | None = None, *, is_a_job: bool = False) -> None:
        self.code, self.is_a_job, self.is_shared = code, is_a_job, False
        self.is_alive: Callable[[], bool] = lambda: True


class Origin(Struct, frozen=True):
    watch: "Watch"
    attempt: int
    heirs: tuple[Heir, ...] = ()

    @property
    def live_heirs(self) -> list[Heir]:
        return [heir for heir in self.heirs if heir.is_alive()]

    def through(self, heir: Heir) -> "Origin":
        return self if heir in self.heirs else replace(self, heirs=(*self.live_heirs, heir))


origin_of_context: ContextVar[Origin | None] = ContextVar("nofluke_origin", default=None)
_of_threads: WeakKeyDictionary[threading.Thread, Origin] = WeakKeyDictionary()
_tasks: WeakKeyDictionary["asyncio.Task[Any]", Heir] = WeakKeyDictionary()


def current_origin() -> Origin | None:
    origin = _inherited()
    try:
        task = asyncio.current_task()
    except RuntimeError:  # No event loop runs on this thread.
        return origin
    if origin is None or task is None:
        return origin
    # A task that was given a context, or is on another kind of loop, is not among its heirs yet.
    return origin.through(_tasks.get(task) or _follow(task, Heir()))


def end_heir(task: "asyncio.Task[Any] | None") -> None:
    """Note that a task will run no more of the user's code, although it is not yet done."""
    if task and (heir := _tasks.get(task)):
        heir.is_alive = lambda: False


@cache
def follow_heirs() -> None:
    carry_into_pools(origin_of_context, _inherited, _as_a_job)
    start, create_task = threading.Thread.start, asyncio.BaseEventLoop.create_task

    @wraps(start)
    def start_for_trial(thread: threading.Thread) -> None:
        if origin := _inherited():
            heir, started = Heir(), ref(thread)
            heir.is_alive = lambda: (found := started()) is not None and found.is_alive()
            _of_threads[thread] = origin.through(heir)
        start(thread)

    @wraps(create_task)
    def create_task_for_trial(loop: Any, *arguments: Any, **options: Any) -> Any:
        if (origin := _inherited()) is None:
            return create_task(loop, *arguments, **options)
        token = origin_of_context.set(origin.through(heir := Heir()))
        try:
            _follow(task := create_task(loop, *arguments, **options), heir)
        finally:
            origin_of_context.reset(token)
        return task

    threading.Thread.start = start_for_trial  # type: ignore[method-assign,assignment]
    asyncio.BaseEventLoop.create_task = create_task_for_trial  # type: ignore[method-assign,assignment]


def _inherited() -> Origin | None:
    return origin_of_context.get() or _of_threads.get(threading.current_thread())


def _follow(task: "asyncio.Task[Any]", heir: Heir) -> Heir:
    created = ref(task)
    heir.code = getattr(task.get_coro(), "cr_code", None)
    heir.is_alive = lambda: (found := created()) is not None and not found.done()
    _tasks[task] = heir
    return heir


@contextmanager
def _as_a_job(origin: Origin, work: Callable[..., Any]) -> Iterator[Origin]:
    heir = Heir(getattr(work, "__code__", None), is_a_job=True)
    try:
        yield origin.through(heir)
    finally:
        heir.is_alive = lambda: False
