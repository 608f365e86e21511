"""Find dates and times in text, and tell whether two of them are each their own trial's "now"."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache

from msgspec import Struct

from nofluke.formats.clock import steady

_DAY, _HOUR = 86400, 3600
_SLACK_SECONDS = 2
_SKEW_SECONDS = 60
_OFFSETS = (*range(-12 * _HOUR, 14 * _HOUR + 1, _HOUR // 2), 20700)
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_NAMES = {"month": _MONTHS.split(), "weekday": _WEEKDAYS.split()}

# A word may follow an escaped line break, where JSON stands inside a string.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"


def _named(group: str) -> str:
    names = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _NAMES[group])
    return rf"{WORD_START}(?P<{group}>{names})(?![a-z])"


_YEAR, _MONTH = r"(?P<y>\d{4})", _named("month")
_NTH = r"(?P<d> ?\d{1,2})(?P<th>st|nd|rd|th)?"
# The first that fits is taken, so that no part of a date is read as a date of its own.
_SPELLINGS = (
    rf"{_YEAR}[-/.\u5e74](?P<m>\d{{1,2}})[-/.\u6708](?P<d>\d{{1,2}})",
    r"(?P<d>\d{1,2})[-/.](?P<m>\d{1,2})[-/.](?P<y>\d\d(?:\d\d)?)(?P<or_month_first>)",
    rf"{_NTH}\.?[ -](?:of )?{_MONTH}(?:,?[ -]{_YEAR})?",
    rf"{_MONTH}\.? {_NTH}(?:,? {_YEAR})?",
    rf"{_MONTH},? {_YEAR}",
    _named("weekday"),
    r"(?P<H>\d{1,2}):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{1,9}))?)?(?:\s?(?P<p>[ap])m\b)?",
    r"(?P<y>20\d\d)(?P<m>\d\d)(?P<d>\d\d)(?:[T_-]?(?P<H>\d\d)(?P<M>\d\d)(?P<S>\d\d)?)?",
    r"(?P<epoch>[12]\d{9})(?P<f>(?:\d{3}){1,3})?(?P<float>\.\d{1,9})?",
    r"(?P<y>20\d\d)",
)


class Now(Struct, frozen=True, array_like=True):
    """When a request was sent, by the clock that the user's code sees.

    `spans` are the times in which that code could have read the clock: its trial so far, and the
    loading of its process. `skew` is how far that clock was set from the real one.
    """

    spans: tuple[tuple[float, float], ...]
    local_offset: int = 0
    skew: float = 0.0


_IMPORTED = steady()
_EPOCH = time.time() - _IMPORTED


@cache
def loaded_at() -> float:
    """When this process was first asked, which is as its first trial begins."""
    return steady()


def now_since(began: float) -> Now:
    """Now, in a trial that `began` at that steady time."""
    seen = time.time()
    epoch = seen - steady()
    spans = ((epoch + began, seen), (epoch + _IMPORTED, epoch + loaded_at()))
    return Now(spans, time.localtime(seen).tm_gmtoff, epoch - _EPOCH)


@cache
def any_time() -> re.Pattern[str]:
    unnamed = (re.sub(r"\?P<\w+>", "?:", each) for each in _SPELLINGS)
    return re.compile(rf"(?<!\d)(?! )(?:{'|'.join(unnamed)})(?!\d)", re.IGNORECASE)


def are_both_now(old: str, then: Now, new: str, now: Now, *, is_strict: bool) -> bool:
    """Whether two matches of `any_time` are their own "now", in the same spelling and offset.

    `is_strict` is for two versions of the code, between which a zone or a frozen clock may have
    been edited.
    """
    if is_strict and abs(then.skew - now.skew) > _SKEW_SECONDS:
        return False
    for spelling in _SPELLINGS:
        if before := re.fullmatch(spelling, old, re.IGNORECASE):
            after = re.fullmatch(spelling, new, re.IGNORECASE)
            if after is None or not _are_spelt_alike(before, after):
                return False
            readings = set(_readings(before, then, is_strict))
            return not readings.isdisjoint(_readings(after, now, is_strict))
    return False


def _are_spelt_alike(one: re.Match[str], other: re.Match[str]) -> bool:
    if _between_fields(one) != _between_fields(other):
        return False
    theirs = other.groupdict()
    return all(
        _styles(name, text) & _styles(name, theirs[name]) for name, text in one.groupdict().items()
    )


def _between_fields(found: re.Match[str]) -> list[str]:
    edges = [edge for name in found.groupdict() if found[name] for edge in found.span(name)]
    edges = [0, *sorted(edges), len(found.string)]
    return [found.string[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _styles(field: str, text: str | None) -> set[object]:
    """The ways to write a field that could have given `text`."""
    if not text:
        return {None}
    if field in _NAMES:
        lengths = {"short": len(text) == 3, "whole": text.lower() in _NAMES[field]}
        return {(name, text.isupper(), text.islower()) for name, fits in lengths.items() if fits}
    if field in ("d", "m", "H"):
        return {"bare"} if len(text) == 1 else {text[0]} if text[0] in "0 " else {"bare", "0", " "}
    return {len(text) if text.isdigit() else text.isupper()}


def _readings(found: re.Match[str], now: Now, is_strict: bool) -> Iterator[object]:
    """Each way in which a text is "now": in which span, at which offset, and in which order."""
    fields = {name: text for name, text in found.groupdict().items() if text is not None}
    orders = [fields]
    if "or_month_first" in fields:
        orders.append(fields | {"d": fields["m"], "m": fields["d"]})
    offsets: dict[object, int] = {0: 0, now.local_offset: now.local_offset}
    # It is always midnight in some zone, which would explain away a date that was moved by a day.
    if "H" in fields or not is_strict:
        offsets |= {offset: offset for offset in _OFFSETS}
    if not is_strict:
        offsets["local"] = now.local_offset
    for span, (start, end) in enumerate(now.spans):
        for zone, offset in ({0: 0} if "epoch" in fields else offsets).items():
            for order, read in enumerate(orders):
                if _is_within(read, start + offset - _SLACK_SECONDS, end + offset):
                    yield span, zone, order


def _is_within(fields: dict[str, str], start: float, end: float) -> bool:
    if "epoch" in fields:
        return start - 1 <= int(fields["epoch"]) <= end + 1
    if "H" in fields:
        hour = int(fields["H"])
        if "p" in fields:
            hour = hour % 12 + 12 * (fields["p"].lower() == "p")
        stated = hour * _HOUR + int(fields["M"]) * 60 + int(fields.get("S", 0))
        start -= 1 if "S" in fields else 60
        if (stated - start) % _DAY > end - start:
            return False
    return any(_is_on(fields, datetime.fromtimestamp(each, UTC)) for each in (start, end))


def _is_on(fields: dict[str, str], day: datetime) -> bool:
    numbers = {"y": (day.year, day.year % 100), "m": (day.month,), "d": (day.day,)}
    names = {"month": day.month - 1, "weekday": day.weekday()}
    return all(int(fields[name]) in numbers[name] for name in numbers.keys() & fields) and all(
        _NAMES[name][names[name]].startswith(fields[name].lower()) for name in names.keys() & fields
    )
