"""Truth values, numbers and dates as people type them.

Each reader raises ValueError with the cause, also for a value that could be read in two ways.
"""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property

_TRUE = {"true", "t", "yes", "y", "on", "pass", "passed", "ok", "success", "wahr", "vrai"}
_FALSE = {"false", "f", "no", "n", "off", "fail", "failed", "failure", "falsch", "faux"}
_BLANK = {"", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
_BIT = re.compile(r"([01])([.,]0+)?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:[T ].*)?")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")

# A number such as 1.200 or 1,200, whose mark may be a decimal mark or a thousands separator.
_AMBIGUOUS = re.compile(r"[+-]?\$?[1-9]\d{0,2}([.,])\d{3}")
# For each of the two marks, the spellings which prove that it is the file's decimal mark.
_PROVES = {
    mark: re.compile(
        rf"[+-]?\$?(?:\d*[{mark}]\d+(?:[eE][+-]?\d+)?|(?P<grouped>[1-9]\d{{0,2}}"
        rf"(?:[{other}]\d{{3}})+(?:[{mark}]\d+)?)) ?%?"
    )
    for mark, other in (".,", ",.")
}
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}([ '\u00a0\u202f\u2019]\d{3})+([.,]\d+)?")
_OTHER = {".": ",", ",": "."}


def is_blank(value: object) -> bool:
    """Whether a cell says "no value", as spreadsheets, pandas and R write that."""
    return value is None or str(value).strip().lower() in _BLANK


def parse_bool(value: object) -> bool:
    if isinstance(value, bool):
        return value
    text = str(value).strip().lower()
    if text in _TRUE or text in _FALSE:
        return text in _TRUE
    if bit := _BIT.fullmatch(text):
        return bit[1] == "1"
    raise ValueError(f'"{value}" is neither true nor false')


def parse_number(value: object, *, decimal_comma: bool = False) -> float:
    """A finite number. `1,234` is ambiguous unless the file is known to use a `decimal_comma`."""
    text = str(value).strip().replace("\u2212", "-")
    if _THOUSANDS.fullmatch(text) and not decimal_comma:
        as_decimal, as_whole = text.replace(",", "."), text.replace(",", "")
        raise ValueError(f'"{value}" could be {as_decimal} or {as_whole}')
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").removeprefix("$").strip().replace(",", ".")
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        raise ValueError(f'"{value}" is not a number')
    return number / scale


def parse_date(value: object) -> date:
    if isinstance(value, datetime):
        return value.date()
    if isinstance(value, date):
        return value
    text = str(value).strip()
    readings = _numeric_readings(text) or _named_readings(text)
    if len(readings) > 1:
        raise ValueError(f'"{value}" could be {" or ".join(map(str, sorted(readings)))}')
    if not readings:
        raise ValueError(f'"{value}" is not a date')
    return readings.pop()


def _numeric_readings(text: str) -> set[date]:
    parts = _NUMERIC_DATE.fullmatch(text)
    if not parts:
        return set()
    first, separator, middle, last = parts.groups()
    orders = []
    if len(first) == 4:
        orders = [(first, middle, last)]
    elif len(last) == 4:
        orders = [(last, middle, first)] + ([] if separator == "." else [(last, first, middle)])
    readings = set()
    for order in orders:
        with suppress(ValueError):
            readings.add(date(*map(int, order)))
    return readings


def _named_readings(text: str) -> set[date]:
    words = " ".join(re.sub(r"(?<=\d)(st|nd|rd|th)|[-,.]", " ", text).split())
    for layout in _NAMED_MONTHS:
        with suppress(ValueError):
            return {datetime.strptime(words, layout).date()}
    return set()


class NumberReader:
    """Reads a table's numbers, where `1.200` and `1,200` mean what the rest of the file shows.

    `cells` gives every cell that may be a number. It is called only for an ambiguous value.
    """

    def __init__(self, delimiter: str, cells: Callable[[], Iterable[str]] = tuple) -> None:
        self._delimiter, self._cells = delimiter, cells

    def read(self, value: object, *, is_count: bool = False) -> float:
        """The number in one cell. A count has no fraction, so there `1,200` is 1200."""
        if not isinstance(value, str) or value.isdecimal():
            return parse_number(value)
        text = value.strip().replace("\u2212", "-")
        if ambiguous := _AMBIGUOUS.fullmatch(text):
            mark = ambiguous[1]
            if is_count and mark not in self._marks and not text.endswith(".000"):
                return parse_number(text.replace(mark, ""))
            return self._settled(text, mark)
        if _SPACED.fullmatch(text):
            return parse_number(re.sub(r"[^\d.,+-]", "", text), decimal_comma=True)
        for mark, proof in _PROVES.items():
            if (found := proof.fullmatch(text)) and found["grouped"]:
                return parse_number(text.replace(_OTHER[mark], ""), decimal_comma=True)
        return parse_number(value)

    def _settled(self, text: str, mark: str) -> float:
        # A file split by commas usually has decimal points, and one split by semicolons has commas.
        usual = {",": ".", ";": ","}.get(self._delimiter)
        if usual == mark == "." or self._marks == {mark} or (usual == mark and not self._marks):
            return parse_number(text, decimal_comma=True)
        whole = text.replace(mark, "")
        if self._marks == {_OTHER[mark]} and self._delimiter != ",":
            return parse_number(whole)
        fraction = text.replace(",", ".").rstrip("0").rstrip(".")
        raise ValueError(f'"{text}" could be {fraction} or {whole}')

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the file's unambiguous cells use."""
        plain = (cell for cell in map(str.strip, self._cells()) if not _AMBIGUOUS.fullmatch(cell))
        return {mark for cell in plain for mark, proof in _PROVES.items() if proof.fullmatch(cell)}
