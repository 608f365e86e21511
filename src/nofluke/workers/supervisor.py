"""Take trials in a child process, so that a crash or hang in the user's code cannot end the run.

A child that is lost is replaced. A trial that was alone in it has failed. If there were several,
each is taken once more, alone and as a counted retry, to find the one that is to blame. If none
does it again, their passes do not count: one of them may be the second try of a failed trial.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from nofluke.formats.mask import remember
from nofluke.model.case import SideEffects
from nofluke.model.errors import UsageError
from nofluke.model.recording import Difference, Play, Playback
from nofluke.model.trial import Attempt, LivePart, Trial, TrialRequest, lost_trial
from nofluke.retry.ledger import Ledger
from nofluke.suite.loader import Suite
from nofluke.workers.child import Child
from nofluke.workers.guard import Guard
from nofluke.workers.protocol import (
    PartialAnswer,
    Permission,
    Question,
    Results,
    TakeTrials,
    WillWrite,
    answer,
    decode_trial,
)
from nofluke.workers.worker import Listeners, Worker
from nofluke.workers.workload import Workload, WorkloadFiles

_PROCESS_LOST = "process_lost"
_SECONDS_PAST_TIMEOUT = 1.0
# A signal that ends the whole job may reach the child before us. Wait this long before blaming a
# trial for the child's death.
_SECONDS_FOR_OUR_OWN_SIGNAL = 0.15


@contextmanager
def child_worker(workload: Workload, ledger: Ledger, listeners: Listeners) -> Iterator[Worker]:
    suite = workload.suite
    remember([suite.config.resolved()], [suite.folder, *workload.search])
    with (
        closing(Guard()) as guard,
        closing(Supervisor(workload, limits_of(suite), ledger, listeners)) as supervisor,
    ):
        if not workload.base_version:
            supervisor.load()
        yield Worker(supervisor.take, guard, load=supervisor.load)


class CaseLimits(NamedTuple):
    """What a supervisor must know of a case. On a cluster it does not have the suite itself."""

    timeout: float
    side_effects: SideEffects
    has_fixture: bool = False


def limits_of(suite: Suite) -> dict[str, CaseLimits]:
    """Each case's limits. Equal ones share one object, to save memory in a large suite."""
    shared: dict[CaseLimits, CaseLimits] = {}
    limits, has_fixture = {}, suite.config.fixture is not None
    for name, case in suite.cases.items():
        own = CaseLimits(case.timeout or suite.config.timeout, case.side_effects, has_fixture)
        limits[name] = shared.setdefault(own, own)
    return limits


class _UnderWay(Struct):
    """A trial that was sent to the child. `ended` gives the trial, or the loss of the process.

    `answered` is its partial answer, if it has sent one.
    """

    ended: "asyncio.Future[Trial | _Incident]"
    play: Play | None
    answered: Trial | None = None
    wrote: bool = False


class _Incident:
    """The loss of one process, with the trials that were under way in it.

    Without `was_clean`, an earlier trial's code was still running there, and may be to blame.
    """

    def __init__(self, child: Child, was_clean: bool, lost: dict[TrialRequest, _UnderWay]) -> None:
        self.was_stuck, self.lost = child.was_stuck, lost
        held = "was held by a call that keeps Python's GIL"
        self.ending = held if child.was_stuck else child.ending
        self.has_one_cause = was_clean and len(lost) == 1
        self.culprits: set[str] = set()
        self.unsettled = set(lost)
        self.settled = asyncio.Event()

    @property
    def unexplained(self) -> str:
        return (
            f"The target's process {self.ending} during this trial, and it is not known which "
            "trial did that. With concurrency = 1 it would be."
        )


def _with_playback(trial: Trial, play: Play) -> Trial:
    """A tape is lost with its process, and a trial without one must not pass for the same."""
    if trial.playback is not None:
        playback = replace(trial.playback, recording=None)
        return replace(trial, playback=playback) if trial.outcome == "error" else trial
    trial = replace(trial, playback=Playback(unrecordable="its process was lost"))
    if play.recording is None or trial.replayed or trial.difference:
        return trial
    lost = Difference(1, "its process, which was lost")
    return replace(trial, replayed=True, live=LivePart(), difference=lost)


