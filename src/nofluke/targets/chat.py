"""A chat model over HTTP as the target."""

import asyncio
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError

from nofluke.formats import limits
from nofluke.formats.by_suffix import read_document
from nofluke.formats.fields import with_numbers
from nofluke.formats.http import Session
from nofluke.formats.mask import masked
from nofluke.formats.prices import has_list_price
from nofluke.formats.secrets import mask_for_digest
from nofluke.model.errors import UsageError
from nofluke.model.stop_reasons import is_cut_off
from nofluke.model.transcript import Transcript
from nofluke.model.trial import Step
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.model.words import counted, shortened
from nofluke.providers.base import ChatConfig, Message, Provider
from nofluke.providers.table import PROVIDERS, base_url_of
from nofluke.retry.faults import BrokenHttpError, ResponseError, UnusableAddressError, describe
from nofluke.retry.responses import Response, is_filtered
from nofluke.retry.throttle import allowance_in
from nofluke.shapes.conversations import as_given, with_reasoning_apart
from nofluke.shapes.messages import parsed, steps_in
from nofluke.shapes.replies import ModelReply, answer_in, decoded
from nofluke.shapes.usage import usage_of
from nofluke.targets.chat_tools import carried_out, function_names
from nofluke.targets.context import TrialState
from nofluke.targets.prompts import Conversation, Prompts
from nofluke.targets.reply import TargetFailed, check_size, from_reply, misshapen
from nofluke.targets.target import RunsOn, TimeLeft, WithImages, with_the_others
from nofluke.wire.sent import Outgoing
from nofluke.wire.transports import unwatched

