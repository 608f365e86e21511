"""Take trials in a child process, so that no crash or hang of the user's code is ours.

The retry budget and the journal stay here. A child that is lost is replaced, and `losses` says
what becomes of the trials that it had.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from nofluke.formats.masking import remember
from nofluke.model.errors import UsageError
from nofluke.model.trial import Trial, TrialRequest, lost_trial
from nofluke.retry.ledger import Ledger
from nofluke.workers.assembly import Executor, Listeners
from nofluke.workers.bundle import ChildSpec
from nofluke.workers.channel import Answered, MayRetry, Permission, Remark, Taken, WillWrite
from nofluke.workers.child import Child
from nofluke.workers.guard import Guard
from nofluke.workers.losses import Incident, Limits, Loss, after_loss, limits_of
from nofluke.workers.workload import Workload

_SECONDS_PAST_TIMEOUT = 1.0
# A signal that ends the whole job may reach the child first, and is then no trial's failure.
_SECONDS_FOR_OUR_OWN_SIGNAL = 0.15
_DECODER = msgspec.json.Decoder(Trial)


@dataclass(slots=True)
class _UnderWay:
    ended: asyncio.Future[Trial | Loss]
    answered: Trial | None = None
    wrote: bool = False


class Supervisor:
    """`load` comes first, on any thread. `take` is for one event loop. `limits` are by case."""

    def __init__(
        self,
        job: Workload | ChildSpec,
        limits: Mapping[str, Limits],
        ledger: Ledger,
        listeners: Listeners,
    ) -> None:
        self._job, self._limits, self._ledger = job, limits, ledger
        self._listeners = listeners
        self._child = Child(job)
        self._under_way: dict[TrialRequest, _UnderWay] = {}
        self._unsent: list[tuple[object, ...]] = []
        self.is_loaded = self._is_listening = self._is_lost = self._is_closed = False
        self._is_clean = True
        self._unloadable: UsageError | None = None
        self._taken_alone: set[str] = set()
        self._turn, self._restart, self._idle = asyncio.Lock(), asyncio.Lock(), asyncio.Event()
        self._running = 0

    def load(self) -> None:
        """Raises UsageError where the suite's code cannot be loaded."""
        if not self.is_loaded:
            self._child.load()
            self.is_loaded = True

    async def take(self, request: TrialRequest) -> Trial:
        if request.case in self._taken_alone:
            ended = await self._try_alone(request)
        else:
            if self._turn.locked():
                async with self._turn:
                    pass
            ended = await self._try(request)
        if isinstance(ended, Trial):
            return ended
        return await after_loss(
            ended, self._ledger, partial(self._try_alone, request), self._taken_alone
        )

    def close(self) -> None:
        self._is_closed = True
        self._child.close(at_once=bool(self._under_way) or not self.is_loaded)

    async def _try_alone(self, request: TrialRequest) -> Trial | Loss:
        async with self._turn:
            while self._running:
                self._idle.clear()
                await self._idle.wait()
            return await self._try(request)

    async def _try(self, request: TrialRequest) -> Trial | Loss:
        self._running += 1
        try:
            if self._is_lost:
                await self._replace_child()
            if self._unloadable:
                cause = self._unloadable.problems[0].cause
                return lost_trial(request, f"The suite's code could not be loaded again: {cause}")
            loop = asyncio.get_running_loop()
            ended = loop.create_future()
            self._under_way[request] = _UnderWay(ended)
            self._unsent.append(tuple(request))
            if len(self._unsent) == 1:
                loop.call_soon(self._send_requests)
            result: Trial | Loss = await ended
            return result
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()

    def _send_requests(self) -> None:
        requests, self._unsent, child = self._unsent, [], self._child
        if not requests:
            return
        if not self._is_listening:
            self._is_listening, self._loop = True, asyncio.get_running_loop()
            child.listen(partial(self._hear, child), partial(self._mourn, child), self._is_too_long)
        child.channel.send(requests)

    async def _replace_child(self) -> None:
        async with self._restart:
            if self._is_lost and not self._unloadable:
                try:
                    await asyncio.to_thread(self._start_anew)
                    self._is_lost = False
                except UsageError as error:
                    self._unloadable = error

    def _start_anew(self) -> None:
        self._child.close(at_once=True)
        self._child = Child(self._job)
        self.is_loaded, self._is_listening, self._is_clean = False, False, True
        if self._is_closed:
            self.close()
        self.load()

    def _post(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the run has ended
            self._loop.call_soon_threadsafe(callback)

    def _is_too_long(self, silence: float) -> bool:
        timeouts = (self._limits[request.case].timeout for request in list(self._under_way))
        return any(silence > timeout + _SECONDS_PAST_TIMEOUT for timeout in timeouts)

    def _hear(self, child: Child, message: object) -> None:
        if isinstance(message, MayRetry | WillWrite):
            # The answer may have to come from another machine.
            threading.Thread(target=self._answer, args=(child, message), daemon=True).start()
        elif message is not None:
            self._post(partial(self._note, message))

    def _answer(self, child: Child, question: MayRetry | WillWrite) -> None:
        try:
            if isinstance(question, MayRetry):
                self._ledger.note(*question.counts)
                is_given = self._ledger.take()
            else:
                if (trial := self._under_way.get(question.request)) is None:
                    return
                trial.wrote = is_given = True
                self._listeners.on_write(question.request)
            child.channel.send(Permission(question.number, is_given))
        except Exception as error:
            self._post(partial(self._note, error))

    def _note(self, message: object) -> None:
        try:
            if isinstance(message, Taken):
                self._hand_over(message)
            elif isinstance(message, Answered):
                trial = _DECODER.decode(message.trial)
                self._under_way[trial.request].answered = trial
            elif isinstance(message, Remark):
                self._listeners.remark(message.text)
            elif isinstance(message, Exception):
                raise message
        except Exception as error:
            for each in self._under_way.values():
                if not each.ended.done():
                    each.ended.set_exception(error)

    def _hand_over(self, taken: Taken) -> None:
        self._ledger.note(*taken.counts)
        self._is_clean, self._is_lost = taken.is_clean, self._is_lost or taken.is_spent
        for trial in map(_DECODER.decode, taken.trials):
            if not (ended := self._under_way.pop(trial.request).ended).done():
                ended.set_result(trial)

    def _mourn(self, child: Child) -> None:
        if not self._is_closed:
            self._post(partial(self._note_loss, child))

    def _note_loss(self, child: Child) -> None:
        if child is not self._child or self._is_closed:
            return
        lost, self._under_way, self._unsent, self._is_lost = self._under_way, {}, [], True
        incident = Incident(child.ending, child.was_stuck, self._is_clean, list(lost))
        delay = 0 if child.was_stuck else _SECONDS_FOR_OUR_OWN_SIGNAL
        asyncio.get_running_loop().call_later(delay, self._tell_of_loss, incident, lost)

    def _tell_of_loss(self, incident: Incident, lost: Mapping[TrialRequest, _UnderWay]) -> None:
        for request, trial in lost.items():
            timeout, side_effects = self._limits[request.case]
            may_repeat = side_effects == "idempotent" or not (side_effects or trial.wrote)
            if not trial.ended.done():
                trial.ended.set_result(Loss(request, incident, timeout, may_repeat, trial.answered))


@contextmanager
def supervised_executor(job: Workload, ledger: Ledger, listeners: Listeners) -> Iterator[Executor]:
    remember([job.suite.config.resolved()], [job.suite.folder, *job.search])
    with ExitStack() as stack:
        guard = stack.enter_context(closing(Guard()))
        supervisor = Supervisor(job, limits_of(job.suite), ledger, listeners)
        stack.callback(supervisor.close)
        supervisor.load()
        yield Executor(supervisor.take, guard)
