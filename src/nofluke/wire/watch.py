"""Give each model request to the trial that made it, or else to none.

An heir that outlives its trial may be a worker that serves other trials too. So its requests are
unplaced: they count in the run's total, and leave in doubt each trial that was under way.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from types import CodeType
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.model.trial import Step
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.retry.retrier import Retrier, TrialOver
from nofluke.shapes.replies import continued_id
from nofluke.wire.endpoints import ModelRequest
from nofluke.wire.exchange import Exchange
from nofluke.wire.origins import Heir, Origin, current_origin, origin_of_context

if TYPE_CHECKING:
    from nofluke.wire.tape import Track

_SECONDS_TO_WIND_DOWN = 0.5
_POLL_SECONDS = 0.005
# What a reference to a step that is already kept costs, counted in characters.
_REFERENCE_SIZE = 8


class Seen(Struct, frozen=True):
    """What a watch saw. `exchanges` are the last attempt's, and the rest covers every attempt."""

    exchanges: tuple[Exchange, ...] = ()
    every_exchange: tuple[Exchange, ...] = ()
    usage: Usage = NO_USAGE
    # Says why the agent may have made tool calls that `exchanges` do not show.
    missing_calls: str | None = None


class Watch:
    """The requests of one trial, or of one check, from when it is entered until `close`.

    A trial that is `alone`, as a pytest test is, gets every request of its process. With a
    `track`, the requests are recorded or replayed too.
    """

    def __init__(
        self, retrier: Retrier, *, alone: bool = False, track: "Track | None" = None
    ) -> None:
        self._is_alone, self.track = alone, track
        retrier.is_replaying = track is not None and track.is_replaying
        self._retrier, self._attempt, self._is_open = retrier, 0, False
        self._began, self._has_company = time.monotonic(), False
        self._exchanges: dict[Exchange, Origin] = {}
        self._doubts: list[Exchange] = []
        self._kept: dict[tuple[str | None, ...], Step] = {}
        self._size = 0

    def __enter__(self) -> None:
        """Tie the requests of this context to the watch."""
        self._token = origin_of_context.set(Origin(self, 0))
        self._is_open = True
        self._join()

    def __exit__(self, *raised: object) -> None:
        self._is_open = False
        with _lock:
            del _open[self]
            for exchange in self._exchanges:
                _unsettled.pop(exchange, None)
        self._exchanges, self._kept = {}, {}
        origin_of_context.reset(self._token)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Give way to the simulated user's watch, so that neither is taken for a second trial's."""
        with _lock:
            del _open[self]
        try:
            yield
        finally:
            self._join()

    def _join(self) -> None:
        with _lock:
            self._has_company |= bool(_open)
            if len(_open) == 1:
                next(iter(_open))._has_company = True
            _open[self] = None

    def begin_attempt(self) -> None:
        """Leave the requests so far out of the transcript. Their tokens still count."""
        self._attempt += 1
        origin_of_context.set(Origin(self, self._attempt))

    def abandon_if_stalled(self, seconds: float) -> bool:
        """Whether the provider kept this attempt waiting for `seconds` at a stretch.

        If so, code that is still waiting is stopped when it wakes, since the trial may be taken
        again beside it.
        """
        with _lock:
            own = [(e, o) for e, o in self._exchanges.items() if o.attempt == self._attempt]
        stalled = [exchange for exchange, _ in own if exchange.waited > seconds]
        for exchange, origin in own if stalled else ():
            exchange.is_abandoned = all(heir.is_a_job for heir in origin.heirs)
        for exchange in stalled:
            exchange.stall()
        return bool(stalled)

    async def close(self) -> Seen:
        """Settle whose the requests are, and sum them up. With one trial open, this never waits."""
        with _lock:
            self._is_open = False
            if not (self._exchanges or self._doubts or _unsettled):
                return _NOTHING
            _unsettled.update((e, o) for e, o in self._exchanges.items() if o.live_heirs)
            heirs = (heir for origin in self._exchanges.values() for heir in origin.heirs)
            _short_lived.update(h.code for h in heirs if h.code and not h.is_alive())
        if _unsettled:
            await self._settle()
        for exchange in list(self._exchanges):
            exchange.end_with_trial()
        return self._seen()

    async def _settle(self) -> None:
        """Wait until it shows which heirs outlive their trial, this one's or another's."""
        if self._has_company:
            end = time.monotonic() + _SECONDS_TO_WIND_DOWN
            await _until(lambda: not self._outliving() or time.monotonic() > end)
        self._disown_outliving()
        closed_at = time.monotonic()
        await _until(lambda: not self._may_have_been_served_by_another(closed_at))

    def _add(self, exchange: Exchange, origin: Origin, body: dict[str, Any]) -> None:
        exchange.on_end, earlier = self._note_end, None
        if continued := continued_id(body):
            answered = (each for each in reversed(self._exchanges) if each.received)
            earlier = next((each for each in answered if continued in each.kept_as), None)
        exchange.read_sent(body, earlier)
        exchange.sent = self._within_limit(exchange.sent)
        exchange.is_retry = self._retrier.note_request(exchange.key)
        self._exchanges[exchange] = origin
        if _may_be_shared(origin):
            _unsettled[exchange] = origin
        if self.track:
            exchange.track = self.track
            exchange.ask_track = partial(
                self.track.ask, retrier=self._retrier, may_raise=not origin.heirs
            )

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
            return [e for e, origin in self._exchanges.items() if origin.live_heirs]

    def _disown_outliving(self) -> None:
        outliving = self._outliving()
        with _lock:
            for exchange in outliving:
                for heir in self._exchanges[exchange].live_heirs:
                    heir.is_shared |= exchange.is_over
                if self._has_company:
                    del self._exchanges[exchange]
                    _leave_unplaced(exchange)
            for exchange in (*outliving, *self._exchanges):
                _unsettled.pop(exchange, None)

    def _may_have_been_served_by_another(self, closed_at: float) -> bool:
        """Whether an heir that may yet prove to be shared sent a request during this trial."""
        with _lock:
            return any(
                exchange.is_over
                and self._began <= exchange.began <= closed_at
                and (_may_be_shared(o) or not o.watch._is_open)
                for exchange, o in _unsettled.items()
            )

    def _seen(self) -> Seen:
        own = tuple(e for e, origin in self._exchanges.items() if origin.attempt == self._attempt)
        usage, missing = _usage(list(self._exchanges)), None
        if self._size > limits.TRANSCRIPT_CHARACTERS:
            missing = f"the trial's steps are over {limits.TRANSCRIPT_CHARACTERS // limits.MIB} MiB"
        if any(exchange.hides_calls for exchange in own):
            missing = "a reply of the model could not be read to its end"
        if self._doubts:
            usage = usage.plus(Usage(gaps=("unplaced",)))
            if self.track:
                self.track.doubt("a thread or task that trials share asked the model")
        if any(e.hides_calls or any(s.kind == "tool" for s in e.received) for e in self._doubts):
            missing = "a thread or task that trials share asked the model, perhaps for this trial"
        return Seen(own, (*self._exchanges, *self._doubts), usage, missing)


_NOTHING = Seen()
# Stands for whatever sent a request that went to the only open trial for want of another.
_UNKNOWN = Heir()
_lock = threading.RLock()
# A target may fork while another trial's thread has the lock, which its child would never get.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
_open: dict[Watch, None] = {}
# The code of tasks and jobs that were seen to end with their trial. No trial waits for their like.
_short_lived: set[CodeType] = set()
# The requests of heirs that may yet prove to be shared.
_unsettled: dict[Exchange, Origin] = {}
_unplaced: list[Exchange] = []


def begin_exchange(request: ModelRequest) -> Exchange:
    """Give a request that the caller is about to send to its trial."""
    origin, exchange = current_origin(), Exchange(request)
    with _lock:
        only: Watch | None = next(iter(_open)) if len(_open) == 1 else None
        is_unclear = origin is None or any(heir.is_shared for heir in origin.heirs)
        if is_unclear or (only and only._is_alone and origin and origin.watch is not only):
            origin = Origin(only, only._attempt, (_UNKNOWN,)) if only else None
        if origin and origin.watch._is_open and origin.attempt == origin.watch._attempt:
            origin.watch._add(exchange, origin, request.body)
        else:
            if origin and origin.watch.track and origin.watch.track.is_stopped:
                raise TrialOver
            # Code that a trial left running, with no heir in between, works for no other trial.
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


def _leave_unplaced(exchange: Exchange, *, raises_doubt: bool = True) -> None:
    with _lock:
        _unplaced.append(exchange)
        for watch in _open if raises_doubt else ():
            if watch._began <= exchange.began:
                watch._doubts.append(exchange)


def _usage(exchanges: list[Exchange]) -> Usage:
    total = reduce(Usage.plus, (exchange.usage for exchange in exchanges), NO_USAGE)
    return replace(total, requests=sum(not exchange.is_retry for exchange in exchanges))


def _may_be_shared(origin: Origin) -> bool:
    return any(heir.code not in _short_lived for heir in origin.live_heirs)


async def _until(holds: Callable[[], bool]) -> None:
    while not holds():
        await asyncio.sleep(_POLL_SECONDS)
