"""The one way in which text is made safe to store or print. Mask first, and cut afterwards.

Secrets are known for the whole process, as its environment is, and are never forgotten: a variable
that a target sets in mid-run is masked from then on. Most text holds none, and costs only a few
searches for substrings.
"""

import base64
import json
import os
import re
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nofluke.formats.abridging import abridged
from nofluke.formats.secret_sources import (
    CONNECTION_PASSWORD,
    dotenv_variables,
    looks_issued,
    secrets_under,
)
from nofluke.formats.secrets import MASK, mask_config, mask_text
from nofluke.model.trial import Trial

_FRAGMENT = 6
_LINE_BREAK = r"(?:[ \t]*(?:\r?\n|\\+n)[ \t]*)?"
_WORDS = re.compile(r"[a-z_ -]{1,19}")
_ELLIPSIS = re.compile(r"\.\.\.|\u2026")
_NAMED_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}

_SHAPE_HINTS = (
    "sk-",
    *(f"gh{kind}_" for kind in "pousr"),
    "github_pat_",
    "AKIA",
    "AIza",
    "Bearer ",
    "://",
    "PRIVATE KEY",
)
_SHAPED = re.compile(
    r"sk-[\w-]{16}|gh[pousr]_|github_pat_|AKIA|AIza|Bearer [\w.~+/=-]*\d|://\S{0,2000}[@=]"
)
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:[\w+/=\s]|\\+[nr/]){16,}")
_NAME_HINTS = ("api_key", "api-key", "apikey", "secret", "password", "ss_token", "authorization")
_NAMED = re.compile(
    r"""((?:api[_-]?key|secret(?:_access)?(?:_key)?|password|access_token|authorization)
        \\*["']?[ ]?[:=][ ]?\\*["']?(?:(?:basic|token)[ ])?)([\w.~+/=-]{16,})""",
    re.IGNORECASE | re.VERBOSE,
)
_CONNECTION = re.compile(r"(?i:server|host|source|endpoint|dbname|database|user|uid|name) ?=")

# Fields that hold our own words or a case's id, which a secret such as "confirmation" would break.
_NOT_FREE_TEXT = {
    "case",
    "outcome",
    "phase",
    "purpose",
    "decision",
    "fault",
    "check",
    "kind",
    "rule",
    "cases",
}
_READ_BACK = {"name", "gate", "retry", "quarantine"}


class _Secret:
    """`hints` are pieces of it, of which one survives any escaping, wrapping or cutting."""

    def __init__(self, value: str) -> None:
        self.value = value
        plain = max(re.findall(r"[A-Za-z0-9]*", value), key=len)
        self._written = list(dict.fromkeys([value, repr(value)[1:-1], json.dumps(value)[1:-1]]))
        self.hints = {text[:_FRAGMENT] for text in (*self._written, plain)}
        self.hints |= {text[-_FRAGMENT:] for text in (*self._written, plain)}

    def hidden_in(self, text: str) -> str:
        text = text.replace(self.value, MASK)
        if not any(hint in text for hint in self.hints):
            return text
        return reduce(_hidden_beside_cuts, self._written, self._any_spelling.sub(MASK, text))

    @cached_property
    def _any_spelling(self) -> re.Pattern[str]:
        return re.compile(_LINE_BREAK.join(map(_spellings, re.findall(r"\s+|.", self.value))))


def _hidden_beside_cuts(text: str, secret: str) -> str:
    """Another tool's cut, such as pytest's, leaves a secret's start or its end."""
    pieces, marks = _ELLIPSIS.split(text), _ELLIPSIS.findall(text)
    head, tail = secret[:_FRAGMENT], secret[-_FRAGMENT:]
    for index in range(len(marks)):
        before, after = pieces[index : index + 2]
        start = before.rfind(head)
        if start >= 0 and secret.startswith(before[start:]):
            pieces[index] = before[:start] + MASK
        end = after.find(tail) + _FRAGMENT
        if end >= _FRAGMENT and secret.endswith(after[:end]):
            pieces[index + 1] = MASK + after[end:]
    return "".join(piece + mark for piece, mark in zip(pieces, [*marks, ""], strict=True))


def _spellings(piece: str) -> str:
    """As JSON, Python, a URL or XML writes one character, or a run of white space."""
    if piece.isascii() and piece.isalnum():
        return piece
    if piece.isspace():
        return r"(?:\s|\\{1,8}[nrt]|%0[ADad9]|%20|\+|&#\w{1,4};){1,40}"
    data, units = piece.encode(errors="replace"), piece.encode("utf-16-be", "replace").hex(" ", 2)
    escaped = [
        "".join(rf"\\{{1,8}}u{unit}" for unit in units.split()),
        "".join(rf"\\{{1,8}}x{byte:02x}" for byte in data),
        "".join(f"%{byte:02x}" for byte in data),
        rf"\\{{1,8}}U{ord(piece):08x}",
        rf"\\{{1,8}}x{ord(piece):02x}|&#0*{ord(piece)};|&#x0*{ord(piece):x};",
        *([f"&{_NAMED_ENTITIES[piece]};"] if piece in _NAMED_ENTITIES else []),
    ]
    return rf"(?:(?i:{'|'.join(escaped)})|\\{{0,7}}{re.escape(piece)})"


