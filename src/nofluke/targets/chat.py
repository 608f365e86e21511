"""A chat model over HTTP as the target."""

import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError
from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.formats.by_suffix import read_document
from nofluke.formats.fields import with_numbers
from nofluke.formats.http import Session
from nofluke.formats.mask import masked
from nofluke.formats.prices import has_list_price, priced
from nofluke.formats.secrets import mask_for_digest
from nofluke.formats.steps import read_steps
from nofluke.model.errors import UsageError
from nofluke.model.trial import Step
from nofluke.model.usage import Usage
from nofluke.model.words import shortened
from nofluke.providers.base import ChatConfig, Message, Provider, Turn
from nofluke.providers.table import PROVIDERS, base_url_of
from nofluke.retry.faults import BrokenHttpError, ResponseError, UnusableAddressError, describe
from nofluke.retry.responses import Response, is_filtered
from nofluke.retry.retrier import Retrier
from nofluke.retry.throttle import allowance_in
from nofluke.targets.context import TrialState
from nofluke.targets.prompts import Prompts
from nofluke.targets.reply import Played, Reply, check_size, tool_call
from nofluke.targets.target import RunsOn, TimeLeft

_JSON = "application/json"
_LEAST_SECONDS = 0.001
_ROLES = ("system", "user", "assistant")


class ChatRequest(NamedTuple):
    """The first request of a case, without any key or password.

    `follow_ups` are the further user turns, each sent after the model's reply.
    """

    url: str
    headers: Mapping[str, str]
    body: dict[str, Any]
    follow_ups: list[str]


class ChatTarget:
    runs_on: RunsOn = "our_loop"

    def __init__(
        self, provider: str, config: ChatConfig, folder: Path, where: str, request_timeout: float
    ) -> None:
        """`folder` holds the files that `config` names, and `where` is its place, for errors."""
        tools = _tools(config, folder)
        self.prompts = Prompts(config.system, config.prompt, folder, where)
        self._model, self._request_timeout = config.model, request_timeout
        self._prices = config.prices.model_dump(exclude_none=True) if config.prices else None
        self._provider = PROVIDERS[provider]
        self._api = self._provider.api(config.api)
        base_url = base_url_of(provider, config.base_url)
        url = urlsplit(base_url)
        url = url._replace(path=self._api.endpoint(url.path.rstrip("/")))
        self._url = url.geturl()
        self._public_url = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
        key = None if url.username else _key(self._provider, config.api_key_env, base_url, where)
        self._own_headers = {name.lower(): value for name, value in config.headers.items()}
        self._headers = self._provider.headers(key) | self._own_headers
        self._fixed = {"model": config.model, **self._api.parameters(config.parameters)}
        if tools:
            self._fixed["tools"] = [self._api.tool(tool) for tool in tools]
        self._session: Session | None = None
        if config.prices is None:
            # Load the price list now, so that it does not hold up the first trials.
            has_list_price(config.model, self._public_url)

    def request_for(self, input: Any, settings: Mapping[str, Any]) -> ChatRequest:
        """What would be sent for `input`. Raises ValueError if a template needs more."""
        messages, follow_ups = self.prompts.conversation(input, settings)
        shown = mask_for_digest({"url": self._public_url, **self._own_headers})
        url, body = shown.pop("url"), self._fixed | self._api.body(messages)
        return ChatRequest(url, self._provider.headers(None) | shown, body, list(follow_ups))

    async def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Played:
        messages, follow_ups = self.prompts.conversation(input, trial.settings)
        replies, follow_ups = [], list(follow_ups)
        while True:
            ask = partial(self._ask, messages, trial.retrier, time_left)
            try:
                turn = await trial.retrier.call_async(ask)
            except Exception:
                trial.unanswered = _steps(messages)
                raise
            trial.usage = trial.usage.plus(self._usage(turn))
            replies.append(_reply(turn, sent=[] if follow_ups else messages))
            if not follow_ups:
                return Played(replies)
            said = {"role": "assistant", "content": turn.text or "(no text)"}
            messages = [*messages, said, {"role": "user", "content": follow_ups.pop(0)}]

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _ask(self, messages: list[Message], retrier: Retrier, time_left: TimeLeft) -> Turn:
        """Make one request. It ends by the earlier timeout, so that a stall is always a fault."""
        seconds = max(_LEAST_SECONDS, min(self._request_timeout, time_left()))
        with retrier.keeping_its_own_deadline(seconds):
            status, headers, data = await self._post(self._api.body(messages), seconds)
            turn = self._read(status, headers, data)
        if allowance := allowance_in(headers, sum(turn.tokens[:2]) if turn.tokens else 0):
            retrier.advised(allowance)
        return turn

    async def _post(
        self, body: dict[str, Any], seconds: float
    ) -> tuple[int, Mapping[str, str], bytearray]:
        if self._session is None:
            self._session = Session(self._url, self._headers, proxy_may_read=True)
        data, timeout = bytearray(), aiohttp.ClientTimeout(total=seconds)
        try:
            payload = aiohttp.BytesPayload(_encoded(self._fixed | body), content_type=_JSON)
            sending = self._session.request("POST", self._url, timeout, data=payload)
            async with sending as reply:
                while len(data) <= limits.OUTPUT_BYTES and (chunk := await reply.content.readany()):
                    data += chunk
        except TimeoutError:
            raise TimeoutError(f"the provider gave no reply within {seconds:.3g} s") from None
        except (aiohttp.ClientError, HttpProcessingError) as error:
            raise _as_fault(error) from None
        check_size(len(data))
        return reply.status, reply.headers, data

    def _read(self, status: int, headers: Mapping[str, str], data: bytearray) -> Turn:
        parsed = None
        try:
            parsed = _decoded(data)
            if status < 300 and not parsed.get("error"):
                return _checked(self._api.read(parsed))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        response = Response(status, parsed, headers, from_model_api=True)
        if is_filtered(response):
            return Turn("", [], response.message or "content_filter", None, "content_filter")
        said = shortened(" ".join(masked(data[:20_000].decode(errors="replace")).split()), 500)
        without = " with no answer" if status < 300 else ""
        raise ResponseError(f"HTTP {status}{without}: {said}", status, parsed, headers)

    def _usage(self, turn: Turn) -> Usage:
        names = (turn.model, self._model)
        return priced(turn.tokens, names, provider=self._public_url, own_prices=self._prices)


