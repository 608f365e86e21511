"""A pytest in another commit's checkout, as a source of trials.

It collects once, and then takes single trials on request, with a worker's `MayRetry` and `Results`.
The other end of the connection is `pytest_plugin.base_hooks`.
"""

import os
import secrets
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.mask import masked
from nofluke.lifecycle.checkout import Checkout
from nofluke.lifecycle.renames import new_ids
from nofluke.lifecycle.source import CommitCases
from nofluke.model.errors import Problem, UsageError
from nofluke.model.policy import RetryPolicy
from nofluke.model.recording import Play
from nofluke.model.summary import CaseResult, Definition
from nofluke.model.trial import Trial, TrialRequest, lost_trial
from nofluke.model.words import listed
from nofluke.retry.ledger import Ledger
from nofluke.targets.process import end_group, start_group
from nofluke.workers.protocol import MayRetry, Results, decode_trial

CONNECTION_VARIABLE = "NOFLUKE_PYTEST_CONNECTION"
_SECONDS_FOR_TEARDOWN = 60
_SECONDS_FOR_PASSWORD = 10
_SECONDS_BETWEEN_LOOKS = 0.2
_LAST_LINES = 15
_MOST_DEATHS = 3


class PytestSetup(NamedTuple):
    """The first message: which files to collect, and under which rules to take trials."""

    files: list[str]
    run_id: str
    retry: RetryPolicy


class CommitTests(NamedTuple):
    """The reply to it: each test by node id, and the error of each file that failed."""

    tests: dict[str, Definition]
    errors: dict[str, str]


class PytestSource:
    """`tests` has today's node id and definition for each case id.

    The commit lacks a test that it defines differently, since that asks another question. If this
    `follows_renames`, it runs a test that was moved or renamed under its earlier id. A pytest that
    dies in a trial is started again, twice at most.
    """

    def __init__(
        self,
        start_pytest: "Callable[[], PytestProcess]",
        tests: Mapping[str, tuple[str, CaseResult]],
        play_for: Callable[[TrialRequest], Play | None] = lambda _: None,
        *,
        follows_renames: bool = False,
    ) -> None:
        self._start_pytest, self._tests, self._play_for = start_pytest, tests, play_for
        self._follows_renames, self._own_ids = follows_renames, dict[str, str]()
        self._process: PytestProcess | None = None
        self._found, self._deaths = CommitCases(), 0

    def cases(self) -> CommitCases:
        return self._found

    def start(self) -> None:
        self._running()

    def take(self, requests: Sequence[TrialRequest]) -> list[Trial]:
        return list(filter(None, map(self._take, requests)))

    def close(self) -> None:
        if self._process:
            self._process.close()

    def _take(self, request: TrialRequest) -> Trial | None:
        process = self._running()
        node_id, case = self._own_ids.get(request.case), self._tests[request.case][1]
        if node_id is None:
            return None
        try:
            trial = process.take(node_id, case, request, self._play_for(request))
        except UsageError as ended:
            self._process, self._deaths = None, self._deaths + 1
            if self._deaths == _MOST_DEATHS:
                raise UsageError("its pytest kept dying", fix=ended.problems[0].fix) from None
            return lost_trial(request, "The base commit's pytest ended during this trial.")
        if trial is None:
            self._found = CommitCases(lacking=(request.case,))
        return trial

    def _running(self) -> "PytestProcess":
        if self._process is None:
            self._process = self._start_pytest()
            self._found = self._compared_with_today(self._process.collection)
        return self._process

    def _compared_with_today(self, collection: CommitTests) -> CommitCases:
        theirs, errors = collection
        moved = new_ids(theirs, dict(self._tests.values())) if self._follows_renames else {}
        earlier, hashes = {new: old for old, new in moved.items()}, {}
        for name, (node, case) in self._tests.items():
            if node in earlier or node in theirs:
                hashes[name] = case.hash if node in earlier else theirs[node].hash
                if hashes[name] == case.hash:
                    self._own_ids[name] = earlier.get(node, node)
        lacking = (name for name in self._tests if name not in self._own_ids)
        failure = None
        if errors and len(hashes) < len(self._tests):
            cause = f"pytest could not collect {listed(list(errors), 3)} there"
            failure = Problem(cause, fix=_last_lines(next(iter(errors.values()))))
        return CommitCases(hashes, lacking=tuple(lacking), load_failure=failure)


