"""Text as a reader sees it: one spelling for each letter, quote, dash and space."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

Options = Mapping[str, Any]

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
# NFKC would make 102 of ten squared, and 11/2 of one and a half.
_EXPONENT = re.compile(r"(?<=[0-9])(?=[\u00b2\u00b3\u00b9\u2070\u2074-\u207b])")
_BASE = re.compile(r"(?<=[0-9])(?=[\u2080-\u2089])")
_FRACTION = re.compile(r"(?<=[0-9])(?=[\u00bc-\u00be\u2150-\u215e])")
# It would also join a trade mark's letters to the name before it.
_TRADE_MARK = re.compile("([\u2120\u2122])")
_GAP = r"(?:[ \t]++\n?|\n)[ \t]*+"


def folded(text: str) -> str:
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
    if options.get("exact"):
        return text.casefold() if options.get("ignore_case") else text
    text = folded(text)
    return folded(text.casefold()) if options.get("ignore_case") else text


def is_about_marks(phrase: str) -> bool:
    """Whoever forbids a lone em dash means that mark, and not every hyphen."""
    if phrase.isascii() or any(map(str.isalnum, phrase)):
        return False
    plain = folded(phrase)
    return plain.isascii() and plain != phrase


def end_of(phrase: str, text: str, start: int, options: Options) -> int:
    """Where the phrase first ends, or -1. A space in it may be a wider gap or a wrapped line."""
    at = text.find(phrase, start)
    words = [] if options.get("exact") or " " not in phrase else phrase.split(" ")
    if words and all(words) and at != start and all(word in text for word in words):
        found = re.compile(_GAP.join(map(re.escape, words))).search(text, start)
        return found.end() if found else -1
    return at + len(phrase) if at >= 0 else -1
