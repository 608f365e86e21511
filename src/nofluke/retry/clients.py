"""What each client library's exceptions hold. None of the libraries is imported."""

import ast
import re
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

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
    TIMEOUT,
)
from nofluke.retry.responses import Response, parsed

# Top-level packages. Any exception of theirs that has a status or a body came from a model API.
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

# Keyed by top-level package and class name. The nearest ancestor decides, and None is permanent.
BY_TYPE: dict[str, str | None] = {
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
    "litellm.APIConnectionError": None,  # its catch-all for errors that it cannot map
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
FILTER_TYPES = {
    "litellm.ContentPolicyViolationError",
    "openai.ContentFilterFinishReasonError",
    "pydantic_ai.ContentFilterError",
    "langchain_core.ModelRefusalError",
}

# How the clients say that they were given no key, from the start of the message.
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


def package_of(module: str) -> str:
    return module.partition(".")[0]


def type_names(error: BaseException) -> list[str]:
    return [f"{package_of(kind.__module__)}.{kind.__name__}" for kind in type(error).__mro__]


def response_in(error: BaseException) -> Response | None:
    """The server's reply that `error` stands for, if it stands for one."""
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "botocore.ClientError" in type_names(error):
        said, about = response.get("Error", {}), response.get("ResponseMetadata", {})
        body = {"code": said.get("Code"), "message": said.get("Message")}
        return Response(about.get("HTTPStatusCode"), body, about.get("HTTPHeaders", {}), False)
    if (body := _wrapped_body(error)) is not None:
        return Response(None, body, {}, True)
    names, status = type_names(error), _status(error)
    from_model_api = not _MODEL_CLIENTS.isdisjoint(map(package_of, names))
    # A web framework's own exceptions have a status too, and are the target's answer.
    was_received = any(hasattr(error, name) for name in ("body", "response", "raw_response"))
    is_reply = isinstance(getattr(error, "status_code", None), int) and was_received
    if not (from_model_api or is_reply or status == 429 or _HTTP_ERRORS.intersection(names)):
        return None
    headers = getattr(response, "headers", None) or getattr(error, "headers", None)
    lowered = {str(name).lower(): headers[name] for name in headers or ()}  # type: ignore[index]
    return Response(status, _body(error), lowered, from_model_api)


def behind_litellm(error: BaseException) -> BaseException | None:
    """litellm maps an error while handling it, with no `from`, and loses its class and body."""
    link: BaseException | None = error
    for _ in range(10):
        if link is None or package_of(type(link).__module__) != "litellm":
            break
        link = link.__cause__ or link.__context__
        if link and "httpx.HTTPStatusError" in type_names(link):
            break
    is_its_own = link is not None and link is not error and "litellm" in _packages_passed(link)
    return link if is_its_own else None


def kind_of_setup_error(error: BaseException) -> str | None:
    """For a client that had no key or could not be built, so that nothing was sent."""
    frames = _frames(error)
    if isinstance(error, KeyError):
        is_lookup = bool(frames) and frames[-1].f_code.co_qualname == "_Environ.__getitem__"
        return MISSING_KEY if is_lookup and _KEY_VARIABLE.fullmatch(str(error.args[0])) else None
    inside = [frame for frame in frames if is_in_client(frame)]
    if (inside or type_names(error)[0].endswith("LocalProtocolError")) and _NO_KEY.match(
        str(error).removeprefix(f"litellm.{type(error).__name__}: ")
    ):
        return MISSING_KEY
    is_building = any(_CLIENT_CONSTRUCTOR.fullmatch(frame.f_code.co_qualname) for frame in inside)
    return CLIENT_SETUP if is_building else None


def says_no_key(printed: str) -> str | None:
    """The line of a traceback or report in which a client says that it has no key."""
    found = _NO_KEY_LINE.search(printed)
    return found[0].strip() if found else None


def has_malformed_key(error: BaseException) -> bool:
    headers = getattr(getattr(error, "request", None), "headers", {})
    return not all(str(value).isprintable() for value in headers.values())


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _package_of_frame(frame: FrameType) -> str:
    return package_of(str(frame.f_globals.get("__name__")))


def _packages_passed(error: BaseException) -> list[str]:
    return list(map(_package_of_frame, _frames(error)))


def is_in_client(frame: FrameType) -> bool:
    package = _package_of_frame(frame)
    return package != "nofluke" and package in _MODEL_CLIENTS


def _wrapped_body(error: BaseException) -> Any:
    """An error in a 200's body, which LangChain and the Agents SDK put in errors of their own."""
    if type(error) is ValueError and error.args and isinstance(error.args[0], dict):
        raised_in = _packages_passed(error)[-1:]
        return error.args[0] if raised_in and raised_in[0].startswith("langchain") else None
    if "agents.ModelBehaviorError" in type_names(error):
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
    """ollama keeps it in `error`, and google-genai in `details`."""
    for name in ("body", "error", "details"):
        if isinstance(body := getattr(error, name, None), str | bytes | dict | list) and body:
            return parsed(body)
    # A streamed body that nobody read cannot be had.
    with suppress(Exception):
        return error.response.json()  # type: ignore[attr-defined]
    return None
