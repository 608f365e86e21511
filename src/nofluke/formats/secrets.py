"""Keep keys, tokens and URL passwords out of ids, fingerprints and the keys of recordings.

Stored runs depend on those, so these rules must not change. `mask` has wider rules for all else.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:(?:api|access|auth)?(?:key|token)|secret|password|passwd|pwd|passphrase"
    r"|credentials?|authorization|auth|cookie|sig|signature)$|secret_|password_"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s]{1,500}(?=@)")
URL_PARAMETER = re.compile(r"(?<=[?&])([\w.-]{1,50})=([^&\s\"']+)")
_WELL_KNOWN = re.compile(
    r"\b(?:sk-[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|AKIA[0-9A-Z]{16}|AIza[\w-]{30,})"
    r"|(?<=Bearer )[\w.~+/=-]{12,}"
)
# Shorter values, such as a local server's "none", would be masked inside ordinary words.
SHORTEST_SECRET = 8
_MAYBE_ORDINARY = re.compile(r"(?<!api)(?<!secret)(?<!access)(?<!auth)_(key|token)$", re.IGNORECASE)
_SHORTEST_ISSUED_KEY = 20


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def mask_text(text: str) -> str:
    """Mask what has the shape of a secret."""
    text = _WELL_KNOWN.sub(MASK, _URL_PASSWORD.sub(MASK, text))
    return URL_PARAMETER.sub(
        lambda match: f"{match[1]}={MASK}" if is_secret_name(match[1]) else match[0], text
    )


def mask_config(value: Any, name: str = "") -> Any:
    """Mask values by the name of their key or flag, and by their shape."""
    if isinstance(value, Mapping):
        hidden = is_secret_name(name) or name == "headers"
        return {
            key: mask_config(item, "secret" if hidden else str(key)) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        flags = [name, *(item if str(item).startswith("-") else name for item in value)]
        return [mask_config(item, str(flag)) for item, flag in zip(value, flags, strict=False)]
    if not isinstance(value, str):
        return value
    if is_secret_name(name):
        return MASK
    key, equals, _ = value.partition("=")
    if equals and re.fullmatch(r"[\w-]+", key) and is_secret_name(key):
        return f"{key}={MASK}"
    return mask_text(value)


def mask_for_digest(config: Any) -> Any:
    """Like `mask_config`, but keeps short values under names such as `sort_key`.

    Those are settings that change behaviour, so runs that differ in one must not be pooled.
    """
    if not isinstance(config, Mapping):
        return mask_config(config)
    masked = mask_config(config)
    for name, value in config.items():
        if isinstance(value, Mapping) and not is_secret_name(str(name)):
            masked[name] = mask_for_digest(value)
        elif _MAYBE_ORDINARY.search(str(name)) and len(str(value)) < _SHORTEST_ISSUED_KEY:
            masked[name] = value
    return masked


def secret_values(environment: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named like secrets, longest first."""
    names = filter(is_secret_name, environment.keys() - {"PWD"})
    values = {environment.get(name, "").strip() for name in names}
    return sorted((value for value in values if len(value) >= SHORTEST_SECRET), key=len)[::-1]


def mask_values(value: Any, secrets: Iterable[str]) -> Any:
    """Plain data with the given `secrets` masked, and with lone surrogates replaced."""
    if isinstance(value, dict):
        return {mask_values(k, secrets): mask_values(v, secrets) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [mask_values(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    for secret in secrets:
        value = value.replace(secret, MASK)
    return value.encode(errors="replace").decode()