_JSON = "application/json"
_LEAST_SECONDS = 0.001
_ONE_REQUEST = Usage(requests=1)
_MAX_STEPS = 20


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
    takes_images = True

    def __init__(
        self,
        provider: str,
        config: ChatConfig,
        folder: Path,
        where: str,
        request_timeout: float,
        *,
        carries_out_tools: bool = False,
    ) -> None:
        """`folder` holds the files that `config` names, and `where` is its place, for errors."""
        tools = _tools(config, folder)
        # The tools that the fixture's methods carry out.
        self.tools = function_names(tools) if carries_out_tools else ()
        self._max_steps = config.max_steps or _MAX_STEPS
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

    async def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Transcript:
        dialogue = trial.dialogue
        if dialogue and dialogue.with_model:
            messages, follow_ups = Conversation([*dialogue.with_model, input[-1]], [])
            steps: list[Step] = []
        else:
            opening = trial.case.input if dialogue else input
            messages, follow_ups = self._conversation(opening, trial.settings)
            steps = list(map(as_given, steps_in(messages)))
        for follow_up in (*follow_ups, None):
            try:
                reply = await self._reply_after_tools(messages, steps, trial, time_left)
            except Exception:
                trial.unanswered = tuple(steps)
                raise
            messages = [*messages, {"role": "assistant", "content": reply.text or "(no text)"}]
            if follow_up is not None:
                steps += [*_as_earlier_turn(reply), Step("user", follow_up)]
                messages.append({"role": "user", "content": follow_up})
        if dialogue:
            dialogue.with_model = messages
        return from_reply(reply, steps)

    async def _reply_after_tools(
        self, messages: list[Message], steps: list[Step], trial: TrialState, time_left: TimeLeft
    ) -> ModelReply:
        """Ask until the model answers. Each round of tool calls is added to both lists."""
        for step in range(self._max_steps + 1):
            trial.usage = trial.usage.plus(_ONE_REQUEST)
            asking = partial(self._ask, list(messages), trial, time_left)
            reply = await trial.retrier.call_async(asking)
            has_calls = self.tools and any(each.kind == "tool" for each in reply.steps)
            # The arguments of a call that was cut off may be only a part of what was meant.
            if not has_calls or is_cut_off(reply.stop_reason, reply.text):
                return reply
            with misshapen("a tool call"):
                if not (calls := self._api.calls(reply.envelope)):
                    return reply
            if step == self._max_steps:
                steps += reply.steps
                break
            asked = {call.name for call in calls}
            steps += with_reasoning_apart(
                each for each in reply.steps if each.kind != "tool" or each.name not in asked
            )
            for call in calls:
                arguments = parsed(call.arguments or {})
                steps.append(await carried_out(call.name, arguments, self.tools, trial, time_left))
            results = list(zip(calls, steps[-len(calls) :], strict=True))
            messages += self._api.with_results(reply.envelope, results)
        raise TargetFailed(
            f"The model was still calling tools after {counted(self._max_steps, 'step')}, and had "
            "not answered. If it needs more, raise max_steps beside its tools."
        )

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _conversation(self, input: Any, settings: Mapping[str, Any]) -> Conversation:
        if not isinstance(input, WithImages):
            return self.prompts.conversation(input, settings)
        *opening, last = self.prompts.conversation(input.text, settings).messages
        images = [{"type": "image_url", "image_url": {"url": url}} for url in input.images]
        content = [{"type": "text", "text": last["content"]}, *images]
        return Conversation([*opening, last | {"content": content}], [])

    async def _ask(
        self, messages: list[Message], trial: TrialState, time_left: TimeLeft
    ) -> ModelReply:
        """Make one request. It ends by the earlier timeout, so that a stall is always a fault."""
        headers: Mapping[str, str]
        body = self._fixed | self._api.body(messages)
        taped = None
        if trial.watch and (track := trial.watch.track):
            request = Outgoing(self._url, self._headers.items(), body, self._request_timeout)
            taped = track.ask(request, self._model, trial.retrier, may_raise=True)
            for wait in taped.waits:
                await asyncio.sleep(wait)
        seconds = max(_LEAST_SECONDS, min(self._request_timeout, time_left()))
        with trial.retrier.keeping_its_own_deadline(seconds):
            if played := taped and taped.played:
                status, headers, data = played.status, played.headers, bytearray(played.body)
            else:
                status, headers, data = await self._post(body, seconds)
            reply = self._read(status, headers, data)
        usage = NO_USAGE
        if status < 300:
            usage = usage_of(reply.envelope, headers, self._model, self._public_url, self._prices)
        trial.usage = trial.usage.plus(usage)
        tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0)
        if taped:
            taped.keep(status, headers, data, usage)
        if not played and (allowance := allowance_in(headers, tokens)):
            trial.retrier.advised(allowance)
        return reply

    async def _post(
        self, body: dict[str, Any], seconds: float
    ) -> tuple[int, Mapping[str, str], bytearray]:
        if self._session is None:
            self._session = Session(self._url, self._headers, proxy_may_read=True)
            unwatched.add(self._session.client)
        await with_the_others()
        data, timeout = bytearray(), aiohttp.ClientTimeout(total=seconds)
        try:
            payload = aiohttp.BytesPayload(_encoded(body), content_type=_JSON)
            sending = self._session.request("POST", self._url, timeout, data=payload)
            async with sending as reply:
                while len(data) <= limits.OUTPUT_BYTES and (chunk := await reply.content.readany()):
                    data += chunk
        except TimeoutError:
            raise TimeoutError(f"the provider gave no reply within {seconds:.3g} s") from None
        except (aiohttp.ClientError, HttpProcessingError) as error:
            raise _as_fault(error) from None
        await with_the_others()
        check_size(len(data))
        return reply.status, reply.headers, data

    def _read(self, status: int, headers: Mapping[str, str], data: bytearray) -> ModelReply:
        body = None
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            body = decoded(data)
            if status < 300 and (reply := answer_in(body)):
                return reply
        response = Response(status, body, headers, from_model_api=True)
        if is_filtered(response):
            return ModelReply((), response.message or "content_filter", "content_filter", {})
        said = shortened(" ".join(masked(data[:20_000].decode(errors="replace")).split()), 500)
        without = " with no answer" if status < 300 else ""
        raise ResponseError(f"HTTP {status}{without}: {said}", status, body, headers)


def _encoded(body: dict[str, Any]) -> bytes:
    """Encode with msgspec for speed, or with `json` if the body holds half a surrogate pair."""
    try:
        return msgspec.json.encode(body)
    except UnicodeError:
        return json.dumps(body).encode()


def _as_earlier_turn(reply: ModelReply) -> tuple[Step, ...]:
    """A reply's steps, with its text last, as the user's next turn answers that."""
    cut = reply.stop_reason if is_cut_off(reply.stop_reason, reply.text) else None
    said = [Step("assistant", reply.text, cut=cut)] if reply.text or cut else []
    return with_reasoning_apart([*(s for s in reply.steps if s.kind != "assistant"), *said])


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
