"""JSON that arrives as text: in a fence, and with escapes."""

import json
import re
from collections.abc import Collection
from typing import Any, NoReturn

from nofluke.grading.base import quoted
from nofluke.model.answer import Answer

_INFO = r'(?:[^\n`{\["]|(?<==)"[^"\n]*"|\{\.\w+\})*\n'
_OPENING_FENCE = re.compile(rf"(`+|~{{3,}})(?:{_INFO}|[ \t]*json\w*)?", re.IGNORECASE)
# Also one that never ends, which would otherwise be scanned again from each quote inside it.
_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)("?)')
_IN_JSON = re.compile(r'[{\[][\w\s.,+-]*+"|\A\s*"')
_MOST_ENCODINGS = 3


class NotJson(Exception):
    pass


def unfenced(text: str) -> str:
    """The inside of the one Markdown fence that is the whole text."""
    text = text.strip("\ufeff\u200b").strip()
    if (opening := _OPENING_FENCE.match(text)) is None:
        return text
    return text[opening.end() :].rstrip(opening[1][0]).strip()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def json_in(text: str) -> Any:
    """The text must be JSON as a whole, though it may stand in one fence."""
    try:
        return json.loads(unfenced(text), parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        raise NotJson from None


def output_data(answer: Answer, fields: Collection[str] = ()) -> Any:
    """A check whose `fields` are those of a returned message, and not of its text, gets that."""
    names_the_message = _has(answer.data, fields)
    try:
        data = json_in(answer.text)
    except NotJson:
        if not names_the_message or answer.text.startswith("{"):
            raise
        return answer.data
    return answer.data if names_the_message and not _has(data, fields) else data


def _has(data: Any, fields: Collection[str]) -> bool:
    return bool(fields) and isinstance(data, dict) and all(name in data for name in fields)


def readings(text: str, *, as_written: bool = False) -> list[str]:
    """The texts to search: JSON's escapes are decoded, since they would hide a letter or a quote.

    `as_written` is for whoever looks for a backslash.
    """
    if "\\" not in text or not _IN_JSON.search(text):
        return [text]
    found = [_decoded(text, _MOST_ENCODINGS)]
    if as_written or not _is_json(text):  # in prose, "C:\new" may hold no line break
        found.append(with_fewest_escapes(text))
    return list(dict.fromkeys([*found, text] if as_written else found))


def with_fewest_escapes(text: str) -> str:
    def respelled(string: re.Match[str]) -> str:
        value = _value(string[1])
        return string[0] if value is None else quoted(value)[:-1] + string[2]

    return _STRING.sub(respelled, text) if "\\" in text else text


def _decoded(text: str, encodings: int) -> str:
    def decoded(string: re.Match[str]) -> str:
        if (value := _value(string[1])) is None:
            return string[0]
        is_encoded_again = encodings > 1 and "\\" in value and _is_json(value)
        return f'"{_decoded(value, encodings - 1) if is_encoded_again else value}{string[2]}'

    return _STRING.sub(decoded, text)


def _value(string: str) -> str | None:
    try:
        return json.loads(f'"{string}"', strict=False) if "\\" in string else None
    except ValueError:
        return None


def _is_json(text: str) -> bool:
    try:
        json_in(text)
    except NotJson:
        return False
    return True
