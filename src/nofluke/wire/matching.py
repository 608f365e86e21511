"""Decide whether a request is the same as a recorded one. When in doubt, it is not.

Two texts are read side by side. Where they part, both must hold one thing that may move there: a
folder, a time that is "now", or a made-up id. Nothing here reads a clock or a file.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from nofluke.formats import limits
from nofluke.wire.sent import ADDRESS, Sent
from nofluke.wire.times import WORD_START, any_time, are_both_now

# No time, id or temporary name is longer than this.
_REACH = 200
_BLOCK = 512
_FIXED = (ADDRESS, "model")
_IGNORED = "\0"

# Each kind of id, with the least number of characters in which two random ones differ.
_IDS = (
    (r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}(?![0-9a-fA-F])", 4),
    (rf"{WORD_START}(?<!\d\.)(?:0x)?[0-9a-fA-F]{{8,64}}(?![A-Za-z0-9])", 4),
    (rf"{WORD_START}tmp[a-z0-9_]{{8}}(?![A-Za-z0-9])", 4),
    (r"(?:(?<![\w-])|(?<=\\[nt]))(?<!\\)[A-Za-z0-9_-]{16,128}(?![\w-])", 8),
)
_NO_WORD = re.compile(r"^tmp|^(?=.*\d).*[A-Za-z]|[a-z][A-Z].*[a-z][A-Z].*[a-z][A-Z]")
_TEMPORARY_NAME = r"tmp\.\w{6,}|[\w-]{8,128}"
# pytest numbers a test's folder, so two trials may have the same one by chance.
_PYTESTS_FOLDER = re.compile(r"pytest-of-[\w.-]+[/\\]pytest-\d+(?:[/\\]popen-gw\d+)?[/\\]\w+")


class Folders(NamedTuple):
    """The folders of one process that are elsewhere for another commit or machine."""

    checkout: str
    temporary: str
    real_temporary: str


class Past(NamedTuple):
    """What a matcher knows of the recorded trial.

    `made_up` are the only ids that may move in a request that was itself replayed.
    `holds` says whether a text stands anywhere in its requests or replies.
    """

    folders: Folders
    made_up: Collection[str]
    holds: Callable[[str], bool]


class Mismatch(NamedTuple):
    """The first place that differs, with its two texts from the last thing that moved.

    The texts agree in their first `at` characters. They are None if the places themselves differ.
    """

    place: str
    old: str | None = None
    new: str | None = None
    at: int = 0


class Matcher:
    """Matches the requests of one trial. `ids` and `folders` say what stands for recorded ones."""

    def __init__(self, past: Past, folders: Folders, ignore: Sequence[str] = ()) -> None:
        self.past, self.own_folders = past, folders
        self.ignore = [re.compile(pattern) for pattern in ignore]
        self.ids: dict[str, str] = {}
        self.folders: dict[str, str] = {}
        self.matched: set[tuple[str, str]] = set()
        self.texts: set[str] = set()

    def accept(self, old: Sent, new: Sent) -> bool:
        """Whether the requests are the same. If so, what moved in them holds from now on."""
        comparison = _Comparison(self, old, new, self.ignore)
        if old.places != new.places or comparison.mismatch():
            return False
        self.ids, self.folders = comparison.ids, self.folders | comparison.folders
        self.matched.update(zip(old.texts, new.texts, strict=True))
        self.texts.update(new.texts)
        return True

    def mismatch(self, old: Sent, new: Sent, also_ignore: Sequence[str] = ()) -> Mismatch | None:
        return _Comparison(self, old, new, [*self.ignore, *map(re.compile, also_ignore)]).mismatch()


class _Comparison:
    """One pair of requests, and what would have to move for them to be the same."""

    def __init__(self, matcher: Matcher, old: Sent, new: Sent, ignore: list[re.Pattern[str]]):
        self._matcher, self._past, self._ignore = matcher, matcher.past, ignore
        self._old, self._new = old, new
        self.ids = dict(matcher.ids)
        self.folders: dict[str, str] = {}

    def mismatch(self) -> Mismatch | None:
        old, new = self._old, self._new
        rows = zip(old.places, new.places, old.texts, new.texts, strict=False)
        for was_at, place, before, after in rows:
            if was_at != place:
                return Mismatch(was_at if place in old.places else place)
            is_known = before == after or (before, after) in self._matcher.matched
            if not is_known and (found := self._in_texts(place, before, after)):
                return found
        if beyond := old.places[len(new.places) :] or new.places[len(old.places) :]:
            return Mismatch(beyond[0])
        return self._id_that_also_stayed()

    def _id_that_also_stayed(self) -> Mismatch | None:
        """An id that moved in one place and not in another is not one to one."""
        matcher = self._matcher
        fresh = self.ids.keys() - matcher.ids.keys()
        earlier = [("an earlier request", text) for text in matcher.texts] if fresh else []
        for place, text in (*zip(self._new.places, self._new.texts, strict=True), *earlier):
            ids = fresh if text in matcher.texts else self.ids
            if any(each in text for each in ids):
                return Mismatch(place)
        return None

    def _in_texts(self, place: str, old: str, new: str) -> Mismatch | None:
        for pattern in self._ignore:
            old, new = (pattern.sub(lambda m: m[0] and _IGNORED, text) for text in (old, new))
        ends = (0, 0)
        while True:
            same = _common_length(old, new, *ends)
            at_old, at_new = ends[0] + same, ends[1] + same
            if (at_old, at_new) == (len(old), len(new)):
                return None
            parting = _Parting(old, new, at_old, at_new, same)
            if place in _FIXED or (moved := self._past_what_moved(parting)) is None:
                return Mismatch(place, old[ends[0] :], new[ends[1] :], same)
            ends = moved

    def _past_what_moved(self, parting: "_Parting") -> tuple[int, int] | None:
        """Where both texts go on after the thing that moved. It is None if nothing may."""
        past, folders = self._past, self._matcher.own_folders
        for before, after in zip(past.folders, folders, strict=True):
            for old, new in parting.pairs(_folder(before), _folder(after), len(before)):
                self.folders[before] = after
                return old.end(), new.end()
        for old, new in parting.pairs(_PYTESTS_FOLDER, _PYTESTS_FOLDER):
            self.folders[old[0]] = new[0]
            return old.end(), new.end()
        for old, new in parting.pairs(any_time(), any_time()):
            is_strict = self._old.is_replayed
            if are_both_now(old[0], self._old.now, new[0], self._new.now, is_strict=is_strict):
                return old.end(), new.end()
        for old, new in parting.made_up(past.folders, folders):
            return (old.end(), new.end()) if self._bind(old[0], new[0]) else None
        return None

    def _bind(self, old: str, new: str) -> bool:
        if old in self.ids:
            return self.ids[old] == new
        past = self._past
        if self._old.is_replayed and old not in past.made_up:
            return False
        if len(self.ids) == limits.MADE_UP_IDS or new in self.ids.values() or past.holds(new):
            return False
        self.ids[old] = new
        return True


class _Parting(NamedTuple):
    """Two texts that part at these positions, after `same` characters that are equal."""

    old: str
    new: str
    at_old: int
    at_new: int
    same: int

    def pairs(
        self, in_old: re.Pattern[str], in_new: re.Pattern[str], reach: int = _REACH
    ) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
        """The matches, one in each text, that begin together and hold the parting."""
        start = self.at_old - min(self.same, reach)
        for old in in_old.finditer(self.old, start, self.at_old + reach + 1):
            if old.start() <= self.at_old <= old.end():
                new = in_new.match(self.new, old.start() + self.at_new - self.at_old)
                if new and new.end() >= self.at_new and new[0] != old[0]:
                    yield old, new

    def made_up(
        self, before: Folders, after: Folders
    ) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
        yield from self.pairs(_temporary_name(before), _temporary_name(after))
        for pattern, least in _IDS:
            for old, new in self.pairs(re.compile(pattern), re.compile(pattern)):
                is_random = sum(map(str.__ne__, old[0], new[0])) >= least
                is_an_id = _NO_WORD.search(old[0]) or _NO_WORD.search(new[0])
                if len(old[0]) == len(new[0]) and is_random and is_an_id:
                    yield old, new


def folder_pattern(path: str) -> str:
    return rf"{WORD_START}{re.escape(path)}(?![\w-])"


@cache
def _folder(path: str) -> re.Pattern[str]:
    return re.compile(folder_pattern(path))


@cache
def _temporary_name(folders: Folders) -> re.Pattern[str]:
    roots = "|".join(rf"(?<={re.escape(root)}[/\\])" for root in folders[1:])
    return re.compile(f"(?:{roots})(?:{_TEMPORARY_NAME})")


def _common_length(old: str, new: str, at_old: int, at_new: int) -> int:
    length, most, step = 0, min(len(old) - at_old, len(new) - at_new), _BLOCK
    while step:
        ours, theirs = at_old + length, at_new + length
        if length + step <= most and old[ours : ours + step] == new[theirs : theirs + step]:
            length += step
        else:
            step //= 2
    return length
