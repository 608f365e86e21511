"""Find secrets, and mask them in whatever is stored or printed. Mask first, and cut afterwards.

Secrets are known for the whole process, as its environment is, and are never forgotten: a variable
that a target sets in mid-run is masked from then on. Most text holds none, and costs only a few
searches for substrings. The narrower rules on which ids and fingerprints depend are in `secrets`.
"""

import io
import json
import os
import re
import threading
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, reduce
from itertools import repeat
from operator import call
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from nofluke.formats.digest import digest
from nofluke.formats.secrets import (
    MASK,
    SHORTEST_SECRET,
    URL_PARAMETER,
    is_secret_name,
    mask_config,
    mask_text,
)
from nofluke.formats.storable import abridged
from nofluke.formats.text import decoded

T = TypeVar("T")

_FRAGMENT = 6
_LINE_BREAK = r"(?:[ \t]*(?:\r?\n|\\+n)[ \t]*)?"
_WORDS = re.compile(r"[a-z_ -]{1,19}")
_ELLIPSIS = re.compile(r"\.\.\.|\u2026")
_NAMED_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}

# Each hint is searched for by itself, since `re` is fast only where the first character is fixed.
_SHAPE_HINTS = [
    re.compile(hint).search
    for hint in ("sk-", "gh[pousr]_|github_pat_", "AKIA|AIza", "Bearer ", "://", "PRIVATE KEY")
]
_NAME_HINTS = [
    re.compile(hint).search for hint in ("api[_-]?key|authorization", "secret|ss_token", "password")
]
_SHAPED = re.compile(
    r"sk-[\w-]{16}|gh[pousr]_|github_pat_|AKIA|AIza|Bearer [\w.~+/=-]*\d|://\S{0,2000}[@=]"
)
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:[\w+/=\s]|\\+[nr/]){16,}")
_NAMED = re.compile(
    r"""((?:api[_-]?key|secret(?:_access)?(?:_key)?|password|access_token|authorization)
        \\*["']?[ ]?[:=][ ]?\\*["']?(?:(?:basic|token)[ ])?)([\w.~+/=-]{16,})""",
    re.IGNORECASE | re.VERBOSE,
)
_CONNECTION = re.compile(r"(?i:server|host|source|endpoint|dbname|database|user|uid|name) ?=")

# These fields hold our own keywords or a case's id. They are not masked, because a password such
# as "confirmation" would otherwise make a stored run unreadable.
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
# These settings are not masked, because later commands read them back from the summary.
_READ_BACK = {"name", "gate", "retry", "quarantine"}


_SECRET_WORD = re.compile(
    r"(?:^|_)(?:(?:api|access|auth|secret|private|license|licence)_?(?:key|token)s?|secrets?"
    r"|\w*passwords?|\w*passwd)(?:_|$)|\w_pass$"
)
_MAYBE_SECRET = re.compile(r"(?:^|[_.-])(?:keys|tokens|pat|bearer|jwt)$", re.IGNORECASE)
_ISSUED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.~+/=:-]{16,}")
_SAYS_WHERE = re.compile(
    r"_(?:env|var|file|path|dir|id|name|url|uri|header|type|length|ttl|policy|prompt|message)$"
)
_NUMBERED = re.compile(r"(?:_?v?\d+|_(?:prod|production|staging|dev|test|ci|old|new|backup|b64))+$")
_FOLDERS = {"PWD", "OLDPWD", "SSH_AUTH_SOCK"}

_CONNECTION_PASSWORD = re.compile(
    r"""(?P<name>\b(?:password|pwd|account_?key|shared_?access_?(?:key|signature)|client_?secret
            |api_?key)[ ]?=[ ]?)
        (?P<value>\{[^{}\n]{1,500}\}|'[^'\n]{1,500}'|"[^"\n]{1,500}"
            |[^;\n"]{1,500}(?=;\s*\w[\w ]*=)|[^;&\s"']+)""",
    re.IGNORECASE | re.VERBOSE,
)
_URL_LOGIN = re.compile(r"://([^/\s:]*):?([^\s]*)@[^@\s]*")
_ASSIGNMENT = re.compile(r"-{0,2}([\w-]+)(?:=|: ?)(.+)", re.DOTALL)
_ORDINARY_WORD = re.compile(r"[A-Za-z][a-z_]{0,18}|-----.*-----")


