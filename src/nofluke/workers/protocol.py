"""The messages between a run's owner and a worker in another process, and what they mean.

The owner sends `Load` and then `TakeTrials`. The worker sends `Loaded`, and in the end `Results`
for every trial. In between it asks questions and sends news: `remote_owner` turns the pipeline's
calls into those messages, and `answer` acts on them in the owner's process.

A carrier only moves messages. `Pipe` does so for a child process, and cluster.py for Dask. Trials
travel as the journal's JSON, so that reading one imports none of the user's classes.
"""

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple

import msgspec

from nofluke.model.errors import Problem
from nofluke.model.recording import Play
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger, RemoteLedger
from nofluke.workers.worker import Listeners
from nofluke.workers.workload import Workload, WorkloadFiles

HEARTBEAT_SECONDS = 0.25

encode_trial = msgspec.json.Encoder().encode
decode_trial = msgspec.json.Decoder(Trial).decode

# The requests and retries that a worker has made since it last told the owner's ledger.
Counts = tuple[int, int]


class Load(NamedTuple):
    """Import the suite's code. `workload` is None for a forked child, which has it already."""

    workload: Workload | WorkloadFiles | None


class Loaded(NamedTuple):
    """The reply to `Load`. With no problems, the worker is ready for trials."""

    problems: list[Problem]


class TakeTrials(NamedTuple):
    """Take these trials. Each is a `TrialRequest` as a plain tuple, which pickles faster."""

    requests: list[tuple[tuple[Any, ...], Play | None]]


class MayRetry(NamedTuple):
    """Ask for one retry from the run's budget."""

    counts: Counts


class WillWrite(NamedTuple):
    """A trial is about to write something. It waits until the owner has recorded that."""

    request: TrialRequest


class PartialAnswer(NamedTuple):
    """The target has answered. This is the trial to keep if its remaining checks never finish."""

    trial: bytes


class ReportNote(NamedTuple):
    """A note for the run's report."""

    text: str


class Results(NamedTuple):
    """Finished trials.

    `is_clean` turns False once code that overran its timeout is still running in the process.
    `is_spent` asks for a new process, because that code holds the main thread.
    """

    trials: list[bytes]
    counts: Counts
    is_clean: bool = True
    is_spent: bool = False


class WorkerBug(NamedTuple):
    """nofluke's own code raised an exception in the worker."""

    traceback: str


class Heartbeat(NamedTuple):
    """A sign of life. None comes while a call keeps Python's GIL."""


class Question(NamedTuple):
    """A message whose sender waits for the `Permission` with the same number."""

    number: int
    message: object


class Permission(NamedTuple):
    number: int
    is_given: bool


def remote_owner(
    ask: Callable[[object], bool], tell: Callable[[object], None]
) -> tuple[RemoteLedger, Listeners]:
    """Stand-ins for the owner's ledger and listeners, which send messages through a carrier.

    `ask` waits for the owner's answer, and `tell` does not.
    """
    return RemoteLedger(lambda *counts: ask(MayRetry(counts))), Listeners(
        on_write=lambda request: ask(WillWrite(request)),
        remark=lambda text: tell(ReportNote(text)),
        on_answer=lambda trial: tell(PartialAnswer(encode_trial(trial))),
    )


def answer(message: object, ledger: Ledger, listeners: Listeners) -> bool:
    """Act on a worker's message for the owner. Returns whether the worker may go on."""
    match message:
        case Results(counts=counts):
            ledger.note(*counts)
        case MayRetry(counts):
            ledger.note(*counts)
            return ledger.take()
        case WillWrite(request):
            listeners.on_write(request)
        case ReportNote(text):
            listeners.remark(text)
        case WorkerBug(traceback):
            raise RuntimeError(traceback)
    return True


class Pipe:
    """Carries messages to and from another process on this machine."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        """Does nothing if the other side has gone, since `receive` reports that."""
        data = pickle.dumps(message)
        with self._lock, suppress(OSError, ValueError):
            self.outgoing.write(data)
            self.outgoing.flush()

    def receive(self) -> object:
        """Wait for the next message. Raises EOFError when the other side has gone."""
        try:
            return pickle.load(self.incoming)
        except (OSError, ValueError, pickle.UnpicklingError):
            raise EOFError from None

    def hang_up(self) -> None:
        with suppress(OSError):
            self.outgoing.close()
