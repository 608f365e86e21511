"""Which exceptions are faults of the transport or the set-up, and not the target's answer.

They are told by type, status and body, and by where they were raised. What an assertion or the
target's own exception happens to say never counts.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from nofluke.formats.masking import masked
from nofluke.model.words import shortened
from nofluke.retry.clients import (
    BY_TYPE,
    FILTER_TYPES,
    behind_litellm,
    has_malformed_key,
    kind_of_setup_error,
    response_in,
    type_names,
)
from nofluke.retry.kinds import (
    AUTHENTICATION,
    CLIENT_SETUP,
    MISSING_MODEL,
    OTHER,
    SERVER_ERROR,
    STOP_THE_RUN,
)
from nofluke.retry.responses import (
    Response,
    is_filtered,
    kind_by_body,
    kind_of_response,
    wait_asked_for,
)

_LONGEST_CHAIN = 10


class TransportError(Exception):
    """Raise this from a target to say that a request gave no result, and may be retried."""

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ResponseError(Exception):
    """A built-in target's reply that holds no answer."""

    def __init__(self, message: str, status: int, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status, self.body, self.headers = status, body, headers


class BrokenHttpError(Exception):
    """A built-in target got something that is not HTTP."""


class UnusableAddressError(Exception):
    """A built-in target's request cannot get through, as with a bad certificate or proxy."""


class MissingKeyError(Exception):
    """A command ended because its client had no key."""


class Fault(NamedTuple):
    kind: str
    message: str
    retry_after: float | None = None
    told_not_to_retry: bool = False

    @property
    def stops_run(self) -> bool:
        return self.kind in STOP_THE_RUN


def describe(error: BaseException) -> str:
    try:
        text = shortened(masked(str(error)), 2000)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def classify(
    error: BaseException, also: Sequence[str] = (), now: Callable[[], float] = time.time
) -> Fault | None:
    """The fault behind `error`, or None where the target went wrong or its input was filtered."""
    if filter_behind(error):
        return None
    for link in _chain(error):
        if isinstance(link, ExceptionGroup):
            faults = [classify(member, also, now) for member in link.exceptions]
            return faults[0] if all(faults) else None
        if (original := behind_litellm(link)) and (fault := classify(original, (), now)):
            return fault._replace(message=describe(link))
        response = _response(link)
        if kind := _kind(link, response) or _also_kind(link, also):
            told_not_to = bool(response and response.headers.get("x-should-retry") == "false")
            return Fault(kind, describe(link), _retry_after(link, now()), told_not_to)
    return None


def filter_behind(error: BaseException) -> str | None:
    """What the provider said, where its content filter refused the input or the output."""
    for link in _chain(error):
        response = _response(behind_litellm(link) or link)
        if FILTER_TYPES.intersection(type_names(link)) or (response and is_filtered(response)):
            return describe(link)
    return None


def _chain(error: BaseException) -> Iterator[Exception]:
    """Follows `raise ... from`, but never past an assertion.

    An exception that merely came up while another was being handled is not followed.
    """
    link: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if isinstance(link, AssertionError) or not isinstance(link, Exception):
            return
        yield link
        reason = getattr(link, "reason", None)
        link = link.__cause__ or (reason if isinstance(reason, BaseException) else None)


def _response(error: BaseException) -> Response | None:
    # Any attribute of an exception that we do not know may be a property that raises.
    with suppress(Exception):
        return response_in(error)
    return None


def _kind(error: BaseException, response: Response | None) -> str | None:
    with suppress(Exception):
        if kind := kind_of_setup_error(error):
            return kind
    name = next((name for name in type_names(error) if name in BY_TYPE), None)
    if name is None:
        return response and (kind_of_response(response) or _kind_at_our_target(error, response))
    if name.endswith(".APIConnectionError") and BY_TYPE[name]:
        if has_malformed_key(error):
            return AUTHENTICATION
        # The SDKs call a malformed header or address a connection error too.
        if error.__cause__ and _is_permanent(error.__cause__):
            return kind_of_setup_error(error.__cause__) or CLIENT_SETUP
    return (response and kind_by_body(response)) or BY_TYPE[name]


def _kind_at_our_target(error: BaseException, response: Response) -> str | None:
    """A built-in target has one address, so what is wrong with it is wrong for every trial."""
    if not isinstance(error, ResponseError):
        return None
    if error.status < 300:
        has_code = isinstance(error.body, dict) and error.body.get("error") and response.codes
        return None if has_code else SERVER_ERROR
    if error.status == 404:
        return MISSING_MODEL
    return CLIENT_SETUP if error.status < 400 or error.status in (405, 407) else None


def _is_permanent(error: BaseException) -> bool:
    return any(name in BY_TYPE and BY_TYPE[name] is None for name in type_names(error))


def _also_kind(error: BaseException, also: Sequence[str]) -> str | None:
    if not also:
        return None
    _, colon, text = describe(error).partition(":")
    kinds = [kind for kind in type(error).__mro__ if kind not in Exception.__mro__]
    labels = [f"{kind.__name__}{colon}{text}" for kind in kinds or [type(error)]]
    return OTHER if any(re.search(rule, label) for rule in also for label in labels) else None


def _retry_after(error: BaseException, now: float) -> float | None:
    """A wrapper may have dropped the wait that the error behind it holds."""
    for link in _chain(error):
        # People hand a TransportError the header's own text.
        given = Response(None, None, {"retry-after": getattr(link, "retry_after", "")}, False)
        for response in filter(None, (given, _response(link))):
            if (wait := wait_asked_for(response, now)) is not None:
                return wait
    return None
