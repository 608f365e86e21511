"""Watch the model SDKs' logs, to count the retries that they make and to notice a late reply.

The SDKs log a line before each retry. The line does not say why, so the cause is read from the
exception being handled, or from the response in the frame that logged it.
"""

import logging
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from nofluke.retry.faults import Fault, classify, is_in_client
from nofluke.retry.kinds import OTHER
from nofluke.retry.responses import kind_of_status
from nofluke.retry.retrier import Retrier

_SDK_LOGGERS = ("openai._base_client", "anthropic._base_client", "groq._base_client")
_HTTP_LOGGERS = ("httpcore.http11", "httpcore2.http11", "httpcore.http2", "httpcore2.http2")
_ENDED_BY_THE_NETWORK = re.compile(
    r"\w+\.(complete|failed exception=(ReadTimeout|ReadError|WriteError|\w+ProtocolError))"
)

_current: ContextVar[Retrier | None] = ContextVar("nofluke_retrier", default=None)
_running: dict[Retrier, None] = {}


@contextmanager
def charging(retrier: Retrier) -> Iterator[None]:
    """Charge SDK retries in this context, and in copies of it, to `retrier`."""
    token = _current.set(retrier)
    _running[retrier] = None
    try:
        yield
    finally:
        del _running[retrier]
        _current.reset(token)


class _Watcher(logging.Filter):
    """Reads every log line, and lets through only those that the user would have seen anyway."""

    def __init__(self, shown_from: int) -> None:
        super().__init__()
        self._shown_from = shown_from

    def filter(self, record: logging.LogRecord) -> bool:
        line = str(record.msg)
        if line.startswith("Retrying request"):
            _count_retry(record)
        elif line.startswith("receive_response_headers.") and (retrier := _current.get()):
            _follow_request(line, retrier)
        return record.levelno >= self._shown_from


def _count_retry(record: logging.LogRecord) -> None:
    retrier = _current.get()
    if retrier not in _running:
        # A thread that the target started has no context. Charge the newest trial, so that the
        # run's total is still right.
        retrier = next(reversed(list(_running)), None)
    if retrier is not None:
        waits = (value for value in record.args or () if isinstance(value, float))
        retrier.note_sdk_retry(_cause(), next(waits, 0.0))


def _follow_request(line: str, retrier: Retrier) -> None:
    """Tell `retrier` that a request was sent or answered, naming it by the SDK's waiting frame.

    A request that we cancel stays unanswered, so that the stall can be seen afterwards.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    if (sender := next(filter(is_in_client, frames), None)) is None:
        return
    if ".started" in line:
        retrier.sent(id(sender))
    elif _ENDED_BY_THE_NETWORK.match(line):
        retrier.answered(id(sender))


@contextmanager
def counting_sdk_retries() -> Iterator[None]:
    levels = dict.fromkeys(_SDK_LOGGERS, logging.INFO) | dict.fromkeys(_HTTP_LOGGERS, logging.DEBUG)
    watched = [
        (logger, logger.level, _Watcher(logger.getEffectiveLevel()))
        for logger in map(logging.getLogger, levels)
    ]
    disabled_up_to = logging.root.manager.disable
    logging.disable(min(disabled_up_to, logging.DEBUG))
    for logger, _, watcher in watched:
        logger.disabled = False
        logger.setLevel(min(levels[logger.name], logger.getEffectiveLevel()))
        logger.addFilter(watcher)
    try:
        yield
    finally:
        logging.disable(disabled_up_to)
        for logger, level, watcher in watched:
            logger.removeFilter(watcher)
            logger.setLevel(level)


def _cause() -> Fault:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_sleep_for_retry":
        frame = frame.f_back
    status = getattr(frame.f_locals.get("response") if frame else None, "status_code", None)
    handled = sys.exception()
    status = status or getattr(getattr(handled, "response", None), "status_code", None)
    if isinstance(status, int) and status >= 400:
        return Fault(kind_of_status(status) or OTHER, f"HTTP {status}")
    fault = classify(handled) if handled else None
    return fault or Fault(OTHER, "The SDK did not say why.")
