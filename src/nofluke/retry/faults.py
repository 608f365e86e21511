"""Tell which exceptions are faults of the transport or the set-up, and not the target's answer.

A fault is known by its type, status and body, and by where it was raised. The wording of an
assertion or of the target's own exception never counts. No client library is imported: their
exceptions are matched by name.
"""

import ast
import re
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from nofluke.formats.mask import masked
from nofluke.model.words import shortened
from nofluke.retry.kinds import (
    AUTHENTICATION,
    CLIENT_SETUP,
    CONNECTION,
    MISSING_KEY,
    MISSING_MODEL,
    OTHER,
    QUOTA,
    RATE_LIMIT,
    SERVER_ERROR,
    STOP_THE_RUN,
    TIMEOUT,
)
from nofluke.retry.responses import (
    Response,
    is_filtered,
    kind_by_body,
    kind_of_response,
    parsed,
    wait_asked_for,
)

_LONGEST_CHAIN = 10

# An exception from one of these packages that has a status or a body came from a model API.
_MODEL_CLIENTS = {
    *("nofluke", "openai", "anthropic", "google", "groq", "mistralai", "ollama", "cohere"),
    *("together", "cerebras", "litellm", "pydantic_ai", "langchain_core"),
}
_HTTP_ERRORS = {
    "aiohttp.ClientResponseError",
    "httpx.HTTPStatusError",
    "httpx2.HTTPStatusError",
    "requests.HTTPError",
    "urllib.HTTPError",
}
_SDKS = ("openai", "anthropic", "groq")

# The kind of fault for each exception, named by its top-level package and class. The nearest listed
# ancestor decides. None marks an error that no retry can mend.
_BY_TYPE: dict[str, str | None] = {
    "nofluke.TransportError": OTHER,
    "nofluke.BrokenHttpError": CONNECTION,
    "nofluke.UnusableAddressError": CLIENT_SETUP,
    "nofluke.MissingKeyError": MISSING_KEY,
    "builtins.TimeoutError": TIMEOUT,
    "builtins.ConnectionError": CONNECTION,
    "socket.gaierror": CONNECTION,
    "ssl.SSLEOFError": CONNECTION,
    "http.IncompleteRead": CONNECTION,
    "http.BadStatusLine": CONNECTION,
    "http.LineTooLong": CONNECTION,
    "asyncio.IncompleteReadError": CONNECTION,
    "aiohttp.ClientSSLError": None,
    "aiohttp.ServerTimeoutError": TIMEOUT,
    "aiohttp.ClientConnectionError": CONNECTION,
    "aiohttp.ClientPayloadError": CONNECTION,
    "aiohttp.HttpProcessingError": CONNECTION,
    "requests.SSLError": None,
    "requests.ConnectTimeout": TIMEOUT,
    "requests.Timeout": TIMEOUT,
    "requests.ConnectionError": CONNECTION,
    "requests.ChunkedEncodingError": CONNECTION,
    "requests.ContentDecodingError": CONNECTION,
    "urllib3.NewConnectionError": CONNECTION,
    "urllib3.TimeoutError": TIMEOUT,
    "urllib3.ProtocolError": CONNECTION,
    "botocore.SSLError": None,
    "botocore.ConnectTimeoutError": TIMEOUT,
    "botocore.ReadTimeoutError": TIMEOUT,
    "botocore.ConnectionError": CONNECTION,
    "botocore.HTTPClientError": CONNECTION,
    "botocore.NoCredentialsError": MISSING_KEY,
    "botocore.PartialCredentialsError": MISSING_KEY,
    "botocore.NoRegionError": CLIENT_SETUP,
    "google.DefaultCredentialsError": MISSING_KEY,
    "mistralai.NoResponseError": CONNECTION,
    "litellm.APIConnectionError": None,  # litellm raises this for any error that it cannot map.
    "litellm.BudgetExceededError": QUOTA,
    "langchain_core.IncompleteStreamError": CONNECTION,
    "langchain_core.ModelAPIError": SERVER_ERROR,
    "pydantic_ai.ModelQuotaExceededError": QUOTA,
    "pydantic_ai.ModelUnavailableError": SERVER_ERROR,
    "pydantic_ai.ModelServerError": SERVER_ERROR,
    "pydantic_ai.ModelEmptyResponseError": SERVER_ERROR,
    "pydantic_ai.ModelRequestTimeout": TIMEOUT,
    **{f"{sdk}.APITimeoutError": TIMEOUT for sdk in _SDKS},
    **{f"{sdk}.APIConnectionError": CONNECTION for sdk in _SDKS},
    **{
        f"{framework}.Model{name}Error": kind
        for framework in ("langchain_core", "pydantic_ai")
        for name, kind in (
            ("RateLimit", RATE_LIMIT),
            ("Connection", CONNECTION),
            ("Timeout", TIMEOUT),
            ("Authentication", AUTHENTICATION),
            ("NotFound", MISSING_MODEL),
        )
    },
    **{
        f"{library}.{name}": kind
        for library in ("httpx", "httpx2")
        for name, kind in (
            ("TimeoutException", TIMEOUT),
            ("NetworkError", CONNECTION),
            ("RemoteProtocolError", CONNECTION),
            ("DecodingError", CONNECTION),
            ("UnsupportedProtocol", None),
            ("LocalProtocolError", None),
        )
    },
}
_FILTER_TYPES = {
    "litellm.ContentPolicyViolationError",
    "openai.ContentFilterFinishReasonError",
    "pydantic_ai.ContentFilterError",
    "langchain_core.ModelRefusalError",
}

