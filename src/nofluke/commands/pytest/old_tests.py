"""A pytest in another commit's checkout. It collects once, and then takes single trials on request.

The other end is `pytest_plugin.serving`.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.masking import masked
from nofluke.lifecycle.base_commit.arguments import own_argument
from nofluke.lifecycle.base_commit.checkout import Checkout
from nofluke.model.policy import RetryPolicy
from nofluke.model.summary import CaseResult
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.targets.process import end_group, start_group

CONNECTION_VARIABLE = "NOFLUKE_PYTEST_CONNECTION"
_SECONDS_FOR_TEARDOWN = 60
_LAST_LINES = 15


class Opening(NamedTuple):
    """The first message: which files to collect, and under which rules to take trials."""

    files: list[str]
    run_id: str
    retry: RetryPolicy


class RetryWanted(NamedTuple):
    requests: int
    retries: int


class Result(NamedTuple):
    """`trial` is None where the test gives no sample: it skipped, or its trials are copies."""

    trial: Trial | None
    requests: int
    retries: int


class PytestEnded(Exception):
    """With the last that it printed."""


class OldTests:
    """`arguments`, `rootdir` and `files` are today's. Raises PytestEnded wherever that happens.

    `hashes` has the definition of each test that the commit has, by node id.
    """

    def __init__(
        self,
        base: Checkout,
        arguments: Sequence[str],
        rootdir: Path,
        opening: Opening,
        ledger: Ledger,
    ) -> None:
        self._ledger, self._is_busy = ledger, False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it)
        self._connection, theirs = Pipe()
        own = ["--nofluke", f"--rootdir={base.twin(rootdir.resolve())}"]
        words = [own_argument(base, word) for word in arguments]
        at = words.index("--") if "--" in words else len(words)
        with theirs:
            self._process = start_group(
                [sys.executable, "-m", "pytest", *words[:at], *own, *words[at:]],
                cwd=base.folder,
                env=base.environment | {CONNECTION_VARIABLE: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
            )
        files = [base.twin(rootdir.resolve()) / file for file in opening.files]
        self.hashes: dict[str, str] = self._ask(
            opening._replace(files=[str(file) for file in files if file.exists()])
        )

    def case(self, node_id: str) -> CaseResult:
        """The test as its markers define it."""
        found: CaseResult = self._ask((node_id,))
        return found

    def take(self, node_id: str, case: CaseResult, request: TrialRequest) -> Trial | None:
        reply = self._ask((node_id, case, request))
        while isinstance(reply, RetryWanted):
            self._ledger.note(*reply)
            reply = self._ask(self._ledger.take())
        result: Result = reply
        self._ledger.note(result.requests, result.retries)
        return result.trial

    def close(self) -> None:
        """Lets it tear its fixtures down."""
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

    def _ask(self, message: object) -> Any:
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
            lines = masked(self._log.read().decode(errors="replace")).strip().splitlines()
            self.close()
            raise PytestEnded("\n".join(lines[-_LAST_LINES:])) from None
        self._is_busy = False
        return reply
