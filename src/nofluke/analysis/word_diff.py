"""Mark the words by which two texts differ."""

import re
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

# The start and the end of each marked stretch of a text, in characters.
Marks = list[tuple[int, int]]

# Scripts that are written with no spaces are compared a character at a time.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_PIECE = re.compile(rf"(?:[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[-'.,/](?=\w))+|\S)\s*|\s+")
# The time to align two texts grows with the square of their length.
_MOST_ALIGNED = 600


def marked_words(a: str, b: str) -> tuple[Marks, Marks]:
    """For each text, the stretches that the other lacks."""
    if a == b:
        return [], []
    pieces = _PIECE.findall(a), _PIECE.findall(b)
    ours, theirs = ([piece.strip() for piece in each] for each in pieces)
    head = _shared_length(ours, theirs)
    tail = _shared_length(ours[head:][::-1], theirs[head:][::-1])
    only = _unshared(ours[head : len(ours) - tail], theirs[head : len(theirs) - tail])
    return _stretches(pieces[0], head, only[0]), _stretches(pieces[1], head, only[1])


def _shared_length(ours: list[str], theirs: list[str]) -> int:
    differing = (n for n, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(ours), len(theirs)))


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
