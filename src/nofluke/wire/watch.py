"""Give each model request to the trial that made it, or else to none.

A context variable names the trial. It is carried into thread pools, and a thread or a task takes
it from the code that started it. But a thread or task that outlives its trial may be a worker
that serves other trials too. So its requests are unplaced: they count in the run's total, and
leave in doubt each trial that was under way.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, reduce, wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from nofluke.formats import limits
from nofluke.model.trial import Step
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.retry.retrier import Retrier
from nofluke.wire.endpoints import ModelRequest
from nofluke.wire.exchange import Exchange
from nofluke.wire.hooks import carry_into_pools

# A thread or a task that took its trial from the code that started it.
_Heir = threading.Thread | asyncio.Task[Any]

_SECONDS_TO_WIND_DOWN = 0.5
_POLL_SECONDS = 0.005
# What a reference to a step that is already kept costs, counted in characters.
_REFERENCE_SIZE = 8
_UNFINISHED = Usage(gaps=("no_tokens",))


class _Origin(NamedTuple):
    watch: "Watch"
    attempt: int
    heirs: tuple[_Heir, ...] = ()


class Seen(NamedTuple):
    """What a watch saw. `exchanges` are the last attempt's, and the rest covers every attempt."""

    exchanges: tuple[Exchange, ...] = ()
    every_exchange: tuple[Exchange, ...] = ()
    usage: Usage = NO_USAGE
    # Says why the agent may have made tool calls that `exchanges` do not show.
    missing_calls: str | None = None