class Supervisor:
    """Keeps one child process at work, and answers its messages.

    Call `load` first, on any thread. Every call of `take` must be on the same event loop.
    """

    def __init__(
        self,
        workload: Workload | WorkloadFiles,
        limits: Mapping[str, CaseLimits],
        ledger: Ledger,
        listeners: Listeners,
    ) -> None:
        self._workload, self._limits, self._ledger = workload, limits, ledger
        self._answer = partial(answer, ledger=ledger, listeners=listeners)
        self._child = Child(workload)
        self._under_way: dict[TrialRequest, _UnderWay] = {}
        self._unsent: list[tuple[tuple[object, ...], Play | None]] = []
        self._is_loaded = self._is_listening = self._is_lost = self._is_closed = False
        self._is_clean = True
        self._unloadable: UsageError | None = None
        # These cases may crash a process, so each of their trials gets it to itself.
        self._taken_alone: set[str] = set()
        self._turn, self._restart, self._idle = asyncio.Lock(), asyncio.Lock(), asyncio.Event()
        self._running = 0

    def load(self) -> None:
        """Have the child import the suite's code, once. Raises UsageError if it cannot."""
        if not self._is_loaded:
            self._child.load()
            self._is_loaded = True

    async def take(self, request: TrialRequest, play: Play | None = None) -> Trial:
        if request.case in self._taken_alone:
            ended = await self._try_alone(request, play)
        else:
            if self._turn.locked():  # wait for the trial that has the process to itself
                async with self._turn:
                    pass
            ended = await self._try(request, play)
        trial = ended if isinstance(ended, Trial) else await self._after_loss(request, ended)
        return _with_playback(trial, play) if play else trial

    def close(self) -> None:
        self._is_closed = True
        under_way = [self._limits[request.case] for request in list(self._under_way)]
        is_busy = any(not limits.has_fixture for limits in under_way)
        # A child with fixtures gets the time to tear them down.
        self._child.close(at_once=is_busy or not self._is_loaded)

    async def _try_alone(self, request: TrialRequest, play: Play | None) -> Trial | _Incident:
        async with self._turn:
            while self._running:
                self._idle.clear()
                await self._idle.wait()
            return await self._try(request, play)

    async def _try(self, request: TrialRequest, play: Play | None) -> Trial | _Incident:
        self._running += 1
        try:
            if self._is_lost:
                await self._replace_child()
            if self._unloadable:
                cause = self._unloadable.problems[0].cause
                return lost_trial(request, f"The suite's code could not be loaded again: {cause}")
            loop = asyncio.get_running_loop()
            sent = self._under_way[request] = _UnderWay(loop.create_future(), play)
            self._unsent.append((tuple(request), play))
            if len(self._unsent) == 1:
                loop.call_soon(self._send_requests)
            return await sent.ended
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()

    def _send_requests(self) -> None:
        """Send in one message all the trials that were asked for in this turn of the loop."""
        requests, self._unsent, child = self._unsent, [], self._child
        if not requests:
            return
        if not self._is_listening:
            self._is_listening, self._loop = True, asyncio.get_running_loop()
            on_end = partial(self._post, partial(self._note_loss, child))
            child.listen(partial(self._receive, child), on_end, self._is_too_long)
        child.pipe.send(TakeTrials(requests))

    async def _replace_child(self) -> None:
        async with self._restart:
            if self._is_lost and not self._unloadable:
                try:
                    await asyncio.to_thread(self._start_new_child)
                    self._is_lost = False
                except UsageError as error:
                    self._unloadable = error

    def _start_new_child(self) -> None:
        self._child.close(at_once=True)
        self._child = Child(self._workload)
        self._is_loaded, self._is_listening, self._is_clean = False, False, True
        if self._is_closed:
            self.close()
        self.load()

    def _post(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the run has ended
            self._loop.call_soon_threadsafe(callback)

    def _is_too_long(self, silence: float) -> bool:
        timeouts = (self._limits[request.case].timeout for request in list(self._under_way))
        return any(silence > timeout + _SECONDS_PAST_TIMEOUT for timeout in timeouts)

    def _receive(self, child: Child, message: object) -> None:
        if isinstance(message, Question):
            # This takes a thread because, on a cluster, the answer comes from another machine.
            threading.Thread(target=self._reply, args=(child, message), daemon=True).start()
        else:
            self._post(partial(self._act_on, message))

    def _reply(self, child: Child, question: Question) -> None:
        try:
            if isinstance(message := question.message, WillWrite):
                if (trial := self._under_way.get(message.request)) is None:
                    return  # the trial is over, so code that it left running may not write
                trial.wrote = True
            child.pipe.send(Permission(question.number, self._answer(message)))
        except Exception as error:
            self._post(partial(self._raise_in_all_trials, error))

    def _act_on(self, message: object) -> None:
        try:
            self._answer(message)
            if isinstance(message, Results):
                self._hand_over(message)
            elif isinstance(message, PartialAnswer):
                trial = decode_trial(message.trial)
                self._under_way[trial.request].answered = trial
        except Exception as error:
            self._raise_in_all_trials(error)

    def _raise_in_all_trials(self, error: Exception) -> None:
        for each in self._under_way.values():
            if not each.ended.done():
                each.ended.set_exception(error)

    def _hand_over(self, results: Results) -> None:
        self._is_clean, self._is_lost = results.is_clean, self._is_lost or results.is_spent
        for trial in map(decode_trial, results.trials):
            if not (ended := self._under_way.pop(trial.request).ended).done():
                ended.set_result(trial)

    def _note_loss(self, child: Child) -> None:
        if child is not self._child or self._is_closed:
            return
        lost, self._under_way, self._unsent, self._is_lost = self._under_way, {}, [], True
        incident = _Incident(child, self._is_clean, lost)

        def tell_trials() -> None:
            for trial in lost.values():
                if not trial.ended.done():
                    trial.ended.set_result(incident)

        self._loop.call_later(0 if child.was_stuck else _SECONDS_FOR_OUR_OWN_SIGNAL, tell_trials)

    async def _after_loss(self, request: TrialRequest, incident: _Incident) -> Trial:
        """The result of a trial whose process was lost. The module's docstring has the rules."""
        self._taken_alone.add(request.case)
        if self._may_take_again(request, incident):
            trial = await self._take_again(request, incident)
        else:
            trial = self._as_it_stands(request, incident)
        incident.unsettled.remove(request)
        if not incident.unsettled:
            if incident.culprits:
                self._taken_alone -= {each.case for each in incident.lost} - incident.culprits
            incident.settled.set()
        if trial.outcome != "pass":
            return trial
        await incident.settled.wait()
        if incident.culprits:
            return trial
        return replace(trial, outcome="error", checks=(), digest=None, message=incident.unexplained)

    def _may_take_again(self, request: TrialRequest, incident: _Incident) -> bool:
        """Whether a lost trial gets a second try, which then costs one retry of the budget."""
        sent = incident.lost[request]
        if incident.has_one_cause or (sent.answered and sent.answered.outcome == "fail"):
            return False
        side_effects = self._limits[request.case].side_effects
        is_safe = side_effects == "idempotent" or not (side_effects or sent.wrote)
        return is_safe and self._ledger.take()

    async def _take_again(self, request: TrialRequest, incident: _Incident) -> Trial:
        trial = await self._try_alone(request, incident.lost[request].play)
        if isinstance(trial, _Incident):
            if trial.has_one_cause:
                incident.culprits.add(request.case)
            trial = self._as_it_stands(request, trial)
        retried = Attempt(_PROCESS_LOST, "retried", f"The process {incident.ending}.", 0.0)
        return replace(trial, attempts=(retried, *trial.attempts))

    def _as_it_stands(self, request: TrialRequest, incident: _Incident) -> Trial:
        """The result of a lost trial that is not taken again."""
        if answered := incident.lost[request].answered:
            message = f"The process {incident.ending} before this trial's checks were done."
            return replace(answered, message=message)
        self._ledger.note(requests=1)
        if not incident.has_one_cause:
            return lost_trial(request, incident.unexplained)
        if incident.was_stuck:
            message = (
                f"The target overran its timeout of {self._limits[request.case].timeout:g} s, "
                "in a call that keeps Python's GIL, such as a regular expression."
            )
        else:
            message = f"The target ended its process, which {incident.ending}."
        failed = lost_trial(request, message)
        return replace(failed, outcome="fail", attempts=(Attempt(),), raised=not incident.was_stuck)
