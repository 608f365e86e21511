"""The parent's handle on one child process: start it, read its messages, and see that it ends."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from nofluke.formats.document import Document, KeyPath
from nofluke.formats.toml_files import read_toml
from nofluke.model.errors import UsageError, raise_problems
from nofluke.targets.context import mark_folders_with, new_mark, remove_folders_marked
from nofluke.targets.process import end_group, fixed_hash_seed, start_session
from nofluke.targets.reaper import ProcessMark, end_with_us
from nofluke.workers.child_main import disconnect, serve, spare_collections
from nofluke.workers.protocol import HEARTBEAT_SECONDS, Heartbeat, Load, Loaded, Pipe, WorkerBug
from nofluke.workers.workload import Workload, WorkloadFiles

_SECONDS_FOR_EXIT_HOOKS = 5.0
_SECONDS_TO_STOP = 0.5


class Child:
    """A child process, which runs none of the user's code before `load`.

    It is forked where that is safe: on Linux, while there is one thread. A fork has the suite
    already, and costs a hundredth as much as a new interpreter.
    """

    def __init__(self, workload: Workload | WorkloadFiles) -> None:
        self.was_stuck = False
        self._silent_for = 0.0
        self._lock = threading.RLock()
        self._code: int | None = None
        self._gone = threading.Event()
        self._threads: list[threading.Thread] = []
        self._spawned: subprocess.Popen[bytes] | None = None
        self._unsent: Workload | WorkloadFiles | None = None
        self._folder_mark, self._process_mark = new_mark(), ProcessMark()
        base = workload.version.surroundings if isinstance(workload, Workload) else None
        python = base.python if base else sys.executable
        seed = fixed_hash_seed(os.environ) if _replays_python(workload) else {}
        is_like_us = python == sys.executable and not seed
        with self._process_mark.applied():
            if sys.platform == "linux" and threading.active_count() == 1 and is_like_us:
                self._pid, self.pipe = _fork(workload, self._folder_mark)
                return
            command = [python, "-P", "-m", "nofluke.workers.child_main", self._folder_mark]
            process = start_session(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | seed
            )
        assert process.stdin and process.stdout
        self._spawned, self._pid, self._unsent = process, process.pid, workload
        self.pipe = Pipe(process.stdout, process.stdin)

    def load(self) -> None:
        """Have the child import the suite's code. Raises UsageError if it cannot."""
        workload, self._unsent = self._unsent, None
        self.pipe.send(Load(_picklable(workload) if isinstance(workload, Workload) else workload))
        try:
            loaded = self.pipe.receive()
        except EOFError:
            self.close()
            raise UsageError(
                f"the process {self.ending} while it imported the suite's code",
                fix="See what it printed above, and fix what that code does on import.",
            ) from None
        if isinstance(loaded, WorkerBug):
            raise RuntimeError(loaded.traceback)
        assert isinstance(loaded, Loaded)
        raise_problems(loaded.problems)

    def listen(
        self,
        on_message: Callable[[object], None],
        on_end: Callable[[], None],
        is_too_long: Callable[[float], bool],
    ) -> None:
        """Pass on the child's messages from a thread. Kill it once its silence `is_too_long`."""
        for work in (partial(self._read, on_message, on_end), partial(self._watch, is_too_long)):
            self._threads.append(threading.Thread(target=work, daemon=True))
            self._threads[-1].start()

    @property
    def ending(self) -> str:
        """How the child ended, in words that follow "the process"."""
        if (code := self._code or 0) >= 0:
            return f"exited with code {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"

    def close(self, *, at_once: bool = False) -> None:
        """Close the child's input, which tells it to run the user's exit hooks and leave."""
        # This takes a thread, because a blocked write to a stuck child would block the close too.
        self._threads.append(threading.Thread(target=self.pipe.hang_up, daemon=True))
        self._threads[-1].start()
        self._end(_SECONDS_TO_STOP if at_once else _SECONDS_FOR_EXIT_HOOKS)
        for thread in self._threads:
            thread.join(_SECONDS_TO_STOP)
        if len(self._threads) == 1:
            self.pipe.incoming.close()

    def _read(self, on_message: Callable[[object], None], on_end: Callable[[], None]) -> None:
        try:
            with suppress(EOFError), self.pipe.incoming:
                while True:
                    message, self._silent_for = self.pipe.receive(), 0.0
                    if not isinstance(message, Heartbeat):
                        on_message(message)
        finally:
            self._end(_SECONDS_FOR_EXIT_HOOKS)
            on_end()

    def _watch(self, is_too_long: Callable[[float], bool]) -> None:
        """Count missed heartbeats and not time, so that a suspended machine does not look hung."""
        while not self._gone.wait(HEARTBEAT_SECONDS):
            self._silent_for += HEARTBEAT_SECONDS
            self.was_stuck = is_too_long(self._silent_for)
            if self.was_stuck or self._has_exited():
                self._end(0)
                return

    def _has_exited(self) -> bool:
        with self._lock:
            if self._spawned:
                self._code = self._spawned.poll()
            elif self._code is None:
                try:
                    reaped, status = os.waitpid(self._pid, os.WNOHANG)
                    self._code = os.waitstatus_to_exitcode(status) if reaped else None
                except ChildProcessError:  # SIGCHLD is ignored, so the system kept no status
                    self._code = 0
            return self._code is not None

    def _end(self, patience: float) -> None:
        try:
            self._wait(patience)
        finally:
            with self._lock:
                if not self._gone.is_set():
                    end_group(self._pid)
                    self._wait(_SECONDS_FOR_EXIT_HOOKS)
                    self._process_mark.end_processes()
                    remove_folders_marked(self._folder_mark)
                    self._gone.set()
            self.pipe.hang_up()

    def _wait(self, seconds: float) -> None:
        began = time.monotonic()
        while not self._has_exited() and (waited := time.monotonic() - began) < seconds:
            time.sleep(min(0.05, 0.001 + waited / 4))