class Watch:
    """The requests of one trial, or of one check, from `opened` until `close`.

    A trial that is `alone`, as a pytest test is, gets every request of its process.
    """

    def __init__(self, retrier: Retrier, *, alone: bool = False) -> None:
        self._is_alone = alone
        self._retrier, self._attempt, self._is_open = retrier, 0, False
        self._began, self._has_company = time.monotonic(), False
        self._exchanges: dict[Exchange, _Origin] = {}
        self._doubts: list[Exchange] = []
        self._kept: dict[tuple[str | None, ...], Step] = {}
        self._size = 0

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Tie the requests of this context to the watch."""
        token = _origin.set(_Origin(self, 0))
        with _lock:
            self._is_open, self._has_company = True, bool(_open)
            if len(_open) == 1:
                next(iter(_open))._has_company = True
            _open[self] = None
        try:
            yield
        finally:
            self._is_open = False
            with _lock:
                del _open[self]
                for exchange in self._exchanges:
                    _unsettled.pop(exchange, None)
            self._exchanges, self._kept = {}, {}
            _origin.reset(token)

    def begin_attempt(self) -> None:
        """Leave the requests so far out of the transcript. Their tokens still count."""
        self._attempt += 1
        _origin.set(_Origin(self, self._attempt))

    def abandon_if_stalled(self, seconds: float) -> bool:
        """Whether the provider kept this attempt waiting for `seconds` at a stretch.

        If so, code that is still waiting is stopped when it wakes, since the trial may be taken
        again beside it.
        """
        with _lock:
            own = [(e, o) for e, o in self._exchanges.items() if o.attempt == self._attempt]
        is_stalled = any(exchange.waited > seconds for exchange, _ in own)
        for exchange, origin in own if is_stalled else ():
            exchange.is_abandoned = not origin.heirs
        return is_stalled

    async def close(self) -> Seen:
        """Settle whose the requests are, and sum them up. With one trial open, this never waits."""
        self._is_open = False
        if not (self._exchanges or self._doubts or _unsettled):
            return _NOTHING
        if self._has_company:
            with _lock:
                _unsettled.update((e, o) for e, o in self._exchanges.items() if _has_live_heir(o))
            end = time.monotonic() + _SECONDS_TO_WIND_DOWN
            await _until(lambda: not self._outliving() or time.monotonic() > end)
        self._disown_outliving()
        closed_at = time.monotonic()
        await _until(lambda: not self._may_have_been_served_by_another(closed_at))
        for exchange in list(self._exchanges):
            exchange.end(is_read_whole=False)
        return self._seen()

    def _add(self, request: ModelRequest, origin: _Origin) -> Exchange:
        exchange = Exchange(request, self._note_end)
        exchange.sent = self._within_limit(exchange.sent)
        exchange.is_retry = self._retrier.note_request(exchange.key)
        with _lock:
            self._exchanges[exchange] = origin
            if any(isinstance(heir, threading.Thread) for heir in origin.heirs):
                _unsettled[exchange] = origin
        return exchange

    def _note_end(self, exchange: Exchange) -> None:
        exchange.received = self._within_limit(exchange.received)
        if exchange.fault:
            self._retrier.note_fault(exchange.key, exchange.fault)

    def _within_limit(self, steps: tuple[Step, ...]) -> tuple[Step, ...]:
        """Keep one copy of each step, since every request sends the earlier ones again."""
        kept = []
        for step in steps if self._size <= limits.TRANSCRIPT_CHARACTERS else ():
            if (known := self._kept.get(key := (step.kind, step.name, step.text))) != step:
                known = self._kept[key] = step
                self._size += len(step.text) + len(str(step.arguments))
            self._size += _REFERENCE_SIZE
            kept.append(known)
        return tuple(kept)

    def _outliving(self) -> list[Exchange]:
        with _lock:
            return [e for e, origin in self._exchanges.items() if _has_live_heir(origin)]

    def _disown_outliving(self) -> None:
        outliving = self._outliving()
        with _lock:
            for exchange in outliving:
                if exchange.is_over:
                    _shared.update(filter(_is_alive, self._exchanges[exchange].heirs))
                if self._has_company:
                    del self._exchanges[exchange]
                    _leave_unplaced(exchange)
            for exchange in (*outliving, *self._exchanges):
                _unsettled.pop(exchange, None)

    def _may_have_been_served_by_another(self, closed_at: float) -> bool:
        """Whether a thread that may yet prove to be shared sent a request during this trial."""
        with _lock:
            return any(
                exchange.is_over
                and self._began <= exchange.began <= closed_at
                and _has_live_heir(o)
                for exchange, o in _unsettled.items()
            )

    def _seen(self) -> Seen:
        own = tuple(e for e, origin in self._exchanges.items() if origin.attempt == self._attempt)
        usage, missing = _usage(list(self._exchanges)), None
        if self._size > limits.TRANSCRIPT_CHARACTERS:
            missing = f"the trial's steps are over {limits.TRANSCRIPT_CHARACTERS // limits.MIB} MiB"
        if any(exchange.hides_calls for exchange in own):
            missing = "a reply of the model could not be read"
        if self._doubts:
            usage = usage.plus(Usage(gaps=("unplaced",)))
        if any(e.hides_calls or any(s.kind == "tool" for s in e.received) for e in self._doubts):
            missing = "a thread or task that trials share asked the model, perhaps for this trial"
        return Seen(own, (*self._exchanges, *self._doubts), usage, missing)


_NOTHING = Seen()
_lock = threading.RLock()
_origin: ContextVar[_Origin | None] = ContextVar("nofluke_origin", default=None)
_started_by: WeakKeyDictionary[threading.Thread, _Origin] = WeakKeyDictionary()
_open: dict[Watch, None] = {}
# Heirs that served their own trial and outlived it.
_shared: WeakSet[_Heir] = WeakSet()
# The requests of heirs that may yet prove to be shared.
_unsettled: dict[Exchange, _Origin] = {}
_unplaced: list[Exchange] = []


def begin_exchange(request: ModelRequest) -> Exchange:
    """Give a request that the caller is about to send to its trial."""
    origin = _current()
    if origin and (task := _current_task()):
        origin = origin._replace(heirs=(*origin.heirs, task))
    with _lock:
        only: Watch | None = next(iter(_open)) if len(_open) == 1 else None
        is_unclear = origin is None or any(heir in _shared for heir in origin.heirs)
        if is_unclear or (only and only._is_alone and origin and origin.watch is not only):
            origin = _Origin(only, only._attempt, (threading.current_thread(),)) if only else None
    if origin and origin.watch._is_open and origin.attempt == origin.watch._attempt:
        return origin.watch._add(request, origin)
    exchange = Exchange(request, lambda _: None)
    exchange.sent = ()
    # Code that a trial left running, with no heir in between, surely works for no other trial.
    _leave_unplaced(exchange, raises_doubt=origin is None or bool(origin.heirs))
    return exchange


def take_unplaced() -> Usage:
    """The usage of the unplaced requests that have ended since the last call.

    With no trial left open there may be no later call, so the unfinished ones are taken too.
    """
    if not _unplaced:
        return NO_USAGE
    with _lock:
        taken = [exchange for exchange in _unplaced if exchange.is_over or not _open]
        _unplaced[:] = [exchange for exchange in _unplaced if exchange not in taken]
    return _usage(taken)


@cache
def follow_threads() -> None:
    carry_into_pools(_origin, _current)
    start = threading.Thread.start

    @wraps(start)
    def start_for_trial(thread: threading.Thread) -> None:
        if origin := _current():
            _started_by[thread] = origin
        start(thread)

    threading.Thread.start = start_for_trial  # type: ignore[method-assign,assignment]


def _current() -> _Origin | None:
    if origin := _origin.get():
        return origin
    origin = _started_by.get(thread := threading.current_thread())
    return origin and origin._replace(heirs=(*origin.heirs, thread))


def _current_task() -> "asyncio.Task[Any] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:  # No event loop runs on this thread.
        return None


def _leave_unplaced(exchange: Exchange, *, raises_doubt: bool = True) -> None:
    with _lock:
        _unplaced.append(exchange)
        for watch in _open if raises_doubt else ():
            if watch._began <= exchange.began:
                watch._doubts.append(exchange)


def _usage(exchanges: list[Exchange]) -> Usage:
    total = reduce(Usage.plus, (e.usage if e.is_over else _UNFINISHED for e in exchanges), NO_USAGE)
    return total._replace(requests=sum(not exchange.is_retry for exchange in exchanges))


def _is_alive(heir: _Heir) -> bool:
    return heir.is_alive() if isinstance(heir, threading.Thread) else not heir.done()


def _has_live_heir(origin: _Origin) -> bool:
    return any(map(_is_alive, origin.heirs))


async def _until(holds: Callable[[], bool]) -> None:
    while not holds():
        await asyncio.sleep(_POLL_SECONDS)
