"""Let xdist's workers call the controller's one run, so that they share its budgets.

Calls travel on a channel of xdist's own connection, which needs no file that both can see.
"""

import pickle
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

CHANNEL = "nofluke_channel"


def serve(run: object, lock: threading.Lock, channel: Any) -> None:
    """Answer a worker's calls of the methods of `run`, in the connection's own thread."""

    def answer(message: bytes) -> None:
        number, method, args, kwargs = pickle.loads(message)
        reply: tuple[int, object, str | None]
        try:
            with lock:
                reply = (number, getattr(run, method)(*args, **kwargs), None)
        except Exception:
            reply = (number, None, traceback.format_exc())
        channel.send(pickle.dumps(reply))

    channel.setcallback(answer)


class RemoteRun:
    """A worker's stand-in for the run: each of its methods is called in the controller."""

    def __init__(self, channel: Any) -> None:
        self._channel, self._lock, self._calls = channel, threading.Lock(), 0

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *args: object, **kwargs: object) -> Any:
        with self._lock:
            self._calls += 1
            self._channel.send(pickle.dumps((self._calls, method, args, kwargs)))
            number = None
            # A timeout's signal can leave an earlier call's reply unread.
            while number != self._calls:
                number, result, failure = pickle.loads(self._channel.receive())
        if failure:
            raise RuntimeError(f"nofluke failed in the controller:\n{failure}")
        return result
