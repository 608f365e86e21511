"""How an attempt ended, judged from what a report kept of its exception.

Only the exception's type, its HTTP status and its error code mark a transport fault. The text of an
assertion or of a wrong answer never does, since it may quote anything.

`retry/faults.py` judges live exceptions, by their package and ancestors. A report keeps only a
bare name, in any language, so the table here is another one.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nofluke.model.trial import Outcome
from nofluke.retry.faults import says_no_key
from nofluke.retry.kinds import (
    AUTHENTICATION,
    CONNECTION,
    MISSING_KEY,
    OTHER,
    QUOTA,
    RATE_LIMIT,
    SERVER_ERROR,
    TIMEOUT,
)
from nofluke.retry.responses import QUOTA_CODES, kind_of_status

# A bare TimeoutError is not here: test runners raise it for a test that overran, which has failed.
_BY_TYPE = {
    name: kind
    for kind, names in {
        RATE_LIMIT: "RateLimitError RateLimitException ThrottlingException ApiRateLimitError "
        "ModelRateLimitError OpenAIRateLimitError AnthropicRateLimitError",
        SERVER_ERROR: "InternalServerError InternalServerException ServiceUnavailableError "
        "ServiceUnavailableException OverloadedError BadGatewayError ModelServerError "
        "ModelOverloadedError ModelUnavailableError ApiInternalServerError ApiOverloadedError",
        TIMEOUT: "APITimeoutError APIConnectionTimeoutError ReadTimeout ConnectTimeout "
        "WriteTimeout PoolTimeout ReadTimeoutError ConnectTimeoutError ServerTimeoutError "
        "SocketTimeoutError SocketTimeoutException HttpTimeoutException HeadersTimeoutError "
        "BodyTimeoutError ModelTimeoutError OpenAITimeoutError ApiResponseStalledError",
        CONNECTION: "APIConnectionError ConnectionError ConnectionResetError ConnectError "
        "ConnectionRefusedError ConnectionAbortedError BrokenPipeError ReadError WriteError "
        "RemoteProtocolError RemoteDisconnected IncompleteRead ChunkedEncodingError "
        "ClientConnectorError ClientOSError ClientPayloadError ServerDisconnectedError "
        "EndpointConnectionError ConnectException SocketException UnknownHostException "
        "SocketError ModelConnectionError OpenAIConnectionError ApiConnectionError "
        "ApiConnectionClosedError NetworkConnectionError",
        OTHER: "TransportError",
        AUTHENTICATION: "AuthenticationError",
    }.items()
    for name in names.split()
}
_BY_NODE_CODE = {
    **dict.fromkeys(["ECONNRESET", "ECONNREFUSED", "EAI_AGAIN", "UND_ERR_SOCKET"], CONNECTION),
    **dict.fromkeys(["ETIMEDOUT", "UND_ERR_CONNECT_TIMEOUT", "UND_ERR_HEADERS_TIMEOUT"], TIMEOUT),
}
_LEADING_TYPE = re.compile(r"([A-Za-z_$][\w.$]{0,200})(?: \[\w+\])?(?::\s+|\(['\"]?|$)")
_ASSERTION = re.compile(r"assert|expectation|comparisonfailure|^failed$", re.IGNORECASE)
_HTTP_TYPE = re.compile(r"HTTP|Status|Response|API|Axios", re.IGNORECASE)
# How the OpenAI and Anthropic SDKs begin a message, in Python and in JavaScript.
_SDK_STATUS = re.compile(
    r"Error code: ([45]\d\d)\b"
    r"|([45]\d\d) (?:\{|[a-z]+_[a-z_]+\b|status code|Rate limit|Too Many Requests|Overloaded"
    r"|Internal Server Error|Bad Gateway|Service Unavailable|Gateway Timeout)"
)
_HTTP_STATUS = re.compile(
    r"(?:(?:Client|Server) error '|HTTP Error |status_code: |Request failed with status code )?"
    r"([45]\d\d)\b"
)
# The JavaScript SDKs name all their errors Error, so they are recognised by the top stack frame.
_SDK_FRAME = re.compile(r"node_modules[/\\](?:openai|@anthropic-ai[/\\]sdk)[/\\]")
_FRAME = re.compile(r"^[ \t]+(?:at|\u276f) .*", re.MULTILINE)
_SDK_TYPES = {"Connection error.": "APIConnectionError", "Request timed out.": "APITimeoutError"}
_NODE_CODE = re.compile(r"(?:connect|read|write|getaddrinfo) (E[A-Z_]+)\b")


class AttemptEnd(NamedTuple):
    """How one attempt ended.

    `outcome` is None if the file shows only that the attempt did not pass. `fault` is the kind of
    transport fault, if it was one.
    """

    outcome: Outcome | None
    message: str | None = None
    fault: str | None = None


PASSED = AttemptEnd("pass")
UNKNOWN = AttemptEnd(None, "The report shows that this attempt was retried, and not why.")


def ending_of(
    text: str,
    *,
    type_name: str | None = None,
    status: int | None = None,
    code: str | None = None,
    trace: str | None = None,
    otherwise: Outcome = "fail",
) -> AttemptEnd:
    """Classify an exception from its text, and whatever else the report kept.

    `otherwise` is the outcome for an exception that is neither an assertion nor a provider's error.
    Pass what the tool itself calls it.
    """
    text = text.strip()
    name, body = _split(text, type_name)
    message = f"{type_name}: {text}" if type_name and not text.startswith(type_name) else text
    if _ASSERTION.search(name) or body.startswith("assert "):
        return AttemptEnd("fail", message)
    if says_no_key(f"{name}: {body}".partition("\n")[0]):
        return AttemptEnd("error", message, MISSING_KEY)
    name = _javascript_type(name, body, trace or text)
    status = status or _status(name, body)
    if not code and (node_code := _NODE_CODE.match(body)):
        code = node_code[1]
    kind = _BY_TYPE.get(name) or _BY_NODE_CODE.get(code or "") or kind_of_status(status or 0)
    if kind and (code in QUOTA_CODES or any(spent in body for spent in QUOTA_CODES)):
        kind = QUOTA
    if kind or (status and 400 <= status <= 599):
        return AttemptEnd("error", message, None if kind in (AUTHENTICATION, QUOTA) else kind)
    return AttemptEnd(otherwise, message)


def _split(text: str, type_name: str | None) -> tuple[str, str]:
    """The exception's class name without its module, and the message that follows."""
    leading = _LEADING_TYPE.match(text)
    if leading and (not type_name or leading[1] == type_name):
        type_name, text = leading[1], text[leading.end() :]
    return (type_name or "").rpartition(".")[2], text[:2000]


def _javascript_type(name: str, body: str, trace: str) -> str:
    first_line = body.partition("\n")[0]
    if (name, first_line) == ("TypeError", "fetch failed"):
        return "ConnectionError"
    if name == "Error" and (frame := _FRAME.search(trace)) and _SDK_FRAME.search(frame[0]):
        return _SDK_TYPES.get(first_line, "APIError")
    return name


def _status(name: str, body: str) -> int | None:
    if name and (found := _SDK_STATUS.match(body)):
        return int(found[1] or found[2])
    if _HTTP_TYPE.search(name) and (found := _HTTP_STATUS.match(body)):
        return int(found[1])
    return None


def worst(endings: Sequence[AttemptEnd]) -> AttemptEnd:
    """Choose one ending for an attempt that left several. A failure outranks an error."""
    return min(endings, key=lambda e: (e.outcome != "fail", e.outcome == "pass", bool(e.fault)))
