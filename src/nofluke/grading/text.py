"""Read an output's text as a person would, for all checks alike.

Folding gives each letter, quote, dash and space one spelling. JSON is found inside a Markdown
fence, and its escapes are decoded before a search.
"""

import json
import re
import unicodedata
from collections.abc import Collection
from typing import Any, NoReturn

from nofluke.grading.base import Options, quoted
from nofluke.model.transcript import Transcript

_UNSEEN = (
    "\u00ad\u034f\u061c\u180e\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060"
    "\u2061\u2062\u2063\u2064\u2066\u2067\u2068\u2069\ufe0e\ufe0f\ufeff"
)
_PLAIN = {
    **dict.fromkeys(
        "\u2018\u2019\u201a\u201b\u2032\u2035\u02b9\u02bb\u02bc\u00b4\u2039\u203a", "'"
    ),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u2036\u02ba\u00ab\u00bb\u301d\u301e", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2043\u2212\u02d7\u2e3a\u2e3b", "-"),
    **dict.fromkeys("\u0085\u2028\u2029", "\n"),
    **dict.fromkeys(_UNSEEN, ""),
    "\u1680": " ",
    "\u2044": "/",
}
_MARK = re.compile(f"[{''.join(_PLAIN)}]")
# NFKC alone would turn ten squared into "102", and one and a half into "11/2".
_EXPONENT = re.compile(r"(?<=[0-9])(?=[\u00b2\u00b3\u00b9\u2070\u2074-\u207b])")
_BASE = re.compile(r"(?<=[0-9])(?=[\u2080-\u2089])")
_FRACTION = re.compile(r"(?<=[0-9])(?=[\u00bc-\u00be\u2150-\u215e])")
# NFKC would also join a trade mark's letters to the name before it.
_TRADE_MARK = re.compile("([\u2120\u2122])")

_INFO = r'(?:[^\n`{\["]|(?<==)"[^"\n]*"|\{\.\w+\})*\n'
_OPENING_FENCE = re.compile(rf"(`+|~{{3,}})(?:{_INFO}|[ \t]*json\w*)?", re.IGNORECASE)
# This also matches a string that never ends, or it would be scanned again from each quote in it.
_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)("?)')
_IN_JSON = re.compile(r'[{\[][\w\s.,+-]*+"|\A\s*"')
_MOST_ENCODINGS = 3


class NotJson(Exception):
    pass


def folded(text: str) -> str:
    """The text with one spelling for each letter, quote, dash and space."""
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if text.isascii():
        return text
    text = _without_marks(text)
    if unicodedata.is_normalized("NFKC", text):
        return text
    text = _FRACTION.sub(" ", _EXPONENT.sub("^", _BASE.sub("_", text)))
    pieces = _TRADE_MARK.split(text)
    pieces[::2] = (unicodedata.normalize("NFKC", piece) for piece in pieces[::2])
    return _without_marks("".join(pieces))


def _without_marks(text: str) -> str:
    return _MARK.sub(lambda mark: _PLAIN[mark[0]], text)


def comparable(text: str, options: Options) -> str:
    """The form in which to compare text: folded unless `exact`, and in lower case if asked."""
    if options.get("exact"):
        return text.casefold() if options.get("ignore_case") else text
    text = folded(text)
    return folded(text.casefold()) if options.get("ignore_case") else text


def unfenced(text: str) -> str:
    """Strip the Markdown fence, if the whole text is one fenced block."""
    text = text.strip("\ufeff\u200b").strip()
    if (opening := _OPENING_FENCE.match(text)) is None:
        return text
    return text[opening.end() :].rstrip(opening[1][0]).strip()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def json_in(text: str) -> Any:
    """Parse text that is JSON as a whole, with or without a fence. Raises NotJson."""
    try:
        return json.loads(unfenced(text), parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        raise NotJson from None


def output_data(transcript: Transcript, fields: Collection[str] = ()) -> Any:
    """The output as data, for a check on `fields`. Raises NotJson.

    If the target returned an SDK's message, this is the JSON in the message's text, unless only the
    message itself has those fields.
    """
    names_the_message = _has(transcript.data, fields)
    try:
        data = json_in(transcript.output)
    except NotJson:
        if not names_the_message or transcript.output.startswith("{"):
            raise
        return transcript.data
    return transcript.data if names_the_message and not _has(data, fields) else data


def _has(data: Any, fields: Collection[str]) -> bool:
    return bool(fields) and isinstance(data, dict) and all(name in data for name in fields)


def readings(text: str, *, as_written: bool = False) -> list[str]:
    """The texts to search, with JSON's escapes decoded, since they would hide a letter or a quote.

    `as_written` adds the undecoded text, for a check that looks for a backslash.
    """
    if "\\" not in text or not _IN_JSON.search(text):
        return [text]
    found = [_decoded(text, _MOST_ENCODINGS)]
    if as_written or not _is_json(text):  # In prose, the \n of "C:\new" is no line break.
        found.append(with_fewest_escapes(text))
    return list(dict.fromkeys([*found, text] if as_written else found))


def with_fewest_escapes(text: str) -> str:
    """Rewrite each JSON string in the text with only the escapes that it needs."""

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
