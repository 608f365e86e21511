"""Guard the ways in which this process can be made to end in mid-run.

A signal must stop the run as Ctrl-C does, and the user's code must not be able to exit with 0.
"""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

_MOST_THREADS_EXITING = 2048  # the highest `concurrency`
_NUMBERS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_replaced: dict[int, Any] = {}


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """Make a cancelled job or a closed terminal raise KeyboardInterrupt.

    A signal that is ignored, as under `nohup`, stays ignored.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    is_outermost = not _replaced
    for number in _NUMBERS:
        if signal.getsignal(number) not in (signal.SIG_IGN, None):
            _replaced.setdefault(number, signal.signal(number, signal.default_int_handler))
    try:
        yield
    finally:
        if is_outermost:
            _restore()


def _restore() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


if sys.platform != "win32":
    # A process that a target forks must die on `terminate()`, as it does without nofluke.
    os.register_at_fork(after_in_child=_restore)


def replace_exit(new_status: Callable[[int], int]) -> None:
    """Have `os._exit` end this process with another status. A forked process keeps its own."""
    leave, ours = os._exit, os.getpid()

    def exit_at_once(status: int) -> NoReturn:
        leave(new_status(status) if os.getpid() == ours else status)

    os._exit = exit_at_once


@contextmanager
def guarded_exit(new_status: Callable[[int], int], *, native: bool = True) -> Iterator[None]:
    """`replace_exit` while the block lasts. With `native`, it covers C's `exit(0)` too."""
    leave = os._exit
    replace_exit(new_status)
    try:
        with _native_exit_through_python() if native and _has_glibc() else nullcontext():
            yield
    finally:
        os._exit = leave


@contextmanager
def _native_exit_through_python() -> Iterator[None]:
    """Turn a native call of C's `exit(0)` into `os._exit(0)`.

    No `except` and no Python exit hook sees such a call. This needs glibc, which gives a hook the
    status and can remove the hook again. A hook that stayed would be called after Python is gone.
    """
    import ctypes

    guarded = [os.getpid()]

    def on_exit(_: object, status: int) -> None:
        if status == 0 and os.getpid() in guarded:
            os._exit(0)

    libc, hook = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)(on_exit)

    def release() -> None:
        guarded.clear()
        libc["__cxa_finalize"](hook)  # calls the hook, and forgets it

    # Each thread that calls `exit` uses up one hook, and one that found none would exit with 0.
    register = libc["__cxa_atexit"]
    for _ in range(_MOST_THREADS_EXITING):
        register(hook, None, hook)
    atexit.register(release)  # a daemon thread may never leave this block
    try:
        yield
    finally:
        atexit.unregister(release)
        release()


def _has_glibc() -> bool:
    try:
        import _ctypes  # noqa: F401

        return sys.platform == "linux" and bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except (ImportError, ValueError, OSError):
        return False