def remember(config: Any = None, folders: Iterable[Path] = ()) -> None:
    """Learn the secrets in the environment, in `config`, and in the `.env` files of `folders`."""
    _KNOWN.look_at_environment()
    dotenvs = [dotenv_variables(folder) for folder in folders]
    if found := [*_secrets_under([config, *dotenvs]), *_named_by(config, dotenvs)]:
        _KNOWN.add(found)


def masked(value: Any) -> Any:
    """Mask the secrets in text, plain data or one of our structs, and replace lone surrogates."""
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
    return (
        isinstance(value, str) and _looks_issued(value) and bool(_NAMED.search(f"{name}={value}"))
    )


def masked_data(value: T) -> T:
    """A faster `masked` for what JSON can hold: it first searches the whole value at once."""
    try:
        text = msgspec.json.encode(value).decode()
    except UnicodeError:
        return cast(T, masked(value))
    return cast(T, masked(value)) if _KNOWN.may_be_in(text) else value


def excerpt(text: str, most: int) -> str:
    """The start and the end of a long text, cut so that no piece of a secret is left."""
    return abridged(_masked_text(text), most) if len(text) > most else text


def masked_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration for the summary. A value under a secret's name is hidden, however short."""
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
    """Mask a case's id. An id must stay stable, so this leaves alone text that only looks like a
    secret, and a known secret that is an ordinary word."""
    for secret in _KNOWN.secrets if _KNOWN.may_be_in(name) else ():
        if not _WORDS.fullmatch(secret.value):
            name = secret.hidden_in(name)
    return name


def public_name(name: str) -> str:
    """An id, group or tag as it may be stored. A digest keeps apart two that differ in a secret."""
    public = without_known_secrets(name)
    return name if public == name else f"{public} #{digest(name)[-6:]}"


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
        text = _NAMED.sub(lambda pair: pair[1] + MASK if _looks_issued(pair[2]) else pair[0], text)
    if "=" in text and _CONNECTION.search(text):
        text = _CONNECTION_PASSWORD.sub(rf"\g<name>{MASK}", text)
    return mask_text(text) if _SHAPED.search(text) else text


class _Secret:
    """One secret value. `hints` are short pieces of it, for a quick search.

    At least one hint survives however the secret is escaped, wrapped over lines or cut.
    """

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
    """Mask the start or end of a secret that is left where a tool such as pytest put "..."."""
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
    """A pattern for one character, or white space, as JSON, Python, URLs or XML escape it."""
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


class _KnownSecrets:
    """Every secret that this process has seen, with its base64 form, longest first."""

    def __init__(self) -> None:
        self.secrets: list[_Secret] = []
        self.hints: set[str] = set()
        self._variables: dict[Any, Any] = {}
        self._lock = threading.RLock()

    def add(self, values: Iterable[str]) -> None:
        with self._lock:
            new = set(values) - {MASK}
            new |= {b64encode(each.encode(errors="replace")).decode().rstrip("=") for each in new}
            new -= {secret.value for secret in self.secrets}
            secrets = [*self.secrets, *map(_Secret, new)]
            self.secrets = sorted(secrets, key=lambda secret: (-len(secret.value), secret.value))
            self.hints = {hint for each in secrets for hint in each.hints}

    def look_at_environment(self) -> None:
        # Comparing the undecoded table takes a hundredth of the time of reading `os.environ`.
        table = getattr(os.environ, "_data", os.environ)
        if table != self._variables:
            with self._lock:
                before, now = self._variables, dict(table)
                changed = (pair for pair in now.items() if before.get(pair[0]) != pair[1])
                self.add(_secrets_under({os.fsdecode(k): os.fsdecode(v) for k, v in changed}))
                self._variables = now

    def may_be_in(self, text: str) -> bool:
        self.look_at_environment()
        has_hint = "=" in text or any(map(text.__contains__, self.hints))
        return has_hint or any(map(call, _SHAPE_HINTS, repeat(text))) or _may_name_one(text)


def _may_name_one(text: str) -> bool:
    return any(map(call, _NAME_HINTS, repeat(text.lower())))


