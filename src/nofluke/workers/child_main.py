"""The child's side of a supervised run."""

import asyncio
import atexit
import contextvars
import faulthandler
import gc
import io
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import NoReturn

import msgspec

from nofluke.formats.masking import masked
from nofluke.model.errors import Problem, UsageError
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import RemoteLedger
from nofluke.targets.trial_folders import mark_folders_with
from nofluke.workers.assembly import Executor, Listeners, local_executor
from nofluke.workers.bundle import ChildSpec
from nofluke.workers.channel import (
    Answered,
    Channel,
    Loaded,
    MayRetry,
    Permission,
    Remark,
    Taken,
    WillWrite,
)
from nofluke.workers.loop import Call
from nofluke.workers.users_loop import close_users_loop
from nofluke.workers.workload import Workload

PULSE_SECONDS = 0.25
_INTERRUPTED = 130
_ENCODER = msgspec.json.Encoder()


class _Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._asked: dict[int, SimpleQueue[bool]] = {}
        self._unsent: list[bytes] = []
        self._hung_up = threading.Event()
        self.ledger = RemoteLedger(lambda *counts: self._ask(lambda n: MayRetry(n, counts)))
        self.listeners = Listeners(
            on_write=lambda request: self._ask(lambda n: WillWrite(n, request)),
            on_answer=lambda trial: channel.send(Answered(_ENCODER.encode(trial))),
            remark=lambda text: channel.send(Remark(text)),
        )

    def work(self, executor: Executor) -> None:
        """Until the supervisor hangs up. Trials see the context variables that imports set."""
        self._executor = executor
        for work in (self._read, self._pulse):
            threading.Thread(
                target=contextvars.copy_context().run, args=(work,), daemon=True
            ).start()
        while not executor.guard.wait(self._hung_up, 60):
            pass

    def _read(self) -> None:
        guard = self._executor.guard
        with suppress(EOFError):
            while True:
                message = self._channel.receive()
                if isinstance(message, Permission):
                    self._asked.pop(message.number).put(message.is_given)
                elif isinstance(message, list):
                    for request in message:
                        guard.loop.start(Call(lambda: None), self._take(TrialRequest(*request)))
        guard.release(self._hung_up)

    def _pulse(self) -> None:
        """It stops while a call keeps the GIL, which only the supervisor can then end."""
        while not self._hung_up.wait(PULSE_SECONDS):
            self._channel.send(None)

    def _ask(self, question: Callable[[int], object]) -> bool:
        number = next(self._numbers)
        answer = self._asked[number] = SimpleQueue()
        self._channel.send(question(number))
        return answer.get()

    async def _take(self, request: TrialRequest) -> None:
        try:
            trial = await self._executor.take(request)
            self._deliver(trial)
        except Exception:
            self._channel.send(RuntimeError(masked(traceback.format_exc())))

    def _deliver(self, trial: Trial) -> None:
        """Passes go in batches. Anything else goes at once, before a crash can lose it."""
        self._unsent.append(_ENCODER.encode(trial))
        if trial.outcome != "pass":
            self._send_trials()
        elif len(self._unsent) == 1:
            asyncio.get_running_loop().call_soon(self._send_trials)

    def _send_trials(self) -> None:
        trials, self._unsent, guard = self._unsent, [], self._executor.guard
        # A trial that our own shutdown cut short must not be reported as a failure.
        if trials and not self._hung_up.is_set():
            is_spent = guard.main is not None and guard.main.is_stuck
            is_clean = not guard.has_left_code_running
            self._channel.send(Taken(trials, self.ledger.drain(), is_clean, is_spent))


def serve(channel: Channel, job: Workload | ChildSpec | None = None) -> NoReturn:
    """The first message is the word to load, and holds the job if this process has none."""
    _set_streams_apart(channel)
    worker = _Worker(channel)
    try:
        with ExitStack() as stack, suppress(EOFError):
            job = channel.receive() or job  # type: ignore[assignment]
            assert job is not None
            try:
                job = job.load() if isinstance(job, ChildSpec) else job
                executor = stack.enter_context(local_executor(job, worker.ledger, worker.listeners))
            except UsageError as error:
                channel.send(Loaded([Problem(*masked(list(each))) for each in error.problems]))
            else:
                channel.send(Loaded([]))
                with executor.session():
                    worker.work(executor)
                    close_users_loop()
                    _run_exit_hooks()
    except KeyboardInterrupt:
        os._exit(_INTERRUPTED)
    except Exception:
        channel.send(RuntimeError(masked(traceback.format_exc())))
    os._exit(0)


def _set_streams_apart(channel: Channel) -> None:
    """What a target prints goes to stderr, and a process that it forks cannot speak for us."""
    os.dup2(2, 1)
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable(2)

    def disconnect() -> None:
        nothing = os.open(os.devnull, os.O_RDWR)
        for pipe in pipes:
            os.dup2(nothing, pipe, inheritable=False)
        os.close(nothing)

    pipes = (channel.incoming.fileno(), channel.outgoing.fileno())
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=disconnect)


def _run_exit_hooks() -> None:
    """What Python does at exit, but for waiting on threads, which may be hung."""
    atexit._run_exitfuncs()
    for file in [sys.stdout, sys.stderr, *gc.get_objects()]:
        if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                file.flush()


if __name__ == "__main__":
    mark_folders_with(sys.argv.pop())
    ends = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    serve(Channel(*ends))
