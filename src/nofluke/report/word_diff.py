"""Mark the words and lines by which two texts differ, and shorten them without losing those."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from nofluke.formats.storable import abridged
from nofluke.model.words import shared_length

# The start and the end of each marked stretch of a text, in characters.
Marks = list[tuple[int, int]]

# Scripts that are written with no spaces are compared a character at a time.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_PIECE = re.compile(rf"(?:[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[-'.,/](?=\w))+|\S)\s*|\s+")
# The time to align two texts grows with the square of their length.
_MOST_ALIGNED = 600
_LINES_AROUND, _LONGEST_LINE_AROUND = 2, 200


class DiffLine(NamedTuple):
    """Text that is only in the first version ("-"), only in the second ("+"), or in both."""

    sign: Literal["-", "+", " "]
    text: str
    marks: Marks


def shortened_pair(a: str, b: str, most: int) -> tuple[str, str]:
    """Both texts in about `most` characters. The start and the end that they share go first."""
    if max(len(a), len(b)) <= most:
        return a, b
    head = shared_length(a, b) if a != b else 0
    tail = shared_length(a[head:][::-1], b[head:][::-1]) if a != b else 0
    start, dropped = (max(0, shared - most // 5) for shared in (head, tail))

    def kept(text: str) -> str:
        middle = abridged(text[start : len(text) - dropped], most)
        return "... " * bool(start) + middle + " ..." * bool(dropped)

    return kept(a), kept(b)


def line_diff(a: str, b: str, most: int) -> Iterator[DiffLine]:
    """Each run of lines that differs, in about `most` characters, and a few lines around it."""
    ours, theirs = a.splitlines(), b.splitlines()
    matcher = SequenceMatcher(None, ours, theirs)
    for number, hunk in enumerate(matcher.get_grouped_opcodes(_LINES_AROUND)):
        if number:
            yield DiffLine(" ", "...", [])
        for kind, start, end, their_start, their_end in hunk:
            old, new = ours[start:end], theirs[their_start:their_end]
            if kind == "equal":
                yield from (DiffLine(" ", abridged(each, _LONGEST_LINE_AROUND), []) for each in old)
                continue
            texts = shortened_pair("\n".join(old), "\n".join(new), most)
            marks = marked_words(*texts) if old and new else ([], [])
            yield from [DiffLine("-", texts[0], marks[0])] if old else ()
            yield from [DiffLine("+", texts[1], marks[1])] if new else ()


def marked_words(a: str, b: str) -> tuple[Marks, Marks]:
    """For each text, the stretches that the other lacks."""
    if a == b:
        return [], []
    pieces = _PIECE.findall(a), _PIECE.findall(b)
    ours, theirs = ([piece.strip() for piece in each] for each in pieces)
    head = shared_length(ours, theirs)
    tail = shared_length(ours[head:][::-1], theirs[head:][::-1])
    only = _unshared(ours[head : len(ours) - tail], theirs[head : len(theirs) - tail])
    return _stretches(pieces[0], head, only[0]), _stretches(pieces[1], head, only[1])


def _unshared(ours: list[str], theirs: list[str]) -> tuple[list[bool], list[bool]]:
    if max(len(ours), len(theirs)) > _MOST_ALIGNED:
        return _in_no_shared_pair(ours, theirs), _in_no_shared_pair(theirs, ours)
    only = [True] * len(ours), [True] * len(theirs)
    for at, there, size in SequenceMatcher(None, ours, theirs, False).get_matching_blocks():
        only[0][at : at + size] = only[1][there : there + size] = [False] * size
    return only


def _in_no_shared_pair(ours: list[str], theirs: list[str]) -> list[bool]:
    known = set(pairwise(theirs))
    shared = [False, *(pair in known for pair in pairwise(ours)), False]
    return [not (shared[at] or shared[at + 1]) for at in range(len(ours))]


def _stretches(pieces: list[str], head: int, only: list[bool]) -> Marks:
    starts = [0, *accumulate(map(len, pieces))]
    marks: Marks = []
    for at in (head + n for n, is_marked in enumerate(only) if is_marked):
        joins_on = at > head and only[at - head - 1]
        marks.append(
            (marks.pop()[0] if joins_on else starts[at], starts[at] + len(pieces[at].rstrip()))
        )
    return marks