def _replays_python(workload: Workload | WorkloadFiles) -> bool:
    if isinstance(workload, WorkloadFiles):
        return False
    return bool(workload.suite.config.replay.enabled) and workload.runs_python


def _fork(workload: Workload | WorkloadFiles, mark: str) -> tuple[int, Pipe]:
    (from_parent, to_child), (from_child, to_parent) = os.pipe(), os.pipe()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    if (pid := os.fork()) == 0:
        mark_folders_with(mark)
        _as_fork(workload, from_parent, to_parent)
    os.close(from_parent)
    os.close(to_parent)
    end_with_us(pid)
    return pid, Pipe(os.fdopen(from_child, "rb"), os.fdopen(to_child, "wb"))


def _as_fork(workload: Workload | WorkloadFiles, incoming: int, outgoing: int) -> NoReturn:
    """Serve in the forked child, without the parent's locks, pipes and exit hooks."""
    import atexit
    import logging
    import weakref

    try:
        os.setsid()
        spare_collections()
        atexit._clear()
        atexit.register(logging.shutdown)
        for name, fresh in (("_registry", {}), ("_registered_with_atexit", False)):
            setattr(weakref.finalize, name, fresh)
        disconnect(set(_private_files()) - {incoming, outgoing})
        serve(Pipe(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")), workload)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _private_files() -> Iterator[int]:
    """The numbers of the open files that a new program would not inherit."""
    try:
        numbers = [int(path.name) for path in Path("/proc/self/fd").iterdir()]
    except OSError:
        numbers = list(range(1024))
    for number in numbers:
        with suppress(OSError):
            if number > 2 and not os.get_inheritable(number):
                yield number


def _picklable(workload: Workload) -> Workload:
    """Replace the closure with which a document finds its lines, since that cannot be pickled."""

    def picklable(document: Document) -> Document:
        return replace(document, line_of=partial(_line_in, document.path))

    base = workload.base_version
    return replace(
        workload,
        suite=replace(workload.suite, document=picklable(workload.suite.document)),
        base_version=base and base._replace(document=picklable(base.document)),
    )


def _line_in(path: Path, keys: KeyPath) -> int:
    return read_toml(path).line_of(keys)
