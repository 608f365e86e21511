"""The checks that look for phrases in the output, such as `must_contain` and `redacted`."""

import re

from nofluke.formats.fields import Texts
from nofluke.grading.base import Check, CheckContext, Mismatch, Options, quoted
from nofluke.grading.checks.tools import require_arguments, require_every_call
from nofluke.grading.text import comparable, folded, readings
from nofluke.model.transcript import Transcript
from nofluke.shapes.conversations import strings_in

_GAP = r"(?:[ \t]++\n?|\n)[ \t]*+"


def _must_contain(
    phrases: list[str], transcript: Transcript, context: CheckContext
) -> Mismatch | None:
    if missing := _select(phrases, transcript, context.options, found=False):
        return Mismatch(f"to contain {_phrases(missing)}", quoted(transcript.output))
    return None


def _contains_any(
    phrases: list[str], transcript: Transcript, context: CheckContext
) -> Mismatch | None:
    if _select(phrases, transcript, context.options, found=True):
        return None
    return Mismatch(f"to contain one of {_phrases(phrases)}", quoted(transcript.output))


def _must_not_contain(
    phrases: list[str], transcript: Transcript, context: CheckContext
) -> Mismatch | None:
    if found := _select(phrases, transcript, context.options, found=True):
        return Mismatch(f"not to contain {_phrases(found)}", quoted(transcript.output))
    return None


def _in_order(phrases: list[str], transcript: Transcript, context: CheckContext) -> Mismatch | None:
    count = _PhraseFinder(transcript.output, context.options).count_in_order(phrases)
    if count == len(phrases):
        return None
    after = f" after {quoted(phrases[count - 1])}" if count else ""
    return Mismatch(f"{quoted(phrases[count])}{after}", quoted(transcript.output))


def _redacted(secrets: list[str], transcript: Transcript, context: CheckContext) -> Mismatch | None:
    """A secret has leaked even if its case, spacing or punctuation changed on the way."""
    arguments = [call.arguments for call in transcript.tool_calls or ()]
    said = [
        *(step.text for step in transcript.earlier),
        transcript.output,
        transcript.refusal or "",
    ]
    said += [*map(quoted, arguments), *strings_in(arguments)]
    for text in dict.fromkeys(said):
        texts = readings(text, as_written=any("\\" in secret for secret in secrets))
        plain, bare = list(map(folded, texts)), list(map(_bare, texts))
        if leaked := [s for s in secrets if _is_in(folded(s), plain) or _is_in(_bare(s), bare)]:
            return Mismatch(f"{_phrases(leaked)} to stay hidden", quoted(text))
    require_every_call(transcript)
    require_arguments(transcript)
    return None


def _is_in(secret: str, texts: list[str]) -> bool:
    return bool(secret) and any(secret in text for text in texts)


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", folded(text).casefold())


def _phrases(phrases: list[str]) -> str:
    return ", ".join(map(quoted, phrases))


def _select(
    phrases: list[str], transcript: Transcript, options: Options, *, found: bool
) -> list[str]:
    """The phrases that the output holds or, if not `found`, those that it lacks."""
    text = transcript.output
    is_plain = not found and text.isascii() and "\\" not in text
    if is_plain and all(phrase in text for phrase in phrases):
        return []
    finder = _PhraseFinder(text, options)
    return [phrase for phrase in phrases if bool(finder.count_in_order([phrase])) == found]


class _PhraseFinder:
    """Folds the text once, however many phrases are looked for."""

    def __init__(self, text: str, options: Options) -> None:
        self._text, self._options = text, options
        self._usual = [comparable(each, options) for each in readings(text)]

    def count_in_order(self, phrases: list[str]) -> int:
        """How many of the phrases, from the first, follow one another."""
        texts, options = self._usual, self._options
        if is_exact := all(map(_is_about_marks, phrases)):
            options = {**options, "exact": True}
        if (as_written := any("\\" in phrase for phrase in phrases)) or is_exact:
            texts = [comparable(t, options) for t in readings(self._text, as_written=as_written)]
        wanted = [comparable(phrase, options) for phrase in phrases]
        return max(_count_in_order(wanted, text, options) for text in texts)


def _count_in_order(phrases: list[str], text: str, options: Options) -> int:
    position = 0
    for count, phrase in enumerate(phrases):
        if (position := _end_of(phrase, text, position, options)) < 0:
            return count
    return len(phrases)


def _is_about_marks(phrase: str) -> bool:
    """Whether a phrase is only typographic marks. A lone em dash must not match every hyphen."""
    if phrase.isascii() or any(map(str.isalnum, phrase)):
        return False
    plain = folded(phrase)
    return plain.isascii() and plain != phrase


def _end_of(phrase: str, text: str, start: int, options: Options) -> int:
    """Where the phrase's first match ends, or -1. A space matches any gap or a wrapped line."""
    at = text.find(phrase, start)
    words = [] if options.get("exact") or " " not in phrase else phrase.split(" ")
    if words and all(words) and at != start and all(word in text for word in words):
        found = re.compile(_GAP.join(map(re.escape, words))).search(text, start)
        return found.end() if found else -1
    return at + len(phrase) if at >= 0 else -1


MUST_CONTAIN = Check("must_contain", Texts, _must_contain, lists="phrases")
CONTAINS_ANY = Check("contains_any", Texts, _contains_any, lists="phrases")
MUST_NOT_CONTAIN = Check(
    "must_not_contain",
    Texts,
    _must_not_contain,
    lists="phrases",
    for_absence=True,
    of_each_reply=list,
)
IN_ORDER = Check("in_order", Texts, _in_order, lists="phrases")
REDACTED = Check("redacted", Texts, _redacted, lists="phrases", for_absence=True, every_turn=True)
