"""Read a server's error reply, by its body as well as its status, whichever client got it.

Messages are matched from their start, since a provider may quote the input further on.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from nofluke.retry.kinds import (
    AUTHENTICATION,
    MISSING_MODEL,
    OTHER,
    QUOTA,
    RATE_LIMIT,
    SERVER_ERROR,
    TIMEOUT,
)

QUOTA_CODES = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "billing_error",
    "budget_exceeded",
}
# Codes and messages that mean the same under any status. Codes are compared in lower case.
_DECISIVE_CODES = {
    **dict.fromkeys(QUOTA_CODES, QUOTA),
    **dict.fromkeys(("api_key_invalid", "invalid_api_key"), AUTHENTICATION),
    **dict.fromkeys(
        ("model_not_found", "deploymentnotfound", "model_decommissioned", "invalid_model"),
        MISSING_MODEL,
    ),
}
_DECISIVE_MESSAGES = {
    QUOTA: re.compile(
        r"Your credit balance is too low|You have reached your specified (\w+ )?API usage limits"
    ),
    AUTHENTICATION: re.compile(
        r"API key (not valid|expired)|(Incorrect|Invalid) API key|Please pass a valid API key", re.I
    ),
    MISSING_MODEL: re.compile(
        r"(The )?model \S+ (does not exist|not found)|Model Not Exist|Invalid model\b"
        r"|invalid model ID|\S+ is not a valid model ID|The provided model identifier is invalid",
        re.I,
    ),
}
# Codes that classify an error with no status of its own, as in a 200 reply or a stream.
_BY_CODE = {
    "rate_limit_error": RATE_LIMIT,
    "rate_limit_exceeded": RATE_LIMIT,
    "resource_exhausted": RATE_LIMIT,
    "slow_down": RATE_LIMIT,
    "overloaded_error": SERVER_ERROR,
    "api_error": SERVER_ERROR,
    "server_error": SERVER_ERROR,
    "timeout_error": TIMEOUT,
    "authentication_error": AUTHENTICATION,
}
_BY_AWS_CODE = {
    "throttlingexception": RATE_LIMIT,
    "serviceunavailableexception": SERVER_ERROR,
    "internalserverexception": SERVER_ERROR,
    "modelnotreadyexception": SERVER_ERROR,
    "modelstreamerrorexception": SERVER_ERROR,
    "modeltimeoutexception": TIMEOUT,
    "servicequotaexceededexception": QUOTA,
    "unrecognizedclientexception": AUTHENTICATION,
    "expiredtokenexception": AUTHENTICATION,
}
_BY_STATUS = {401: AUTHENTICATION, 402: QUOTA, 408: TIMEOUT, 429: RATE_LIMIT}
_FILTER_CODES = {
    "content_filter",
    "content_policy_violation",
    "responsibleaipolicyviolation",
    "moderation_blocked",
    "data_inspection_failed",
}
_FILTER_MESSAGE = re.compile(
    r"Output blocked by content filtering|Invalid prompt: your prompt was flagged"
    r"|Content Exists Risk|Content violates usage guidelines"
)
_ABOUT_A_MODEL = re.compile(r"\b(model|deployment)s?\b", re.I)
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d{1,12})?) ?(ms|millis|s|m|h)")
_WAIT_IN_WORDS = re.compile(
    r"(?:try again|retry) (?:in|after) ((?:[\d.]{1,22} ?(?:ms|millis|s|m|h)){1,3})", re.I
)


class Response(NamedTuple):
    """An error reply. `status` is None inside a stream, and a JSON `body` is already parsed."""

    status: int | None
    body: Any
    headers: Mapping[str, str]
    from_model_api: bool

    @property
    def errors(self) -> list[dict[str, Any]]:
        """The body's error object, then the upstream provider's if a router quotes one."""
        error = _error_in(self.body)
        metadata = error.get("metadata")
        raw = metadata.get("raw") if isinstance(metadata, dict) else None
        return [error, _error_in(parsed(raw))] if raw else [error]

    @property
    def codes(self) -> list[str]:
        return [str(code).lower() for error in self.errors for code in _codes(error) if code]

    @property
    def message(self) -> str:
        return str(self.errors[0].get("message") or "")[:2000]


def parsed(body: Any) -> Any:
    if isinstance(body, str | bytes):
        with suppress(ValueError, RecursionError):
            return json.loads(body)
    return body


def kind_of_status(status: int, *, model_api: bool = True) -> str | None:
    """The kind of fault for a status. 403 and 409 are faults only if a model API sent them."""
    if model_api and status in (403, 409):
        return AUTHENTICATION if status == 403 else SERVER_ERROR
    return SERVER_ERROR if 500 <= status <= 599 else _BY_STATUS.get(status)


def is_filtered(response: Response) -> bool:
    """Whether a content filter refused this one input."""
    metadata = response.errors[0].get("metadata")
    return bool(
        _FILTER_CODES.intersection(response.codes)
        or _FILTER_MESSAGE.match(response.message)
        or (isinstance(metadata, dict) and "flagged_input" in metadata)
    )


def kind_by_body(response: Response) -> str | None:
    """The kind of fault, if the body has a code or message that overrules the status."""
    if kind := next((_DECISIVE_CODES[c] for c in response.codes if c in _DECISIVE_CODES), None):
        return kind
    violations = (v for d in _details(response.errors[0]) for v in _objects(d.get("violations")))
    if any("PerDay" in str(violation.get("quotaId")) for violation in violations):
        return QUOTA
    message = response.message
    return next((kind for kind, words in _DECISIVE_MESSAGES.items() if words.match(message)), None)


def kind_of_response(response: Response) -> str | None:
    status, codes = response.status, response.codes
    if kind := kind_by_body(response) or next(filter(None, map(_BY_AWS_CODE.get, codes)), None):
        return kind
    if status is None or status < 300:
        embedded = [int(code) for code in codes if code.isdecimal() and len(code) == 3]
        if not embedded:
            return next((_BY_CODE[code] for code in codes if code in _BY_CODE), None)
        status = embedded[0]
    if status == 404 and response.from_model_api and _ABOUT_A_MODEL.search(response.message):
        return MISSING_MODEL
    asked_to_retry = response.headers.get("x-should-retry") == "true"
    by_status = kind_of_status(status, model_api=response.from_model_api)
    return by_status or (OTHER if asked_to_retry else None)


def wait_asked_for(response: Response, now: float) -> float | None:
    """The seconds that the server asks us to wait, from the headers or else from the body."""
    headers: Any = response.headers
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(TypeError, ValueError):
            return max(0.0, float(headers.get(name)) / scale)
    with suppress(TypeError, ValueError):
        from email.utils import parsedate_to_datetime

        return max(0.0, float(parsedate_to_datetime(headers.get("retry-after")).timestamp()) - now)
    waits = (seconds_in(wait) for error in response.errors for wait in _waits(error))
    return next((wait for wait in waits if wait is not None), None)


def seconds_in(given: Any) -> float | None:
    """Read seconds from a number, or from text such as "6s", "1m2.5s", "250ms" or "6 seconds"."""
    with suppress(TypeError, ValueError, OverflowError):
        return max(0.0, float(given))
    amounts = _AMOUNT.findall(given.lower()) if isinstance(given, str) else []
    seconds = [float(number) * _UNITS.get(unit, _UNITS["ms"]) for number, unit in amounts]
    return sum(seconds) if seconds else None


def _waits(error: dict[str, Any]) -> Iterator[Any]:
    yield from (detail.get("retryDelay") for detail in _details(error))
    for holder in (error, *_objects(error.get("metadata"))):
        yield from map(holder.get, ("retry_after", "retry_after_seconds", "retryAfter"))
    yield from _WAIT_IN_WORDS.findall(str(error.get("message"))[:2000])


def _error_in(body: Any) -> dict[str, Any]:
    """The error object of a body. Google wraps it in a list, and some servers send bare text."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, str):
        return {"message": body}
    if not isinstance(body, dict):
        return {}
    error = body.get("error") or body
    return error if isinstance(error, dict) else body | {"message": error}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, dict)]


def _details(error: dict[str, Any]) -> list[dict[str, Any]]:
    return _objects(error.get("details"))


def _codes(error: dict[str, Any]) -> Iterator[Any]:
    for detail in _details(error):
        yield detail.get("error_code") or detail.get("reason")
    yield from (error.get("code"), error.get("type"), error.get("status"))
    yield from (inner.get("code") for inner in _objects(error.get("innererror")))
