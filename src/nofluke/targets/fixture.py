"""The user's fixture, as one trial has it: set up for each attempt, and always torn down.

A plain fixture keeps one `contextvars.Context` from set-up to tear-down, and an async one keeps
one task, since context managers such as an MCP client's must be left where they were entered.
"""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from contextlib import aclosing, closing
from functools import partial
from typing import Any, NamedTuple

from nofluke.model.errors import UsageError
from nofluke.retry.faults import describe
from nofluke.targets.context import Context
from nofluke.targets.reply import Ungradable
from nofluke.targets.target import Overrun, RunsOn, TimeLeft

GuardedCall = Callable[[Callable[[], Any], TimeLeft, RunsOn], Awaitable[Any]]

_ENDED: Any = object()
_SECONDS_TO_BEGIN = 0.1


class FixtureFunction(NamedTuple):
    """The suite's generator function, and the `tools` that need a method on what it yields."""

    start: Callable[[Context], Any]
    is_async: bool
    tools: tuple[str, ...] = ()


def fixture_function(function: Callable[..., Any], where: str) -> FixtureFunction:
    is_async = inspect.isasyncgenfunction(function)
    if not (is_async or inspect.isgeneratorfunction(function)):
        fix = "Write it with no decorator, to set up, `yield` the state, and then tear down."
        raise UsageError("the fixture is not a generator function", place=where, fix=fix)
    signature = inspect.signature(function)
    if not signature.parameters:
        return FixtureFunction(lambda _: function(), is_async)
    try:
        signature.bind(None)
    except TypeError:
        fix = "It may take one argument, the context."
        raise UsageError(
            f"the fixture's parameters are {signature}", place=where, fix=fix
        ) from None
    return FixtureFunction(function, is_async)


class ToolsMissing(Ungradable):
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        super().__init__(f'The fixture has no method for the tool "{self.names[0]}".')


class Fixture:
    """`value` is what the generator yielded. `failure` says how a tear-down went wrong, if one did.

    Set-up and tear-down each get a `new_deadline`.
    """

    def __init__(
        self, function: FixtureFunction, call: GuardedCall, new_deadline: Callable[[], TimeLeft]
    ) -> None:
        self.value: Any = None
        self.failure: str | None = None
        self.is_tearing_down = False
        self._function, self._call, self._new_deadline = function, call, new_deadline
        # What the fixture opens may be tied to its thread, so its methods run there too.
        self._runs_on: RunsOn = "users_loop" if function.is_async else "users_thread"
        self._generator: _Plain | _Async | None = None
        self._tokens: list[contextvars.Token[Any]] = []

    async def set_up(self, context: Context) -> None:
        """Raises Ungradable. The context variables that the fixture sets become the caller's."""
        kind = _Async if self._function.is_async else _Plain
        self._generator = generator = kind(self._function.start(context))
        try:
            value, variables = await self._guarded(generator.enter, self._new_deadline())
        except Overrun:
            # It is torn down if it ever gets to its `yield`, but the trial does not wait for that.
            end = time.monotonic() + _SECONDS_TO_BEGIN
            await self._leave(lambda: end - time.monotonic())
            raise Ungradable("The fixture overran the timeout while it was set up.") from None
        except BaseException as error:
            raise Ungradable(f"The fixture raised {describe(error)}") from error
        if value is _ENDED:
            raise Ungradable("The fixture ended without a `yield`.")
        self.value = value
        self._tokens = [
            each.set(now) for each, now in variables.items() if each.get(_ENDED) is not now
        ]
        tools = self._function.tools
        if missing := [name for name in tools if not callable(getattr(value, name, None))]:
            raise ToolsMissing(missing)

    async def call(self, method: str, arguments: dict[str, Any], time_left: TimeLeft) -> Any:
        return await self._guarded(partial(getattr(self.value, method), **arguments), time_left)

    async def tear_down(self) -> None:
        while self._tokens:
            token = self._tokens.pop()
            token.var.reset(token)
        if self._generator and (problem := await self._leave(self._new_deadline())):
            self.failure = self.failure or f"The fixture {problem}"

    async def _leave(self, time_left: TimeLeft) -> str | None:
        assert self._generator is not None
        leave, self._generator, self.is_tearing_down = self._generator.leave, None, True
        try:
            has_ended = await self._guarded(leave, time_left)
        except Overrun:
            return "overran the timeout while it was torn down."
        except BaseException as error:
            return f"could not be torn down: it raised {describe(error)}"
        finally:
            self.value, self.is_tearing_down = None, False
        return None if has_ended else "has a second `yield`, and may have only one."

    async def _guarded(self, function: Callable[[], Any], time_left: TimeLeft) -> Any:
        async def on_the_loop() -> Any:
            result = function()
            return await result if inspect.isawaitable(result) else result

        is_async = self._function.is_async
        return await self._call(on_the_loop if is_async else function, time_left, self._runs_on)


class _Plain:
    def __init__(self, generator: Generator[Any, None, None]) -> None:
        self._generator, self._context = generator, contextvars.copy_context()
        # A tear-down waits for a set-up that is still running on another thread.
        self._lock = threading.Lock()

    def enter(self) -> tuple[Any, contextvars.Context]:
        with self._lock:
            return self._context.run(next, self._generator, _ENDED), self._context

    def leave(self) -> bool:
        with self._lock, closing(self._generator):
            if inspect.getgeneratorstate(self._generator) != inspect.GEN_SUSPENDED:
                return True
            return self._context.run(next, self._generator, _ENDED) is _ENDED


class _Async:
    def __init__(self, generator: AsyncGenerator[Any, None]) -> None:
        self._generator, self._context = generator, contextvars.copy_context()
        self._task: asyncio.Task[bool] | None = None
        self._may_end = asyncio.Event()

    async def enter(self) -> tuple[Any, contextvars.Context]:
        loop = asyncio.get_running_loop()
        yielded: asyncio.Future[Any] = loop.create_future()
        self._task = loop.create_task(self._hold(yielded), context=self._context)
        await asyncio.wait([yielded, self._task], return_when=asyncio.FIRST_COMPLETED)
        if not yielded.done():
            task, self._task = self._task, None
            task.result()
        return yielded.result(), self._context

    async def leave(self) -> bool:
        if self._task is None:
            return True
        self._may_end.set()
        # The loop that it was set up on is replaced if a target blocks it for good.
        if self._task.get_loop() is not asyncio.get_running_loop():
            raise RuntimeError("a blocking call holds up its event loop")
        return await self._task

    async def _hold(self, yielded: "asyncio.Future[Any]") -> bool:
        async with aclosing(self._generator) as generator:
            yielded.set_result(await anext(generator, _ENDED))
            await self._may_end.wait()
            return await anext(generator, _ENDED) is _ENDED
