"""Run the user's plain functions on the main thread, and take that thread back at a timeout.

At concurrency 1, code that needs the thread that imported it must work: SQLite connections and
`signal` do. But the main thread cannot be left behind as any other can, and some native calls
cannot be interrupted. A child process is then simply replaced. A program that called `nofluke.run`
would hang, so there the main thread is used only if `needs_main_thread` finds a reason to.
"""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from types import CodeType, FrameType
from typing import Any

from nofluke.workers.loop import Call

_SECONDS_BETWEEN_SIGNALS = 0.0001
_SECONDS_BETWEEN_EXCEPTIONS = 0.2
_SECONDS_TO_UNWIND = 1.0
_SECONDS_TO_GIVE_UP = 10.0
_STILL_STUCK = (
    b"nofluke: the suite's code overran its timeout in a native call that cannot be interrupted, "
    b"on the main thread. The run ends when that call does. Use `nofluke run`, which can end it.\n"
)

_LIBRARIES_TIED_TO_A_THREAD = ("greenlet", "tkinter")
_MAIN_THREAD_CALLS = (b"SIGALRM", b".signal(", b" signal(", b"add_signal_handler(", b"main_thread(")


def needs_main_thread(code: Iterable[Path], callers_modules: Container[str]) -> bool:
    """Whether anything in this process may notice if the suite's functions run on another thread.

    `code` has the suite's own files, since some may be imported only in mid-call. A needless yes
    costs little, so any sign counts, whoever's it is.
    """
    if any(name in sys.modules for name in _LIBRARIES_TIED_TO_A_THREAD) or _has_thread_state():
        return True
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        top = name.partition(".")[0]
        if isinstance(file, str) and top != "nofluke" and top not in sys.stdlib_module_names:
            # The caller's own modules outlive the run, and may keep a connection that it opens.
            more = (b"sqlite3.connect(",) if name in callers_modules else ()
            if _mentions(Path(file), (*_MAIN_THREAD_CALLS, *more)):
                return True
    return any(_mentions(file, _MAIN_THREAD_CALLS) for file in code)


def _has_thread_state() -> bool:
    """Whether there is a SQLite connection, or a `threading.local` that this thread has filled."""
    connection = getattr(sys.modules.get("_sqlite3"), "Connection", ())
    return any(
        issubclass(type(each), connection)
        or (issubclass(type(each), threading.local) and getattr(each, "__dict__", None))
        for each in gc.get_objects()
    )


def _mentions(file: Path, words: Iterable[bytes]) -> bool:
    with suppress(OSError):
        source = file.read_bytes() if file.suffix == ".py" else b""
        return any(word in source for word in words)
    return False


class _OutOfTime(BaseException):
    """Raised inside a call that overran. `except Exception` does not catch it."""


class MainThread:
    """Runs calls on the main thread while that thread is inside `work`.

    Without `is_replaceable`, there is no new process to fall back on, so a call that overran is
    also kept from swallowing the exception that ends it.
    """

    def __init__(self, *, is_replaceable: bool) -> None:
        self._is_replaceable = is_replaceable
        self._inbox = SimpleQueue[tuple[Call, Callable[[], Any]] | None]()
        self._running: Call | None = None
        self._overrun: Call | None = None
        self._overran_at = self._raised_at = 0.0
        self._lines_run: set[tuple[CodeType, int]] = set()

    @staticmethod
    def is_at_hand() -> bool:
        """Whether we are on the main thread, and can lend it.

        We cannot under a notebook's event loop, where a target could not start a loop of its own.
        """
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            return False
        return threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGURG")

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Handle SIGURG. That signal is otherwise ignored, while a target may use SIGALRM."""
        before = signal.signal(signal.SIGURG, self._interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGURG, before or signal.SIG_DFL)

    @property
    def is_stuck(self) -> bool:
        return self._overrun is not None and not self._overrun.is_done

    def is_running(self, call: Call) -> bool:
        return self._running is call

    def submit(self, call: Call, function: Callable[[], Any]) -> None:
        self._inbox.put((call, function))

    def wake(self) -> None:
        self._inbox.put(None)

    def work(self, seconds: float) -> None:
        """Run the calls that are submitted, for that long or until `wake`."""
        end = time.monotonic() + seconds
        with suppress(Empty):
            while (left := end - time.monotonic()) > 0 and (work := self._inbox.get(timeout=left)):
                call, function = work
                call.run(partial(self._interruptible, call, function), passing=KeyboardInterrupt)

    async def take_back(self, call: Call) -> None:
        """From our loop, try to end a call that overran. If that fails, `is_stuck` stays true.

        Signals are sent in quick succession because each cuts short only one native wait, and
        SQLite, for one, waits for a lock in thousands of short sleeps.
        """
        self._overran_at, self._lines_run, self._overrun = time.monotonic(), set(), call
        patience = _SECONDS_TO_UNWIND if self._is_replaceable else _SECONDS_TO_GIVE_UP
        while self.is_stuck and self._seconds_over < patience:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            time.sleep(_SECONDS_BETWEEN_SIGNALS)  # the loop's own timers are too coarse
            await asyncio.sleep(0)
        if self.is_stuck and not self._is_replaceable:
            with suppress(OSError):
                os.write(2, _STILL_STUCK)

    @property
    def _seconds_over(self) -> float:
        return time.monotonic() - self._overran_at

    @property
    def _is_in_overrun(self) -> bool:
        """Whether the code that asks is inside the call that overran."""
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and self._running is self._overrun and self.is_stuck

    def _interruptible(self, call: Call, function: Callable[[], Any]) -> Any:
        tracer = sys.gettrace()
        try:
            self._running = call
            return function()
        finally:
            self._running = None
            if sys.gettrace() is _trace_no_new_frame:
                sys.settrace(tracer)

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        if now - self._raised_at > _SECONDS_BETWEEN_EXCEPTIONS and self._is_in_overrun:
            self._raised_at = now
            if self._seconds_over > _SECONDS_TO_UNWIND:
                self._set_tripwires(frame)
            raise _OutOfTime

    def _set_tripwires(self, frame: FrameType | None) -> None:
        """Trace each frame of the call, so that none can swallow the exception and loop on."""
        if not self._is_in_overrun:
            return
        sys.settrace(_trace_no_new_frame)
        while frame and frame.f_code is not MainThread._interruptible.__code__:
            if not isinstance(frame.f_trace, _Tripwire):
                frame.f_trace = _Tripwire(self._trip, self._set_tripwires)
            frame = frame.f_back

    def _trip(self, frame: FrameType, event: str, _: object) -> None:
        """Let each line run once, so that `finally` and `with` can still release their locks."""
        if event == "line":
            if (line := (frame.f_code, frame.f_lasti)) in self._lines_run:
                raise _OutOfTime
            self._lines_run.add(line)


class _Tripwire(partial[None]):
    """A frame's trace function. Python drops one that raises, and this one then sets a new one."""

    _set_again: Callable[[FrameType], None]

    def __new__(
        cls, trip: Callable[..., None], set_again: Callable[[FrameType], None]
    ) -> "_Tripwire":
        tripwire = super().__new__(cls, trip)
        tripwire._set_again = set_again
        return tripwire

    def __del__(self) -> None:
        if frame := sys._getframe().f_back:
            self._set_again(frame)


def _trace_no_new_frame(*_: object) -> None:
    """Python calls a frame's own trace function only while there is a global one."""
