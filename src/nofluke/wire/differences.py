"""Say how a request differs from the recorded one, and which `ignore` pattern would mend that."""

import re

from nofluke.formats.storable import abridged
from nofluke.model.recording import Difference
from nofluke.wire.matching import Matcher, Mismatch
from nofluke.wire.sent import ADDRESS, HEADER, NOT_TEXT, QUERY, TIMEOUT, Sent

_WHAT = (
    (re.escape(ADDRESS), "the address"),
    (re.escape(QUERY), "the address's query"),
    (re.escape(TIMEOUT), "the timeout"),
    (re.escape(HEADER), "a header"),
    (r"model\b", "the model"),
    (r"tools\b|toolConfig\b|functions\b", "the tools"),
    (r"messages\b|input\b|contents\b|prompt\b|system|instructions\b|an earlier", "the messages"),
)
_EQUAL_CHARACTERS, _DIFFERING_CHARACTERS, _WORDS_CHARACTERS = 300, 100_000, 40
_MOST_PATTERNS = 5
_WORD_SO_FAR = re.compile(r"(?:\w[\w.:-]*)?\Z")
# The words before a value, back to any digit, since that may be part of something that moves too.
_LEAD = re.compile(r"(?:\b[^\W\d]+[^\w\0]+){1,3}\Z")
# The start of a word such as "ticket-17", which ties it down in every case.
_STEM = re.compile(r"[^\W\d_]{3,}[-_:]")
_TAIL = re.compile(r"(?:[^\w\n\0]+[^\W\d]+\b){1,3}")
# From the narrowest to the widest.
_VALUES = (r"-?\d[\d.:e-]*", r"[\w.:-]+", r'[^\s"]+', r'[^"\n]*', r".*")
_CHARACTERS_AFTER = 4


def difference(number: int, matcher: Matcher, unused: list[Sent], new: Sent) -> Difference:
    """How request `number` differs from the closest of the recorded ones that are left."""
    if not unused:
        return Difference(number, "an added request", now=as_text(new))
    texts = set(new.texts)
    old = min(unused, key=lambda each: len(texts.symmetric_difference(each.texts)))
    found = matcher.mismatch(old, new)
    assert found is not None
    what = next((what for start, what in _WHAT if re.match(start, found.place)), "a parameter")
    before, now = as_text(old, new), as_text(new, old)
    return Difference(number, what, before, now, _words(found), _mending(matcher, old, new))


def as_text(request: Sent, other: Sent | None = None) -> str:
    """A request, to be compared line by line. What it shares with `other` is shortened."""
    shared = set(other.texts) if other else set()
    lines = []
    for place, text in zip(request.places, request.texts, strict=True):
        if place.endswith(NOT_TEXT):
            name, _, value = text.partition(": ")
            lines.append(f"{place[:-1]} = {value or name}")
        else:
            text = abridged(text, _EQUAL_CHARACTERS if text in shared else _DIFFERING_CHARACTERS)
            lines.append(f"{place}:\n  " + text.replace("\n", "\n  "))
    return "\n".join(lines)


def _word_start(text: str, at: int) -> int:
    found = _WORD_SO_FAR.search(text, max(0, at - _WORDS_CHARACTERS // 2), at)
    return found.start() if found else at


def _words(found: Mismatch) -> tuple[str, str] | None:
    if found.old is None or found.new is None:
        return None
    start = _word_start(found.old, found.at)
    old, new = (text[start : start + _WORDS_CHARACTERS] for text in (found.old, found.new))
    return old.replace("\0", "..."), new.replace("\0", "...")


def _mending(matcher: Matcher, old: Sent, new: Sent) -> str | None:
    """A pattern with which the two requests are the same, if a short one is found."""
    patterns: list[str] = []
    while found := matcher.mismatch(old, new, ["|".join(patterns)]):
        pattern = _pattern_for(found)
        if pattern is None or pattern in patterns or len(patterns) == _MOST_PATTERNS:
            return None
        patterns.append(pattern)
    return "|".join(patterns)


def _pattern_for(found: Mismatch) -> str | None:
    if found.old is None or found.new is None or found.place in (ADDRESS, "model"):
        return None
    start = _word_start(found.old, found.at)
    lead = _LEAD.search(found.old, max(0, start - _WORDS_CHARACTERS), start)
    if stem := _STEM.match(found.old, start, found.at):
        lead, start = stem, stem.end()
    for value in _VALUES:
        old, new = (re.compile(value).match(text, start) for text in (found.old, found.new))
        if not (old and new and min(old.end(), new.end()) >= found.at and old[0] != new[0]):
            continue
        after = found.old[old.end() :][:_CHARACTERS_AFTER]
        if after == found.new[new.end() :][:_CHARACTERS_AFTER]:
            # With no words to tie it to, a pattern would hide text all over every request.
            if lead:
                return _escaped(lead[0]) + value
            tail = _TAIL.match(found.old, old.end())
            return value + _escaped(tail[0]) if tail and value in _VALUES[:2] else None
    return None


def _escaped(text: str) -> str:
    """Unlike `re.escape`, this stays readable, and fits between TOML's single quotes."""
    return (
        re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text).replace("\n", r"\n").replace("'", r"\x27")
    )
