"""Take trials in another process, whose modules and clock are its own.

`--against` runs the old code in one, and each Dask worker has one. The retry budget and the
journal stay with the parent, which the child asks over a pair of pipes.
"""

import itertools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from nofluke.model.errors import Problem, raise_problems
from nofluke.model.summary import Fingerprint
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.targets.process import end_group

# A question for the process that keeps the budget and the journal, and its answer.
Question = tuple[Any, ...]
Ask = Callable[[Question], bool]


class ChildSpec(NamedTuple):
    """How to load a job again. A given `fingerprint` must match what the child finds."""

    suite_file: Path
    search: list[Path]
    overrides: Mapping[str, Any]
    repeats: int
    run_id: str
    cases: list[str]
    fingerprint: Fingerprint | None = None
    old_suite_file: Path | None = None
    old_search: list[Path] | None = None


class ChildLost(Exception):
    pass


def answering(ledger: Ledger, on_write: Callable[[TrialRequest], None]) -> Ask:
    def answer(question: Question) -> bool:
        kind, *details = question
        if kind == "write":
            on_write(TrialRequest(*details))
            return True
        ledger.note(*details)
        return kind == "retry" and ledger.take()

    return answer


class Channel:
    """Numbered calls in both directions. Each incoming call is handled on a thread of its own."""

    def __init__(
        self, incoming: IO[bytes], outgoing: IO[bytes], handle: Callable[[Any], Any]
    ) -> None:
        self._incoming, self._outgoing, self._handle = incoming, outgoing, handle
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self.is_open = True

    def call(self, payload: Any) -> Any:
        number, reply = next(self._numbers), Future[Any]()
        self._waiting[number] = reply
        self._send("call", number, payload)
        if not self.is_open:
            raise ChildLost
        return reply.result()

    def serve(self) -> None:
        """Returns when the other side has gone."""
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                kind, number, payload = pickle.load(self._incoming)
                if kind == "call":
                    threading.Thread(
                        target=self._reply, args=(number, payload), daemon=True
                    ).start()
                elif kind == "reply":
                    self._waiting.pop(number).set_result(payload)
                else:
                    self._waiting.pop(number).set_exception(ChildLost(payload))
        self.is_open = False
        for reply in list(self._waiting.values()):
            reply.set_exception(ChildLost())

    def _reply(self, number: int, payload: Any) -> None:
        try:
            self._send("reply", number, self._handle(payload))
        except Exception as error:
            self._send("error", number, repr(error))

    def _send(self, *message: Any) -> None:
        if not self.is_open:
            return  # a trial that our own shutdown cut short must not be reported as a failure
        data = pickle.dumps(message)
        with self._lock, suppress(OSError, ValueError):
            self._outgoing.write(data)
            self._outgoing.flush()


class Child:
    """Raises UsageError where the child cannot load the job. A child that dies is replaced."""

    def __init__(self, spec: ChildSpec, ask: Ask) -> None:
        self._spec, self._ask = spec, ask
        self._lock = threading.Lock()
        self._closed = False
        self._start()

    def take(self, request: TrialRequest) -> tuple[Trial, Question]:
        """The trial, and a last question that carries the counts that the child had not sent."""
        try:
            with self._lock:
                if not self._channel.is_open and not self._closed:
                    self._end()
                    self._start()
            taken: tuple[Trial, Question] = self._channel.call(request)
        except ChildLost as error:
            message = f"The process that ran the trial was lost. {error}".strip()
            return lost_trial(request, message), ("note", 1, 0)
        return taken

    def close(self) -> None:
        self._closed = True
        self._end()

    def _start(self) -> None:
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nofluke.runner.child_main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._spec.old_search[-1] if self._spec.old_search else self._spec.search[-1],
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        pickle.dump(self._spec, process.stdin)
        process.stdin.flush()
        try:
            problems: list[Problem] = pickle.load(process.stdout)
        except EOFError:
            fix = "See what it printed above."
            problems = [Problem("the process for the target's code ended as it started", fix=fix)]
        if problems:
            self._end()
        raise_problems(problems)
        self._channel = Channel(process.stdout, process.stdin, self._ask)
        threading.Thread(target=self._channel.serve, daemon=True).start()

    def _end(self) -> None:
        """The end of its input tells the child to end the programs that it started."""
        assert self._process.stdin
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(5)
        end_group(self._process.pid)
        self._process.wait()


def lost_trial(request: TrialRequest, message: str) -> Trial:
    return Trial(request.case, request.repeat, "error", request.phase, message=message)


def take_over_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """The child's ends of the channel. What its target prints or reads goes elsewhere."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing
