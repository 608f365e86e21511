"""Let a cancelled job or a closed terminal stop us as Ctrl-C does."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_NUMBERS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_replaced: dict[int, Any] = {}


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays so."""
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
    # A process that a target forks must die of `terminate()`, as it does with no nofluke.
    os.register_at_fork(after_in_child=_restore)
