"""Regular expressions, on text as a reader sees it unless the pattern is about its spelling."""

import re
import unicodedata
from functools import lru_cache

from nofluke.formats import limits
from nofluke.grading.base import CheckError, Mismatch, quoted
from nofluke.grading.folding import Options, folded
from nofluke.grading.json_text import readings
from nofluke.model.answer import Answer

_PIECE = re.compile(r"\[\^?\]?(?:\\.|[^\]\\])*\]|\\?[^\x00-\x7f]|\\.", re.DOTALL)
_CODE_POINTS = re.compile(r"\\[uUxNr]|\\[pP]\{?(?:[PZCM]|ASCII)|:ascii:| -~")
_CODE_RANGE = re.compile(r"\\(?:x|u00)[0-7]\w-|ASCII|:ascii:| -~")
_SYNTAX = re.compile(r"\(\?[a-z]+\)|\\[AZzbsS]")
_ABOUT_JSON = re.compile(r'"|\\[{}\[\]]|\^\{')
_FORBIDS = re.compile(r"\(\?!|\A(?:\(\?\w+\))?(?:\^|\\A)\[\^.*\][*+](?:\$|\\[Zz])\Z", re.DOTALL)


def matches(patterns: list[str], answer: Answer, options: Options) -> Mismatch | None:
    for pattern in patterns:
        texts = readings(answer.text, as_written="\\\\" in pattern)
        if _ABOUT_JSON.search(pattern) and "\\\\" not in pattern:
            texts += readings(answer.text, as_written=True)[1:2]
        enough = all if len(texts) > 1 and is_for_absence(pattern) else any
        if not enough(_fits(pattern, text, options) for text in texts):
            return Mismatch(f"to match /{pattern}/", quoted(answer.text))
    return None


@lru_cache(maxsize=4096)
def is_for_absence(pattern: str) -> bool:
    return bool(_FORBIDS.search(pattern)) or _search(pattern, "", {})


def _fits(pattern: str, text: str, options: Options) -> bool:
    if options.get("exact"):
        return _search(pattern, text, options)
    if not _names_marks(pattern):
        return _search(folded_pattern(pattern), folded(text), options)
    if is_for_absence(pattern) or _CODE_RANGE.search(pattern):
        return _search(pattern, text, options)
    spellings = dict.fromkeys([text, unicodedata.normalize("NFC", text), folded(text)])
    return any(_search(pattern, spelling, options) for spelling in spellings)


@lru_cache(maxsize=4096)
def _names_marks(pattern: str) -> bool:
    """By their code, in a class, or with no word beside them."""
    if _CODE_POINTS.search(pattern):
        return True
    pattern = unicodedata.normalize("NFC", pattern)
    marked = [piece for piece in _PIECE.findall(pattern) if folded(piece) != piece]
    literal = folded(_SYNTAX.sub("", pattern))
    has_words = not literal.isascii() or any(map(str.isalnum, literal))
    return any(piece.startswith("[") or not has_words for piece in marked)


@lru_cache(maxsize=4096)
def folded_pattern(pattern: str) -> str:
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
