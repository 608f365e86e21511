"""A chat model over HTTP as the target."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from nofluke.formats import limits
from nofluke.formats.providers import PROVIDERS
from nofluke.formats.references import is_http_address
from nofluke.model.answer import Usage
from nofluke.model.errors import UsageError
from nofluke.retry.faults import ResponseError
from nofluke.targets.base import RunsOn, TimeLeft
from nofluke.targets.context import TrialState
from nofluke.targets.dialects import DIALECTS, Dialect, Tokens, Turn
from nofluke.targets.prompts import Message, Prompts
from nofluke.targets.reply import Reply, check_size


@dataclass(frozen=True)
class ChatModel:
    """`prices` are US dollars for a million tokens."""

    provider: str
    model: str
    base_url: str | None
    api_key_env: str | None
    parameters: Mapping[str, Any]
    tools: list[dict[str, Any]]
    headers: Mapping[str, str]
    prices: Mapping[str, float] | None
    request_timeout: float


def base_url_of(provider: str, given: str | None) -> str:
    known = PROVIDERS[provider]
    variable = f"{known.variable_prefix}_BASE_URL"
    url = given or os.environ.get(variable) or known.default_url
    if not is_http_address(url):
        fix = 'Write it like "http://127.0.0.1:8080/v1".'
        raise UsageError(f"{'base_url' if given else variable} is not an HTTP address", fix=fix)
    return url


class ChatTarget:
    runs_on: RunsOn = "our_loop"

    def __init__(self, model: ChatModel, prompts: Prompts, where: str) -> None:
        self.prompts = prompts
        self._model, self._dialect = model, DIALECTS[PROVIDERS[model.provider].apis[0]]
        base_url = base_url_of(model.provider, model.base_url)
        self._url = _endpoint(base_url, self._dialect)
        key = None if urlsplit(base_url).username else _key(model, base_url, where)
        own_headers = {name.lower(): value for name, value in model.headers.items()}
        self._headers = self._dialect.headers(key) | own_headers
        self._fixed = {"model": model.model, **model.parameters}
        if model.tools:
            self._fixed["tools"] = [self._dialect.tool(tool) for tool in model.tools]
        self._session: aiohttp.ClientSession | None = None

    async def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Reply:
        messages, follow_ups = self.prompts.conversation(input, trial.settings)
        calls, follow_ups = [], list(follow_ups)
        while True:
            turn = await trial.retrier.call_async(partial(self._request, messages))
            trial.usage = trial.usage.plus(self._usage(turn.tokens))
            calls += turn.tool_calls
            if not follow_ups:
                return Reply(turn.text, tool_calls=calls, refusal=turn.refusal)
            said = {"role": "assistant", "content": turn.text or "(no text)"}
            messages = [*messages, said, {"role": "user", "content": follow_ups.pop(0)}]

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _request(self, messages: list[Message]) -> Turn:
        if self._session is None:
            self._session = self._open_session()
        body = self._fixed | self._dialect.body(messages)
        # A redirect could take the key to another host.
        async with self._session.post(self._url, json=body, allow_redirects=False) as response:
            data = bytearray()
            while len(data) <= limits.OUTPUT_BYTES and (chunk := await response.content.readany()):
                data += chunk
        check_size(len(data))
        parsed = None
        try:
            parsed = json.loads(data)
            if response.status < 300 and not parsed.get("error"):
                return self._dialect.read(parsed)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        said = " ".join(data[:500].decode(errors="replace").split())
        without = " with no answer" if response.status < 300 else ""
        message = f"HTTP {response.status}{without}: {said}"
        raise ResponseError(message, response.status, parsed, response.headers)

    def _open_session(self) -> aiohttp.ClientSession:
        url = urlsplit(self._url)
        # aiohttp's own `trust_env` looks the proxy up in a thread for every request.
        proxy = None if proxy_bypass(url.hostname or "") else getproxies().get(url.scheme)
        return aiohttp.ClientSession(
            headers=self._headers,
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=self._model.request_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy,
        )

    def _usage(self, tokens: Tokens | None) -> Usage:
        if tokens is None:
            return Usage()
        if (prices := self._model.prices) is None:
            return Usage(tokens.input, tokens.output)
        millionths = (
            (tokens.input - tokens.cached - tokens.cache_writes) * prices["input"]
            + tokens.cached * prices.get("cached_input", prices["input"])
            + tokens.cache_writes * prices.get("cache_write", prices["input"])
            + tokens.output * prices["output"]
        )
        return Usage(tokens.input, tokens.output, millionths / 1e6)


def _endpoint(base_url: str, dialect: Dialect) -> str:
    url = urlsplit(base_url)
    return url._replace(path=dialect.endpoint(url.path.rstrip("/"))).geturl()


def _key(model: ChatModel, base_url: str, where: str) -> str | None:
    """A server of your own may need no key."""
    provider = PROVIDERS[model.provider]
    variable = model.api_key_env or f"{provider.variable_prefix}_API_KEY"
    key = os.environ.get(variable, "").strip()
    if not key and (model.api_key_env or base_url.rstrip("/") == provider.default_url):
        fix = "Put the key in that variable, or name another with api_key_env."
        raise UsageError(f"the environment variable {variable} is not set", place=where, fix=fix)
    if not (key.isascii() and key.isprintable()):
        fix = "Set it again, on one line."
        raise UsageError(f"{variable} holds a character that no key has", place=where, fix=fix)
    return key or None