_KNOWN = _KnownSecrets()


def _named_by(config: Any, dotenvs: list[dict[str, str]]) -> Iterable[str]:
    """The secrets in a chat model's headers, and in the variable that its `api_key_env` names."""
    for item in config if isinstance(config, list) else ():
        yield from _named_by(item, dotenvs)
    for key, value in config.items() if isinstance(config, Mapping) else ():
        if key == "api_key_env" and isinstance(value, str):
            keys = [variables.get(value) for variables in (os.environ, *dotenvs)]
            yield from _secrets_under(keys, is_secret=True)
        elif key == "headers":
            yield from filter(_looks_issued, _secrets_under(value, is_secret=True))
        else:
            yield from _named_by(value, dotenvs)


@lru_cache(maxsize=1024)
def _names_a_secret(name: str) -> bool:
    """Whether a name suggests a secret. This is wider than `is_secret_name`, which is frozen."""
    if name in _FOLDERS:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.\s-]", "_", name).lower()
    if is_secret_name(name) or is_secret_name(_NUMBERED.sub("", words)):
        return True
    return bool(_SECRET_WORD.search(words)) and not _SAYS_WHERE.search(words)


def _looks_issued(value: str) -> bool:
    """Whether a value looks like a generated key. This decides where its name does not."""
    return bool(_ISSUED.fullmatch(value)) and not value.startswith(("application/", "text/"))


def _secrets_under(value: Any, name: str = "", *, is_secret: bool = False) -> Iterator[str]:
    """The secrets in plain data: what is named as one, and passwords inside other text."""
    is_secret = is_secret or _names_a_secret(name)
    if not is_secret and _MAYBE_SECRET.search(name):
        yield from filter(_looks_issued, _secrets_under(value, is_secret=True))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_under(item, str(key), is_secret=is_secret)
    elif isinstance(value, list | tuple):
        for before, item in zip(["", *value], value, strict=False):
            flag = before if isinstance(before, str) and before.startswith("-") else ""
            yield from _secrets_under(item, flag, is_secret=is_secret)
    elif isinstance(value, str):
        found = [*_inside(value), *([value.strip(), *_parts(value)] if is_secret else ())]
        yield from (secret for secret in found if len(secret) >= SHORTEST_SECRET)


def _parts(secret: str) -> Iterator[str]:
    """The parts that may be printed alone: a key in a list, a line, the token after "Bearer"."""
    if isinstance(data := _as_json(secret), dict | list):
        yield from _secrets_under(data, is_secret=isinstance(data, list))
        return
    for line in secret.replace("\\n", "\n").splitlines():
        parts = [line.strip(), *re.split(r"[,;|\s\"']+", line)]
        yield from (part for part in parts if not _ORDINARY_WORD.fullmatch(part))


def _inside(text: str) -> Iterator[str]:
    """The secrets inside a URL, a connection string, a `name=value` pair or a JSON object."""
    for user, password in _URL_LOGIN.findall(text) if "://" in text else ():
        if password or not _ORDINARY_WORD.fullmatch(user):
            yield from {password or user, unquote(password or user)}
    if "=" in text:
        yield from (found["value"].strip("{}'\"") for found in _CONNECTION_PASSWORD.finditer(text))
        yield from (value for key, value in URL_PARAMETER.findall(text) if _names_a_secret(key))
    if (pair := _ASSIGNMENT.fullmatch(text)) and _names_a_secret(pair[1]):
        yield from (pair[2].strip(), *_parts(pair[2]))
    if isinstance(data := _as_json(text), dict):
        yield from _secrets_under(data)


def _as_json(text: str) -> Any:
    try:
        return json.loads(text, strict=False) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def dotenv_variables(folder: Path) -> dict[str, str]:
    """The variables in `.env`, which a target may load by itself. We set none of them."""
    file = folder / ".env"
    try:
        # A secret manager may put a named pipe here, and reading that would empty it.
        text = decoded(file.read_bytes(), "replace") if file.is_file() else ""
    except OSError:
        return {}
    if not text:
        return {}
    from dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO(text, newline=None))
    return {line.key: line.value for line in lines if line.key and line.value}
