"""Run a program so that it and its children always end, and its output is bounded."""

import atexit
import codecs
import locale
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from nofluke.formats import limits
from nofluke.targets.reaper import ProcessMark, end_with_us, has_ended, start_reaper

_POLL_SECONDS = 0.05
_KEPT_STDERR_BYTES = 8000


class Finished(NamedTuple):
    """How a program ended. `code` is None if it ran out of time or flooded its output."""

    code: int | None
    stdout: str
    stderr: str
    flooded: bool


def fixed_hash_seed(environment: Mapping[str, str]) -> dict[str, str]:
    """The variable with which a Python program's sets keep their order, as a replay needs."""
    return {} if environment.get("PYTHONHASHSEED") else {"PYTHONHASHSEED": "0"}


def _utf8_streams() -> dict[str, str]:
    """The variable with which a Python program reads our input as it was written, and can print
    any answer. It would otherwise use the system's encoding."""
    is_utf8 = codecs.lookup(locale.getencoding()).name == "utf-8"
    return {} if is_utf8 else {"PYTHONIOENCODING": "utf-8"}


def start_group(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a program in a session of its own. End it with `end_group`.

    Whatever it detaches, such as a server for its next invocation, is ended when we exit.
    """
    with _mark_until_exit(os.getpid()).applied():
        return start_session(command, **options)


@cache
def _mark_until_exit(_process_id: int) -> ProcessMark:
    """One mark for each process, since every mark takes a search of all processes to end."""
    mark = ProcessMark()
    atexit.register(mark.end_processes)
    return mark


def start_session(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Like `start_group`, but what the program detaches is left to the caller's own mark."""
    start_reaper()
    process = subprocess.Popen(command, start_new_session=True, **options)
    end_with_us(process.pid)
    return process


def end_group(leader: int) -> None:
    """Kill a process that leads a session, and the rest of its process group."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)
    has_ended(leader)


class _OutputTail(threading.Thread):
    """Keeps the last `keep` bytes of a pipe, and counts them all."""

    def __init__(self, pipe: IO[bytes] | None, keep: int) -> None:
        super().__init__(daemon=True)
        assert pipe is not None
        self._pipe, self._keep = pipe, keep
        self._kept = bytearray()
        self.size = 0
        self.start()

    def run(self) -> None:
        with self._pipe:
            while chunk := os.read(self._pipe.fileno(), 1 << 16):
                self.size += len(chunk)
                self._kept += chunk
                del self._kept[: -self._keep]

    def text(self) -> str:
        self.join(1)  # a child that left the process group may hold the pipe open for ever
        try:
            return self._kept.decode()
        except UnicodeDecodeError:  # On Windows many programs print in the system's code page.
            return self._kept.decode(locale.getencoding(), errors="replace")


class Processes:
    """Runs the commands of one worker's trials. They get `environment`, or else our own."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self.environment = environment
        self._live: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._ended = False

    def run(
        self,
        command: Sequence[str],
        *,
        folder: Path,
        stdin: str,
        variables: Mapping[str, str],
        time_left: Callable[[], float],
    ) -> Finished:
        """Run a program until it ends or `time_left` is 0. Raises OSError if it cannot start."""
        process = self._start(command, folder, stdin, variables)
        stdout = _OutputTail(process.stdout, limits.OUTPUT_BYTES)
        stderr = _OutputTail(process.stderr, _KEPT_STDERR_BYTES)
        try:
            while process.poll() is None and time_left() > 0 and stdout.size <= limits.OUTPUT_BYTES:
                if stdout.is_alive():
                    stdout.join(_POLL_SECONDS)
                else:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
            code = process.poll()
        finally:
            end_group(process.pid)
            process.wait()
            self._live.discard(process)
        return Finished(code, stdout.text(), stderr.text(), stdout.size > limits.OUTPUT_BYTES)

    def end_all(self) -> None:
        with self._lock:
            self._ended = True
            for process in list(self._live):
                end_group(process.pid)

    def _start(
        self, command: Sequence[str], folder: Path, stdin: str, variables: Mapping[str, str]
    ) -> "subprocess.Popen[bytes]":
        with tempfile.TemporaryFile() as given, self._lock:
            if self._ended:
                raise OSError("the run has ended")
            given.write(stdin.encode(errors="replace"))
            given.seek(0)
            process = start_session(
                command,
                cwd=folder,
                env={**_utf8_streams(), **self.environment, **variables},
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            self._live.add(process)
        return process
