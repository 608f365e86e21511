"""Native code may call C's `exit(0)`, which no `except` and no Python exit hook sees."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def native_exit_through_python() -> Iterator[None]:
    """Turns it into a call of `os._exit(0)`, which the caller has replaced.

    Only with glibc, which gives a hook the status and can take the hook away again. One that was
    left would be called once Python is gone.
    """
    if not _has_glibc():
        yield
        return
    import ctypes

    guarded = [os.getpid()]

    def on_exit(_: object, status: int) -> None:
        if status == 0 and os.getpid() in guarded:
            os._exit(0)

    libc, hook = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)(on_exit)

    def release() -> None:
        guarded.clear()
        libc["__cxa_finalize"](hook)  # calls the hook, and forgets it

    libc["__cxa_atexit"](hook, None, hook)
    atexit.register(release)  # a daemon thread never leaves the block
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
