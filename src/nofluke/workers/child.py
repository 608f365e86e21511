"""One child process that takes trials: start it, hear it out, and see that it ends."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from nofluke.formats.document import Document, KeyPath
from nofluke.formats.toml_files import read_toml
from nofluke.model.errors import UsageError, raise_problems
from nofluke.targets.process import end_group, start_group
from nofluke.targets.reaper import end_with_us
from nofluke.targets.trial_folders import mark_folders_with, new_mark, remove_folders_marked
from nofluke.workers.bundle import ChildSpec
from nofluke.workers.channel import Channel, Loaded
from nofluke.workers.child_main import PULSE_SECONDS, serve
from nofluke.workers.workload import Workload

_SECONDS_FOR_EXIT_HOOKS = 5.0
_SECONDS_TO_STOP = 0.5
_TARGETS_COLLECTION_THRESHOLD = 2000


class Child:
    """It runs none of the user's code before `load`.

    A fork has the suite already, and costs a hundredth of a new interpreter. It is safe only on
    Linux, and while there is one thread.
    """

    def __init__(self, job: Workload | ChildSpec) -> None:
        self.was_stuck = False
        self._silent_for = 0.0
        self._lock = threading.RLock()
        self._code: int | None = None
        self._gone = threading.Event()
        self._threads: list[threading.Thread] = []
        self._spawned: subprocess.Popen[bytes] | None = None
        self._unsent: Workload | ChildSpec | None = None
        self._mark = new_mark()
        if sys.platform == "linux" and threading.active_count() == 1:
            self._pid, self.channel = _fork(job, self._mark)
            return
        command = [sys.executable, "-P", "-m", "nofluke.workers.child_main", self._mark]
        process = start_group(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        self._spawned, self._pid, self._unsent = process, process.pid, job
        self.channel = Channel(process.stdout, process.stdin)

    def load(self) -> None:
        """Raises UsageError where the suite's code cannot be loaded."""
        job, self._unsent = self._unsent, None
        self.channel.send(_portable(job) if isinstance(job, Workload) else job)
        try:
            loaded = self.channel.receive()
        except EOFError:
            self.close()
            raise UsageError(
                f"the process {self.ending} while it imported the suite's code",
                fix="See what it printed above, and fix what that code does on import.",
            ) from None
        if isinstance(loaded, RuntimeError):
            raise loaded
        assert isinstance(loaded, Loaded)
        raise_problems(loaded.problems)

    def listen(
        self,
        on_message: Callable[[object], None],
        on_end: Callable[[], None],
        is_too_long: Callable[[float], bool],
    ) -> None:
        """The process is killed once it has been silent for a time that `is_too_long`."""
        for work in (partial(self._read, on_message, on_end), partial(self._watch, is_too_long)):
            self._threads.append(threading.Thread(target=work, daemon=True))
            self._threads[-1].start()

    @property
    def ending(self) -> str:
        """Reads on from "the process"."""
        if (code := self._code or 0) >= 0:
            return f"exited with code {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"

    def close(self, *, at_once: bool = False) -> None:
        """The end of its input tells the child to run the user's exit hooks, and leave."""
        # On a thread, since a write to a child that is stuck may have the pipe.
        self._threads.append(threading.Thread(target=self.channel.hang_up, daemon=True))
        self._threads[-1].start()
        self._end(_SECONDS_TO_STOP if at_once else _SECONDS_FOR_EXIT_HOOKS)
        for thread in self._threads:
            thread.join(_SECONDS_TO_STOP)
        if len(self._threads) == 1:
            self.channel.incoming.close()

    def _read(self, on_message: Callable[[object], None], on_end: Callable[[], None]) -> None:
        try:
            with suppress(EOFError), self.channel.incoming:
                while True:
                    message, self._silent_for = self.channel.receive(), 0.0
                    on_message(message)
        finally:
            self._end(_SECONDS_FOR_EXIT_HOOKS)
            on_end()

    def _watch(self, is_too_long: Callable[[float], bool]) -> None:
        """Silence is counted in our own steps, so a pause of the whole machine is none."""
        while not self._gone.wait(PULSE_SECONDS):
            self._silent_for += PULSE_SECONDS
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
                except ChildProcessError:  # SIGCHLD is ignored, so nothing was kept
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
                    remove_folders_marked(self._mark)
                    self._gone.set()
            self.channel.hang_up()

    def _wait(self, seconds: float) -> None:
        began = time.monotonic()
        while not self._has_exited() and (waited := time.monotonic() - began) < seconds:
            time.sleep(min(0.05, 0.001 + waited / 4))


def _fork(job: Workload | ChildSpec, mark: str) -> tuple[int, Channel]:
    (from_parent, to_child), (from_child, to_parent) = os.pipe(), os.pipe()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    if (pid := os.fork()) == 0:
        mark_folders_with(mark)
        _as_fork(job, from_parent, to_parent)
    os.close(from_parent)
    os.close(to_parent)
    end_with_us(pid)
    return pid, Channel(os.fdopen(from_child, "rb"), os.fdopen(to_child, "wb"))


def _as_fork(job: Workload | ChildSpec, incoming: int, outgoing: int) -> NoReturn:
    """Drop what a new program would not have: the parent's locks, pipes and exit hooks."""
    import atexit
    import logging
    import weakref

    try:
        os.setsid()
        gc.freeze()  # a collection would copy every page that it looked at
        gc.set_threshold(_TARGETS_COLLECTION_THRESHOLD)
        atexit._clear()
        atexit.register(logging.shutdown)
        for name, fresh in (("_registry", {}), ("_registered_with_atexit", False)):
            setattr(weakref.finalize, name, fresh)
        _disconnect_files(keep=(incoming, outgoing))
        serve(Channel(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")), job)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _disconnect_files(keep: tuple[int, ...]) -> None:
    """They are not closed, since objects that still hold their numbers would close others."""
    nothing = os.open(os.devnull, os.O_RDWR)
    try:
        numbers = [int(path.name) for path in Path("/proc/self/fd").iterdir()]
    except OSError:
        numbers = list(range(1024))
    for number in numbers:
        with suppress(OSError):
            if number > 2 and number not in (*keep, nothing) and not os.get_inheritable(number):
                os.dup2(nothing, number, inheritable=False)
    os.close(nothing)


def _portable(job: Workload) -> Workload:
    """A document finds its lines with a closure, which cannot be pickled."""

    def portable(document: Document) -> Document:
        return replace(document, line_of=partial(_line_in, document.path))

    old = job.old_version
    return replace(
        job,
        suite=replace(job.suite, document=portable(job.suite.document)),
        old_version=old and old._replace(document=portable(old.document)),
    )


def _line_in(path: Path, keys: KeyPath) -> int:
    return read_toml(path).line_of(keys)
