"""What runs in a child process: it loads the workload, and takes the trials that it is sent."""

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
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import NoReturn

from nofluke.formats.mask import masked
from nofluke.model.errors import Problem, UsageError
from nofluke.model.recording import Play
from nofluke.model.trial import Trial, TrialRequest
from nofluke.targets.context import mark_folders_with
from nofluke.workers.local import local_worker
from nofluke.workers.loop import Call, close_users_loop
from nofluke.workers.protocol import (
    HEARTBEAT_SECONDS,
    Heartbeat,
    Load,
    Loaded,
    Permission,
    Pipe,
    Question,
    Results,
    TakeTrials,
    WorkerBug,
    encode_trial,
    remote_owner,
)
from nofluke.workers.worker import Worker
from nofluke.workers.workload import Workload, WorkloadFiles

_INTERRUPTED = 130
_TARGETS_COLLECTION_THRESHOLD = 20_000
_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def serve(pipe: Pipe, inherited: Workload | WorkloadFiles | None = None) -> NoReturn:
    """Serve the parent until it hangs up, and then exit. A fork has `inherited` its workload."""
    _set_streams_apart(pipe)
    server = _TrialServer(pipe)
    try:
        with ExitStack() as stack, suppress(EOFError):
            load = pipe.receive()
            assert isinstance(load, Load)
            given = load.workload or inherited
            assert given is not None
            try:
                workload = given.load() if isinstance(given, WorkloadFiles) else given
                worker = stack.enter_context(
                    local_worker(workload, server.ledger, server.listeners, is_child=True)
                )
            except UsageError as error:
                pipe.send(Loaded([Problem(*masked(list(each))) for each in error.problems]))
            else:
                pipe.send(Loaded([]))
                with worker.session():
                    server.run(worker)
                    close_users_loop()
                    _run_exit_hooks()
    except KeyboardInterrupt:
        os._exit(_INTERRUPTED)
    except Exception:
        pipe.send(WorkerBug(masked(traceback.format_exc())))
    os._exit(0)


class _TrialServer:
    """Starts the trials that the parent asks for, and sends their questions and results back."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._numbers = itertools.count()
        self._asked: dict[int, SimpleQueue[bool]] = {}
        self._unsent: list[bytes] = []
        self._hung_up = threading.Event()
        self.ledger, self.listeners = remote_owner(self._ask, pipe.send)

    def run(self, worker: Worker) -> None:
        """Block until the parent hangs up."""
        self._worker = worker
        for work in (self._read, self._send_heartbeats):
            # Trials must see the context variables that the user's imports have set.
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(work,), daemon=True).start()
        while not worker.guard.wait(self._hung_up, 60):
            pass

    def _read(self) -> None:
        guard = self._worker.guard
        with suppress(EOFError):
            while True:
                message = self._pipe.receive()
                if isinstance(message, Permission):
                    self._asked.pop(message.number).put(message.is_given)
                elif isinstance(message, TakeTrials):
                    for request, play in message.requests:
                        taking = self._take(TrialRequest(*request), play)
                        guard.loop.start(Call(lambda: None), taking)
        # The main thread may be busy with a trial, and cannot do this itself.
        if wind_down := self._worker.wind_down:
            guard.loop.wait_for(wind_down())
        guard.release(self._hung_up)

    def _send_heartbeats(self) -> None:
        while not self._hung_up.wait(HEARTBEAT_SECONDS):
            self._pipe.send(Heartbeat())

    def _ask(self, message: object) -> bool:
        number = next(self._numbers)
        reply = self._asked[number] = SimpleQueue()
        self._pipe.send(Question(number, message))
        return reply.get()

    async def _take(self, request: TrialRequest, play: Play | None) -> None:
        try:
            self._deliver(await self._worker.take(request, play))
        except Exception:
            self._pipe.send(WorkerBug(masked(traceback.format_exc())))

    def _deliver(self, trial: Trial) -> None:
        """Send passes in batches, and anything else at once, before a crash can lose it."""
        self._unsent.append(encode_trial(trial))
        if trial.outcome != "pass":
            self._send_results()
        elif len(self._unsent) == 1:
            asyncio.get_running_loop().call_soon(self._send_results)

    def _send_results(self) -> None:
        trials, self._unsent, guard = self._unsent, [], self._worker.guard
        # A trial that our own shutdown cut short must not be reported as a failure.
        if trials and not self._hung_up.is_set():
            is_spent = guard.main is not None and guard.main.is_stuck
            is_clean = not guard.has_left_code_running
            self._pipe.send(Results(trials, self.ledger.drain(), is_clean, is_spent))


def spare_collections() -> None:
    """What is loaded by now lives to the end. In a fork, a collection would also copy its pages."""
    gc.freeze()
    gc.set_threshold(_TARGETS_COLLECTION_THRESHOLD)


def _set_streams_apart(pipe: Pipe) -> None:
    """Send what a target prints to stderr, and keep the processes that it forks off the pipe."""
    os.dup2(2, 1)
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable(2)

    numbers = (pipe.incoming.fileno(), pipe.outgoing.fileno())
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: disconnect(numbers))


def disconnect(numbers: Iterable[int]) -> None:
    """Point the files with these numbers at /dev/null.

    Closing them would free their numbers, and an object that still holds one could later close
    somebody else's file.
    """
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in numbers:
        with suppress(OSError):
            os.dup2(nothing, number, inheritable=False)
    os.close(nothing)


def _run_exit_hooks() -> None:
    """Do what Python does at exit, except wait for threads, since those may be hung."""
    atexit._run_exitfuncs()
    for file in [sys.stdout, sys.stderr, *gc.get_objects()]:
        if type(file) in _BUFFERED_FILES:
            with suppress(OSError, ValueError):
                file.flush()


if __name__ == "__main__":
    spare_collections()
    mark_folders_with(sys.argv.pop())
    ends = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    serve(Pipe(*ends))