def _encoded(body: dict[str, Any]) -> bytes:
    """Encode with msgspec for speed, or with `json` if the body holds half a surrogate pair."""
    try:
        return msgspec.json.encode(body)
    except UnicodeError:
        return json.dumps(body).encode()


def _decoded(data: bytearray) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # msgspec also refuses a byte-order mark and NaN, which `json` reads.
        return json.loads(data)


def _reply(turn: Turn, sent: list[Message]) -> Reply:
    return Reply(
        turn.text,
        tool_calls=turn.tool_calls,
        refusal=turn.refusal,
        stop_reason=turn.stop_reason,
        reasoning=turn.reasoning,
        steps=_steps(sent),
    )


def _steps(sent: list[Message]) -> tuple[Step, ...]:
    if all(len(m) == 2 and m["role"] in _ROLES and isinstance(m.get("content"), str) for m in sent):
        return tuple(Step(message["role"], message["content"]) for message in sent)
    # A tool call in the prompt is an example, and must not count as one that the model made.
    return tuple(replace(s, kind="note") if s.kind == "tool" else s for s in read_steps(sent))


def _checked(turn: Turn) -> Turn:
    """Check the types in a turn, and read its tool calls."""
    if not all(isinstance(text or "", str) for text in (turn.text, turn.refusal, turn.stop_reason)):
        raise TypeError
    turn.tool_calls[:] = map(tool_call, turn.tool_calls)
    return turn


def _as_fault(error: Exception) -> Exception:
    """Turn an error of aiohttp's into one that `retry` classifies as a fault."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        # The error's own text is left out, since it holds the proxy's password.
        kind = UnusableAddressError if error.status in (401, 403, 407) else ConnectionError
        return kind(f"the proxy answered HTTP {error.status}")
    if isinstance(
        error,
        aiohttp.ClientConnectorCertificateError
        | aiohttp.InvalidURL
        | aiohttp.NonHttpUrlClientError,
    ):
        return UnusableAddressError(describe(error))
    if isinstance(error, aiohttp.ClientSSLError):  # A broken handshake may work next time.
        return ConnectionError(describe(error))
    if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError):
        return error
    return BrokenHttpError(" ".join(str(getattr(error, "message", error)).split()))


def _tools(config: ChatConfig, folder: Path) -> list[dict[str, Any]]:
    if not isinstance(config.tools, str):
        return list(config.tools or ())
    document = read_document(folder / config.tools)
    tools = with_numbers(document.value)
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        fix = "Write a list of objects with name, description and parameters."
        raise UsageError("is not a list of tools", place=document.place(), fix=fix)
    return tools


def _key(provider: Provider, named: str | None, base_url: str, where: str) -> str | None:
    """The API key. A server of the user's own needs none, unless a variable is `named`."""
    variable = named or provider.key_variable
    key = os.environ.get(variable, "").strip()
    if not key and (named or base_url.rstrip("/") == provider.default_url):
        fix = "Put the key in that variable, or name another with api_key_env."
        raise UsageError(f"the environment variable {variable} is not set", place=where, fix=fix)
    if not (key.isascii() and key.isprintable()):
        fix = "Set it again, on one line."
        raise UsageError(f"{variable} holds a character that no key has", place=where, fix=fix)
    return key or None
