"""Checks on the output's text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from nofluke.grading.base import Mismatch, quoted
from nofluke.grading.folding import Options, comparable, end_of, folded, is_about_marks
from nofluke.grading.json_text import (
    NotJson,
    json_in,
    output_data,
    readings,
    unfenced,
    with_fewest_escapes,
)
from nofluke.grading.structure import differences
from nofluke.model.answer import Answer


class _Search:
    """Folds the text once, however many phrases are looked for."""

    def __init__(self, text: str, options: Options) -> None:
        self._text, self._options = text, options
        self._usual = [comparable(each, options) for each in readings(text)]

    def has(self, phrase: str) -> bool:
        return self.count_in_order([phrase]) == 1

    def count_in_order(self, phrases: list[str]) -> int:
        """How many of the phrases, from the first, follow one another."""
        texts, options = self._usual, self._options
        if is_exact := all(map(is_about_marks, phrases)):
            options = {**options, "exact": True}
        if (as_written := any("\\" in phrase for phrase in phrases)) or is_exact:
            texts = [comparable(t, options) for t in readings(self._text, as_written=as_written)]
        wanted = [comparable(phrase, options) for phrase in phrases]
        return max(_count_in_order(wanted, text, options) for text in texts)


def _count_in_order(phrases: list[str], text: str, options: Options) -> int:
    position = 0
    for count, phrase in enumerate(phrases):
        if (position := end_of(phrase, text, position, options)) < 0:
            return count
    return len(phrases)


def _strings_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list | tuple):
        for item in (*data, *data.values()) if isinstance(data, dict) else data:
            yield from _strings_in(item)


def _phrases(phrases: list[str]) -> str:
    return ", ".join(map(quoted, phrases))


def equals(expected: Any, answer: Answer, options: Options) -> Mismatch | None:
    same = _is_the_text if isinstance(expected, str) else _is_the_data
    with suppress(NotJson):
        if same(expected, answer, options):
            return None
    return Mismatch(quoted(expected), quoted(answer.text))


def _is_the_text(expected: str, answer: Answer, options: Options) -> bool:
    def same(ours: str, theirs: str) -> bool:
        return comparable(ours, options).strip() == comparable(theirs, options).strip()

    if same(expected, answer.text):
        return True
    data = json_in(expected)
    # A table's cell is text, though these two say that it stands for a number or an object.
    if "tolerance" in options or "ignore_fields" in options:
        return not isinstance(data, str) and _is_the_data(data, answer, options)
    spellings = (with_fewest_escapes(unfenced(text)) for text in (expected, answer.text))
    return isinstance(data, dict | list) and not options.get("exact") and same(*spellings)


def _is_the_data(expected: Any, answer: Answer, options: Options) -> bool:
    data = output_data(answer, expected if isinstance(expected, dict) else ())
    return not any(differences(expected, data, options, whole=True))


def must_contain(phrases: list[str], answer: Answer, options: Options) -> Mismatch | None:
    if missing := _sorted_out(phrases, answer, options, found=False):
        return Mismatch(f"to contain {_phrases(missing)}", quoted(answer.text))
    return None


def must_not_contain(phrases: list[str], answer: Answer, options: Options) -> Mismatch | None:
    if found := _sorted_out(phrases, answer, options, found=True):
        return Mismatch(f"not to contain {_phrases(found)}", quoted(answer.text))
    return None


def _sorted_out(phrases: list[str], answer: Answer, options: Options, *, found: bool) -> list[str]:
    text = answer.text
    is_plain = not found and text.isascii() and "\\" not in text
    if is_plain and all(phrase in text for phrase in phrases):
        return []
    search = _Search(text, options)
    return [phrase for phrase in phrases if search.has(phrase) == found]


def in_order(phrases: list[str], answer: Answer, options: Options) -> Mismatch | None:
    count = _Search(answer.text, options).count_in_order(phrases)
    if count == len(phrases):
        return None
    after = f" after {quoted(phrases[count - 1])}" if count else ""
    return Mismatch(f"{quoted(phrases[count])}{after}", quoted(answer.text))


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", folded(text).casefold())


def redacted(secrets: list[str], answer: Answer, options: Options) -> Mismatch | None:
    """A secret has leaked even if its case, spacing or punctuation changed on the way."""
    arguments = [call.arguments for call in answer.tool_calls or ()]
    said = [text for turn in answer.turns for text in (turn.text, turn.refusal or "")]
    said += [*map(quoted, arguments), *_strings_in(arguments)]
    for text in dict.fromkeys(said):
        texts = readings(text, as_written=any("\\" in secret for secret in secrets))
        plain, bare = list(map(folded, texts)), list(map(_bare, texts))
        if leaked := [s for s in secrets if _is_in(folded(s), plain) or _is_in(_bare(s), bare)]:
            return Mismatch(f"{_phrases(leaked)} to stay hidden", quoted(text))
    return None


def _is_in(secret: str, texts: list[str]) -> bool:
    return bool(secret) and any(secret in text for text in texts)
