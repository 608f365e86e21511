"""Describe a request as a list of places and their texts, with no secret and no noise in it.

Whatever is not known to be noise is kept, so that an unknown part makes two requests differ.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct

from nofluke.formats import limits
from nofluke.formats.mask import masked
from nofluke.formats.secrets import MASK, SHORTEST_SECRET, is_secret_name
from nofluke.wire.times import Now

ADDRESS, TIMEOUT, HEADER, QUERY = "(address)", "(timeout)", "(header) ", "(query) "
# Ends the place of a value that is no string, so that 1 and "1" differ.
NOT_TEXT = "="

_NOISE = re.compile(
    r"host|connection|content-length|transfer-encoding|accept-encoding|user-agent|cookie"
    r"|x-stainless-(?!.*timeout).*|x-goog-api-client|x-amz-(date|security-token|user-agent)"
    r"|amz-sdk-.*|(x-)?idempotency-key|traceparent|tracestate|baggage|sentry-trace|x-amzn-trace-id"
    r"|x-datadog-.*|b3|x-b3-.*|sec-fetch-.*|proxy-.*"
)
_KEYS = {"authorization", "x-api-key", "api-key", "x-goog-api-key", "key"}
# The model reads or writes what is under these keys in the order given.
_IN_ORDER = {"properties", "input", "args", "arguments", "response", "json"}
_AWS_KEY_ID = re.compile(r"Credential=(\w+)/")
_ENCODED_FILE = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=-]{4096,}")
_SHORTEST_UNGUESSABLE = 20
# What a reference to a text that is already kept costs, counted in characters.
_REFERENCE_SIZE = 8


class Outgoing(NamedTuple):
    """A request as its library is about to send it. `body` is plain data."""

    url: str
    headers: Iterable[tuple[Any, Any]]
    body: Mapping[str, Any]
    timeout: object = None


class Sent(Struct, frozen=True):
    """A request, with a text for each of its places.

    One that `is_replayed` has shown which of its ids are made up. A live one cannot tell them from
    constants.
    """

    places: tuple[str, ...]
    texts: tuple[str, ...]
    now: Now
    is_replayed: bool = False


class Describer:
    """Describes one trial's requests. It keeps each text once, as every request repeats the last.

    `size` counts the characters kept, and whatever `has_room_for` was asked about.
    """

    def __init__(self) -> None:
        self.size = 0
        self.key_variables: dict[str, None] = {}
        self._kept: dict[str, str] = {}
        self._variables: dict[str, list[str]] = {}

    def has_room_for(self, size: int) -> bool:
        self.size += size
        return self.size <= limits.RECORDING_CHARACTERS

    def describe(self, request: Outgoing, now: Now) -> Sent:
        if not self.has_room_for(0):
            return Sent(("(too long)",), ("",), now)
        parts = [*self._envelope(request), *_leaves(request.body, "", "", is_ordered=False)]
        self.size += _REFERENCE_SIZE * len(parts)
        places, texts = zip(*parts, strict=True)
        return Sent(tuple(map(self._keep, places)), tuple(map(self._keep, texts)), now)

    def _envelope(self, request: Outgoing) -> Iterator[tuple[str, str]]:
        url = urlsplit(request.url)
        yield ADDRESS, f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        yield TIMEOUT + NOT_TEXT, f"timeout: {request.timeout}"
        headers = sorted((_text(name).lower(), _text(value)) for name, value in request.headers)
        query = sorted(parse_qsl(url.query, keep_blank_values=True))
        for kind, pairs in ((QUERY, query), (HEADER, headers)):
            for name, value in pairs:
                if kind == QUERY or not _NOISE.fullmatch(name):
                    yield kind + name + NOT_TEXT, f"{name}: {self._without_key(name, value)}"

    def _without_key(self, name: str, value: str) -> str:
        """A key differs between machines, so only its presence is compared."""
        if name not in _KEYS and not is_secret_name(name):
            return value
        if value not in self._variables:
            self._variables[value] = _variables_in(value)
            self.key_variables |= dict.fromkeys(self._variables[value])
        return MASK if name in _KEYS or self._variables[value] else _hidden(value)

    def _keep(self, text: str) -> str:
        if (kept := self._kept.get(text)) is None:
            if _ENCODED_FILE.fullmatch(text):
                return f"({len(text)} characters of a file, {_checksum(text, 7)})"
            kept = self._kept[text] = _without_secrets(text)
            self.size += len(text)
        return kept


def _leaves(value: Any, place: str, key: str, *, is_ordered: bool) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, Mapping) and value:
        is_ordered |= key in _IN_ORDER
        for name in value if is_ordered else sorted(value, key=str):
            step = f".{name}" if str(name).isidentifier() else f"[{str(name)!r}]"
            inner = (place + step).removeprefix(".")
            # The order of a field's own keywords, such as type and description, is not kept.
            stays_ordered = is_ordered and key != "properties"
            yield from _leaves(value[name], inner, str(name), is_ordered=stays_ordered)
    elif isinstance(value, list | tuple) and value:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{place}[{index}]", "", is_ordered=is_ordered)
    else:
        yield place + NOT_TEXT, f"{key}: {json.dumps(value, default=repr)}".removeprefix(": ")


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _variables_in(credential: str) -> list[str]:
    keys = {credential, *credential.split()[1:2], *_AWS_KEY_ID.findall(credential)} - {""}
    names = [
        name
        for name, value in os.environ.copy().items()
        if value.strip() in keys and (len(value) >= SHORTEST_SECRET or is_secret_name(name))
    ]
    # AWS sends only a signature that is made with its secret.
    return [*names, *(["AWS_SECRET_ACCESS_KEY"] if "AWS_ACCESS_KEY_ID" in names else [])]


def _without_secrets(text: str) -> str:
    """Mask a text, and follow each mask with a checksum of what it hides."""
    if (safe := masked(text)) == text:
        return text
    first, *rest = safe.split(MASK)
    pieces, at = [first], len(first)
    for count, plain in enumerate(rest, 1):
        end = len(text) - len(plain) if count == len(rest) else text.find(plain, at + 1)
        secret = text[at : end if end > at else None]
        pieces += [MASK if secret == MASK else _hidden(secret), plain]
        at += len(secret) + len(plain)
    return "".join(pieces)


def _hidden(secret: str) -> str:
    # A short secret could be guessed from a long checksum, so it gives away only eight bits.
    return f"{MASK}({_checksum(secret, 7 if len(secret) >= _SHORTEST_UNGUESSABLE else 2)})"


def _checksum(text: str, digits: int) -> str:
    """At most seven digits, since a longer one would pass for a made-up id."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]
