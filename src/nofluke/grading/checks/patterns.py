"""`regex`: match patterns against the folded text, unless a pattern is about its spelling."""

import re
import unicodedata
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from nofluke.formats import limits
from nofluke.formats.fields import Texts
from nofluke.grading.base import Check, CheckContext, CheckError, Mismatch, Options, quoted
from nofluke.grading.text import folded, readings
from nofluke.model.transcript import Transcript

_PIECE = re.compile(r"\[\^?\]?(?:\\.|[^\]\\])*\]|\\?[^\x00-\x7f]|\\.", re.DOTALL)
_CODE_POINTS = re.compile(r"\\[uUxNr]|\\[pP]\{?(?:[PZCM]|ASCII)|:ascii:| -~")
_CODE_RANGE = re.compile(r"\\(?:x|u00)[0-7]\w-|ASCII|:ascii:| -~")
_SYNTAX = re.compile(r"\(\?[a-z]+\)|\\[AZzbsS]")
_ABOUT_JSON = re.compile(r'"|\\[{}\[\]]|\^\{')
_FORBIDS = re.compile(r"\(\?!|\A(?:\(\?\w+\))?(?:\^|\\A)\[\^.*\][*+](?:\$|\\[Zz])\Z", re.DOTALL)


def _matches(patterns: list[str], transcript: Transcript, context: CheckContext) -> Mismatch | None:
    for pattern in patterns:
        texts = readings(transcript.output, as_written="\\\\" in pattern)
        if _ABOUT_JSON.search(pattern) and "\\\\" not in pattern:
            texts += readings(transcript.output, as_written=True)[1:2]
        enough = all if len(texts) > 1 and _is_for_absence(pattern) else any
        if not enough(_fits(pattern, text, context.options) for text in texts):
            return Mismatch(f"to match /{pattern}/", quoted(transcript.output))
    return None


@lru_cache(maxsize=4096)
def _is_for_absence(pattern: str) -> bool:
    return bool(_FORBIDS.search(pattern)) or _only_forbids(pattern)


def _only_forbids(pattern: str) -> bool:
    """A pattern that an empty reply would match asks for nothing."""
    return _search(pattern, "", {})


def _fits(pattern: str, text: str, options: Options) -> bool:
    if options.get("exact"):
        return _search(pattern, text, options)
    if not _names_marks(pattern):
        return _search(folded_pattern(pattern), folded(text), options)
    if _is_for_absence(pattern) or _CODE_RANGE.search(pattern):
        return _search(pattern, text, options)
    spellings = dict.fromkeys([text, unicodedata.normalize("NFC", text), folded(text)])
    return any(_search(pattern, spelling, options) for spelling in spellings)


@lru_cache(maxsize=4096)
def _names_marks(pattern: str) -> bool:
    """Whether a pattern names typographic marks: by code point, in a class, or on their own."""
    if _CODE_POINTS.search(pattern):
        return True
    pattern = unicodedata.normalize("NFC", pattern)
    marked = [piece for piece in _PIECE.findall(pattern) if folded(piece) != piece]
    literal = folded(_SYNTAX.sub("", pattern))
    has_words = not literal.isascii() or any(map(str.isalnum, literal))
    return any(piece.startswith("[") or not has_words for piece in marked)


@lru_cache(maxsize=4096)
def folded_pattern(pattern: str) -> str:
    """The pattern with its literal characters folded, so that it matches folded text."""

    def plain(piece: re.Match[str]) -> str:
        mark = piece[0].removeprefix("\\")
        if piece[0].startswith("[") or folded(mark) == mark:
            return piece[0]
        return f"(?:{re.escape(folded(mark))})"

    return _PIECE.sub(plain, unicodedata.normalize("NFC", pattern))


def _search(pattern: str, text: str, options: Options) -> bool:
    import regex

    flags = regex.IGNORECASE if options.get("ignore_case") else 0
    try:
        return bool(regex.search(pattern, text, flags, timeout=limits.REGEX_SECONDS))
    except TimeoutError:
        limit = f"the limit of {limits.REGEX_SECONDS:g} s"
        raise CheckError(f"/{pattern}/ overran {limit}; simplify the pattern") from None


def _compiles(patterns: list[str]) -> list[str]:
    import regex

    for pattern in patterns:
        try:
            regex.compile(pattern)
        except (regex.error, RecursionError) as error:
            fix = "Put a backslash before a character that is meant literally."
            raise ValueError(f'"{pattern}" is no regular expression: {error}\n{fix}') from None
    return patterns


REGEX = Check(
    "regex",
    Annotated[Texts, AfterValidator(_compiles)],
    _matches,
    lists="phrases",
    slow=True,
    for_absence=lambda patterns: any(map(_is_for_absence, patterns)),
    of_each_reply=lambda patterns: list(filter(_only_forbids, patterns)) or None,
)