class _Known:
    def __init__(self) -> None:
        self.secrets: list[_Secret] = []
        self.hints: tuple[str, ...] = _SHAPE_HINTS
        self._variables: dict[Any, Any] = {}
        self._lock = threading.RLock()

    def add(self, values: Iterable[str]) -> None:
        with self._lock:
            new = set(values) - {MASK}
            new |= {_base64(value) for value in new}
            new -= {secret.value for secret in self.secrets}
            secrets = [*self.secrets, *map(_Secret, new)]
            self.secrets = sorted(secrets, key=lambda secret: (-len(secret.value), secret.value))
            self.hints = (*_SHAPE_HINTS, *{hint for each in secrets for hint in each.hints})

    def look_at_environment(self) -> None:
        # Comparing the undecoded table takes a hundredth of the time of reading `os.environ`.
        table = getattr(os.environ, "_data", os.environ)
        if table != self._variables:
            with self._lock:
                before, now = self._variables, dict(table)
                changed = (pair for pair in now.items() if before.get(pair[0]) != pair[1])
                self.add(secrets_under({os.fsdecode(k): os.fsdecode(v) for k, v in changed}))
                self._variables = now

    def may_be_in(self, text: str) -> bool:
        self.look_at_environment()
        return "=" in text or any(map(text.__contains__, self.hints)) or _may_name_one(text)


def _may_name_one(text: str) -> bool:
    return any(map(text.lower().__contains__, _NAME_HINTS))


def _base64(value: str) -> str:
    return base64.b64encode(value.encode(errors="replace")).decode().rstrip("=")


_KNOWN = _Known()


def remember(config: Any = None, folders: Iterable[Path] = ()) -> None:
    """Learn the secrets in the environment, in `config`, and in the `.env` files of `folders`."""
    _KNOWN.look_at_environment()
    dotenvs = [dotenv_variables(folder) for folder in folders]
    if found := [*secrets_under([config, *dotenvs]), *_named_by(config, dotenvs)]:
        _KNOWN.add(found)


def _named_by(config: Any, dotenvs: list[dict[str, str]]) -> Iterable[str]:
    """A chat model's headers, and the variable that its `api_key_env` names."""
    for item in config if isinstance(config, list) else ():
        yield from _named_by(item, dotenvs)
    for key, value in config.items() if isinstance(config, Mapping) else ():
        if key == "api_key_env" and isinstance(value, str):
            keys = [variables.get(value) for variables in (os.environ, *dotenvs)]
            yield from secrets_under(keys, is_secret=True)
        elif key == "headers":
            yield from filter(looks_issued, secrets_under(value, is_secret=True))
        else:
            yield from _named_by(value, dotenvs)


def masked(value: Any) -> Any:
    """Text, plain data or one of our structs, without secrets and in text that UTF-8 can hold."""
    if isinstance(value, str):
        return _masked_text(value)
    if isinstance(value, dict):
        return {masked(k): MASK if _is_named_secret(k, v) else masked(v) for k, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(masked, value))
    if isinstance(value, msgspec.Struct):
        free = (name for name in value.__struct_fields__ if name not in _NOT_FREE_TEXT)
        return replace(value, **{name: masked(getattr(value, name)) for name in free})
    return value


def _is_named_secret(name: Any, value: Any) -> bool:
    return isinstance(value, str) and looks_issued(value) and bool(_NAMED.search(f"{name}={value}"))


def masked_trial(trial: Trial) -> Trial:
    safe: Trial = masked_data(trial)
    return safe


def masked_data(value: Any) -> Any:
    """As `masked`, for what JSON can hold. One look at the whole clears most values."""
    try:
        if not _KNOWN.may_be_in(msgspec.json.encode(value).decode()):
            return value
    except UnicodeError:
        pass
    return masked(value)


def excerpt(text: str, most: int) -> str:
    """The start and the end of a long text, cut so that no piece of a secret is left."""
    return abridged(_masked_text(text), most) if len(text) > most else text


def masked_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration as it is recorded. Under a secret's name, also a short value is hidden."""
    remember(config)
    recorded = {
        key: value if key in _READ_BACK else masked(value)
        for key, value in mask_config(config).items()
    }
    # A metric such as time_to_first_token has the name of a secret, and its limit is read back.
    if limits := config.get("gate", {}).get("limits"):
        recorded["gate"]["limits"] = limits
    return recorded


def without_known_secrets(name: str) -> str:
    """For a case's id, which must not move for a secret's shape, or for an ordinary word."""
    for secret in _KNOWN.secrets if _KNOWN.may_be_in(name) else ():
        if not _WORDS.fullmatch(secret.value):
            name = secret.hidden_in(name)
    return name


def _masked_text(text: str) -> str:
    if _KNOWN.may_be_in(text):
        for secret in _KNOWN.secrets:
            text = secret.hidden_in(text)
        text = _without_shapes(text)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _without_shapes(text: str) -> str:
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(rf"\1{MASK}", text)
    if _may_name_one(text):
        text = _NAMED.sub(lambda pair: pair[1] + MASK if looks_issued(pair[2]) else pair[0], text)
    if "=" in text and _CONNECTION.search(text):
        text = CONNECTION_PASSWORD.sub(rf"\g<name>{MASK}", text)
    return mask_text(text) if _SHAPED.search(text) else text