class PytestProcess:
    """Starts pytest in the checkout, and waits until it has collected.

    `arguments`, `rootdir` and the files of `setup` are today's, and are pointed at the checkout.
    """

    def __init__(
        self,
        base: Checkout,
        arguments: Sequence[str],
        rootdir: Path,
        setup: PytestSetup,
        ledger: Ledger,
    ) -> None:
        self._ledger, self._is_busy = ledger, False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it)
        own = ["--nofluke", f"--rootdir={base.counterpart(rootdir.resolve())}"]
        words = list(map(base.own_argument, arguments))
        at = words.index("--") if "--" in words else len(words)
        # Windows cannot hand an open pipe to a child, so the child connects and gives a password.
        with socket.create_server(("127.0.0.1", 0)) as server:
            password = secrets.token_hex()
            way_back = f"{server.getsockname()[1]} {password}"
            self._process = start_group(
                [base.python, "-m", "pytest", *words[:at], *own, *words[at:]],
                cwd=base.folder,
                env=base.environment | {CONNECTION_VARIABLE: way_back},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
            )
            self._connection = self._accept(server, password.encode())
        files = [base.counterpart(rootdir.resolve()) / file for file in setup.files]
        setup = setup._replace(files=[str(file) for file in files if file.exists()])
        self.collection: CommitTests = self._ask(setup, if_ended="pytest could not start there")

    def case(self, node_id: str) -> CaseResult:
        """The test as its markers define it."""
        found: CaseResult = self._ask((node_id,))
        return found

    def take(
        self, node_id: str, case: CaseResult, request: TrialRequest, play: Play | None
    ) -> Trial | None:
        """None if the test gives no sample: it skipped, or its trials are copies."""
        reply: MayRetry | Results = self._ask((node_id, case, request, play))
        while True:
            self._ledger.note(*reply.counts)
            if isinstance(reply, Results):
                return next(map(decode_trial, reply.trials), None)
            reply = self._ask(self._ledger.take())

    def close(self) -> None:
        """End the process, after giving it time to tear its fixtures down."""
        if self._connection.closed:
            return
        self._connection.close()
        try:
            with suppress(subprocess.TimeoutExpired, ProcessLookupError):
                if self._is_busy:
                    os.kill(self._process.pid, signal.SIGINT)
                self._process.wait(_SECONDS_FOR_TEARDOWN)
        finally:
            end_group(self._process.pid)
            self._process.wait()
            self._log.close()

    def _accept(self, server: socket.socket, password: bytes) -> "Connection[Any, Any]":
        """The process's connection. If it ends first, one that fails as soon as it is used."""
        server.settimeout(_SECONDS_BETWEEN_LOOKS)
        while self._process.poll() is None:
            with suppress(OSError), server.accept()[0] as caller:
                caller.settimeout(_SECONDS_FOR_PASSWORD)
                if secrets.compare_digest(caller.recv(len(password)), password):
                    caller.setblocking(True)
                    caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return Connection(caller.detach())
        return Connection(socket.socket().detach())

    def _ask(self, message: object, *, if_ended: str = "pytest ended") -> Any:
        """Raises UsageError if the process ends first, with its last lines as the `fix`."""
        self._is_busy = True
        try:
            self._connection.send(message)
            # A child that it forked may hold the connection open after its death.
            while not self._connection.poll(1):
                if self._process.poll() is not None:
                    raise EOFError
            reply = self._connection.recv()
        except (EOFError, OSError):
            self._is_busy = False
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_FOR_TEARDOWN)
            self._log.seek(0)
            output = _last_lines(self._log.read().decode(errors="replace"))
            self.close()
            raise UsageError(if_ended, fix=output) from None
        self._is_busy = False
        return reply


def _last_lines(output: str) -> str:
    return "\n".join(masked(output).strip().splitlines()[-_LAST_LINES:])
