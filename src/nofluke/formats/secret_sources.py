"""Find the values that are secret: in variables, in settings and inside other values."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nofluke.formats.secrets import is_secret_name

# Shorter values, such as a local server's "none", would be masked inside ordinary words.
SHORTEST = 8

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

CONNECTION_PASSWORD = re.compile(
    r"""(?P<name>\b(?:password|pwd|account_?key|shared_?access_?(?:key|signature)|client_?secret
            |api_?key)[ ]?=[ ]?)
        (?P<value>\{[^{}\n]{1,500}\}|'[^'\n]{1,500}'|"[^"\n]{1,500}"
            |[^;\n"]{1,500}(?=;\s*\w[\w ]*=)|[^;&\s"']+)""",
    re.IGNORECASE | re.VERBOSE,
)
_URL_LOGIN = re.compile(r"://([^/\s:]*):?([^\s]*)@[^@\s]*")
_URL_PARAMETER = re.compile(r"[?&]([\w.-]{1,50})=([^&\s\"']+)")
_ASSIGNMENT = re.compile(r"-{0,2}([\w-]+)(?:=|: ?)(.+)", re.DOTALL)
_DOTENV_LINE = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(.*))""",
    re.MULTILINE,
)
_ORDINARY_WORD = re.compile(r"[A-Za-z][a-z_]{0,18}|-----.*-----")


def names_a_secret(name: str) -> bool:
    """Wider than `is_secret_name`, on which stored ids and fingerprints depend."""
    if name in _FOLDERS:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.\s-]", "_", name).lower()
    if is_secret_name(name) or is_secret_name(_NUMBERED.sub("", words)):
        return True
    return bool(_SECRET_WORD.search(words)) and not _SAYS_WHERE.search(words)


def looks_issued(value: str) -> bool:
    """For a value whose name leaves it open, such as that of a header or of `keys`."""
    return bool(_ISSUED.fullmatch(value)) and not value.startswith(("application/", "text/"))


def secrets_under(value: Any, name: str = "", *, is_secret: bool = False) -> Iterator[str]:
    """The secrets in plain data: what is named as one, and passwords inside other text."""
    is_secret = is_secret or names_a_secret(name)
    if not is_secret and _MAYBE_SECRET.search(name):
        yield from filter(looks_issued, secrets_under(value, is_secret=True))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secrets_under(item, str(key), is_secret=is_secret)
    elif isinstance(value, list | tuple):
        for before, item in zip(["", *value], value, strict=False):
            flag = before if isinstance(before, str) and before.startswith("-") else ""
            yield from secrets_under(item, flag, is_secret=is_secret)
    elif isinstance(value, str):
        found = [*_inside(value), *([value.strip(), *_parts(value)] if is_secret else ())]
        yield from (secret for secret in found if len(secret) >= SHORTEST)


def _parts(secret: str) -> Iterator[str]:
    """One key of several, one line of a private key, or the token after "Bearer"."""
    if isinstance(data := _as_json(secret), dict | list):
        yield from secrets_under(data, is_secret=isinstance(data, list))
        return
    for line in secret.replace("\\n", "\n").splitlines():
        parts = [line.strip(), *re.split(r"[,;|\s\"']+", line)]
        yield from (part for part in parts if not _ORDINARY_WORD.fullmatch(part))


def _inside(text: str) -> Iterator[str]:
    for user, password in _URL_LOGIN.findall(text) if "://" in text else ():
        if password or not _ORDINARY_WORD.fullmatch(user):
            yield from {password or user, unquote(password or user)}
    if "=" in text:
        yield from (found["value"].strip("{}'\"") for found in CONNECTION_PASSWORD.finditer(text))
        yield from (value for key, value in _URL_PARAMETER.findall(text) if names_a_secret(key))
    if (pair := _ASSIGNMENT.fullmatch(text)) and names_a_secret(pair[1]):
        yield from (pair[2].strip(), *_parts(pair[2]))
    if isinstance(data := _as_json(text), dict):
        yield from secrets_under(data)


def _as_json(text: str) -> Any:
    try:
        return json.loads(text, strict=False) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def dotenv_variables(folder: Path) -> dict[str, str]:
    """What a target may load without our seeing it. These are only masked, and never set."""
    file = folder / ".env"
    try:
        # A secret manager may put a pipe here, which is the target's to read.
        text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    except OSError:
        return {}
    return {
        name: double or single or bare.partition(" #")[0].strip()
        for name, double, single, bare in _DOTENV_LINE.findall(text)
    }