# How each client's message starts when it was given no key.
_NO_KEY = re.compile(
    r"[\"']*(Missing credentials|Could not resolve authentication method"
    r"|The api_key client option must be set|Missing (\w+ ){0,3}API key|No API key was provided"
    r"|Set the `\w+_API_KEY` environment variable|Illegal header value b'Bearer '"
    r"|The \w+_API_KEY environment variable is missing)",
    re.I,
)
_KEY_VARIABLE = re.compile(r"[A-Z0-9_]*(API_?KEY|_KEY|_TOKEN)")
_NO_KEY_LINE = re.compile(
    rf"^[\w.]{{0,100}}Error: {_NO_KEY.pattern}.*|^KeyError: '\w+_API_KEY'$", re.I | re.MULTILINE
)
_CLIENT_CONSTRUCTOR = re.compile(
    r"\w*(Client|Provider|OpenAI|Anthropic|Groq|Mistral|Together|Cerebras)\w*\.__init__"
)


class TransportError(Exception):
    """Raise this from a target to say that a request gave no result, and may be retried."""

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ResponseError(Exception):
    """The chat target got a reply that holds no answer."""

    def __init__(self, message: str, status: int, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status, self.body, self.headers = status, body, headers


class BrokenHttpError(Exception):
    """The chat target got a reply that is not valid HTTP."""


class UnusableAddressError(Exception):
    """The chat target's request cannot get through, as with a bad certificate or proxy."""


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
    """The fault behind `error`, or None if the target itself failed or its input was filtered.

    `also` holds the user's patterns for further errors to retry.
    """
    if filter_behind(error):
        return None
    for link in _chain(error):
        if isinstance(link, ExceptionGroup):
            faults = [classify(member, also, now) for member in link.exceptions]
            return faults[0] if all(faults) else None
        if (original := _behind_litellm(link)) and (fault := classify(original, (), now)):
            return fault._replace(message=describe(link))
        response = _response(link)
        if kind := _kind(link, response) or _also_kind(link, also):
            told_not_to = bool(response and response.headers.get("x-should-retry") == "false")
            return Fault(kind, describe(link), _retry_after(link, now()), told_not_to)
    return None


def filter_behind(error: BaseException) -> str | None:
    """The provider's message, if `error` says that its content filter refused the request."""
    for link in _chain(error):
        response = _response(_behind_litellm(link) or link)
        if _FILTER_TYPES.intersection(_type_names(link)) or (response and is_filtered(response)):
            return describe(link)
    return None


def says_no_key(printed: str) -> str | None:
    """The line of a traceback or report in which a client says that it has no key."""
    found = _NO_KEY_LINE.search(printed)
    return found[0].strip() if found else None


def _is_in_client(frame: FrameType) -> bool:
    """Whether a stack frame belongs to a model's client library."""
    package = _package_of_frame(frame)
    return package != "nofluke" and package in _MODEL_CLIENTS


def _chain(error: BaseException) -> Iterator[Exception]:
    """Yield `error` and its causes, as `raise ... from` links them, stopping at an assertion.

    An exception that merely came up while another was being handled is not followed.
    """
    link: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if isinstance(link, AssertionError) or not isinstance(link, Exception):
            return
        yield link
        reason = getattr(link, "reason", None)
        link = link.__cause__ or (reason if isinstance(reason, BaseException) else None)


def _kind(error: BaseException, response: Response | None) -> str | None:
    with suppress(Exception):
        if kind := _kind_of_setup_error(error):
            return kind
    name = next((name for name in _type_names(error) if name in _BY_TYPE), None)
    if name is None:
        return response and (kind_of_response(response) or _kind_for_chat_target(error, response))
    if name.endswith(".APIConnectionError") and _BY_TYPE[name]:
        if _has_malformed_key(error):
            return AUTHENTICATION
        # The SDKs call a malformed header or address a connection error too.
        if error.__cause__ and _is_permanent(error.__cause__):
            return _kind_of_setup_error(error.__cause__) or CLIENT_SETUP
    return (response and kind_by_body(response)) or _BY_TYPE[name]


def _kind_for_chat_target(error: BaseException, response: Response) -> str | None:
    """Classify a bad reply to the chat target. Its one address is the same for every trial."""
    if not isinstance(error, ResponseError):
        return None
    if error.status < 300:
        has_code = isinstance(error.body, dict) and error.body.get("error") and response.codes
        return None if has_code else SERVER_ERROR
    if error.status == 404:
        return MISSING_MODEL
    return CLIENT_SETUP if error.status < 400 or error.status in (405, 407) else None


def _is_permanent(error: BaseException) -> bool:
    return any(name in _BY_TYPE and _BY_TYPE[name] is None for name in _type_names(error))


def _also_kind(error: BaseException, also: Sequence[str]) -> str | None:
    if not also:
        return None
    _, colon, text = describe(error).partition(":")
    kinds = [kind for kind in type(error).__mro__ if kind not in Exception.__mro__]
    labels = [f"{kind.__name__}{colon}{text}" for kind in kinds or [type(error)]]
    return OTHER if any(re.search(rule, label) for rule in also for label in labels) else None


def _retry_after(error: BaseException, now: float) -> float | None:
    """The wait that the server asked for. The causes are searched, since a wrapper may drop it."""
    for link in _chain(error):
        # Users may pass the header's raw text as `retry_after`, so it is parsed as a header.
        given = Response(None, None, {"retry-after": getattr(link, "retry_after", "")}, False)
        for response in filter(None, (given, _response(link))):
            if (wait := wait_asked_for(response, now)) is not None:
                return wait
    return None


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _type_names(error: BaseException) -> list[str]:
    return [f"{_package_of(kind.__module__)}.{kind.__name__}" for kind in type(error).__mro__]


def _response(error: BaseException) -> Response | None:
    """The server's reply that `error` reports, if it reports one."""
    # Any attribute of an unknown exception may be a property that raises.
    with suppress(Exception):
        return _read_response(error)
    return None


def _read_response(error: BaseException) -> Response | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "botocore.ClientError" in _type_names(error):
        said, about = response.get("Error", {}), response.get("ResponseMetadata", {})
        body = {"code": said.get("Code"), "message": said.get("Message")}
        return Response(about.get("HTTPStatusCode"), body, about.get("HTTPHeaders", {}), False)
    if (body := _wrapped_body(error)) is not None:
        return Response(None, body, {}, True)
    names, status = _type_names(error), _status(error)
    from_model_api = not _MODEL_CLIENTS.isdisjoint(map(_package_of, names))
    # A web framework's exceptions have a status too, but they are the target's own answer.
    was_received = any(hasattr(error, name) for name in ("body", "response", "raw_response"))
    is_reply = isinstance(getattr(error, "status_code", None), int) and was_received
    if not (from_model_api or is_reply or status == 429 or _HTTP_ERRORS.intersection(names)):
        return None
    headers = getattr(response, "headers", None) or getattr(error, "headers", None)
    lowered = {str(name).lower(): headers[name] for name in headers or ()}  # type: ignore[index]
    return Response(status, _body(error), lowered, from_model_api)


def _behind_litellm(error: BaseException) -> BaseException | None:
    """The original error that litellm replaced with one of its own.

    litellm drops the original's class and body, and raises without `from`.
    """
    link: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if link is None or _package_of(type(link).__module__) != "litellm":
            break
        link = link.__cause__ or link.__context__
        if link and "httpx.HTTPStatusError" in _type_names(link):
            break
    is_its_own = link is not None and link is not error and "litellm" in _packages_passed(link)
    return link if is_its_own else None


def _kind_of_setup_error(error: BaseException) -> str | None:
    """The kind of fault, if the client had no key or could not be built, and so sent nothing."""
    frames = _frames(error)
    if isinstance(error, KeyError):
        is_lookup = bool(frames) and frames[-1].f_code.co_qualname == "_Environ.__getitem__"
        return MISSING_KEY if is_lookup and _KEY_VARIABLE.fullmatch(str(error.args[0])) else None
    inside = [frame for frame in frames if _is_in_client(frame)]
    may_lack_key = inside or _type_names(error)[0].endswith("LocalProtocolError")
    if may_lack_key and _NO_KEY.match(str(error).removeprefix(f"litellm.{type(error).__name__}: ")):
        return MISSING_KEY
    is_building = any(_CLIENT_CONSTRUCTOR.fullmatch(frame.f_code.co_qualname) for frame in inside)
    return CLIENT_SETUP if is_building else None


def _has_malformed_key(error: BaseException) -> bool:
    headers = getattr(getattr(error, "request", None), "headers", {})
    return not all(str(value).isprintable() for value in headers.values())


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _package_of_frame(frame: FrameType) -> str:
    return _package_of(str(frame.f_globals.get("__name__")))


def _packages_passed(error: BaseException) -> list[str]:
    return list(map(_package_of_frame, _frames(error)))


def _wrapped_body(error: BaseException) -> Any:
    """The error body of a 200 reply, which LangChain and the Agents SDK wrap in an exception."""
    if type(error) is ValueError and error.args and isinstance(error.args[0], dict):
        raised_in = _packages_passed(error)[-1:]
        return error.args[0] if raised_in and raised_in[0].startswith("langchain") else None
    if "agents.ModelBehaviorError" in _type_names(error):
        said, brace, rest = str(error)[:10_000].partition("{")
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return ast.literal_eval(brace + rest) if "has no choices" in said else None
    return None


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    found = [getattr(error, name, None) for name in ("status_code", "status")]
    if not any(isinstance(value, int) for value in found):
        found = [getattr(response, "status_code", None), getattr(error, "code", None)]
    return next((value for value in found if isinstance(value, int)), None)


def _body(error: BaseException) -> Any:
    """The reply's body, which ollama keeps in `error`, and google-genai in `details`."""
    for name in ("body", "error", "details"):
        if isinstance(body := getattr(error, name, None), str | bytes | dict | list) and body:
            return parsed(body)
    # This raises if the body was streamed and never read.
    with suppress(Exception):
        return error.response.json()  # type: ignore[attr-defined]
    return None
