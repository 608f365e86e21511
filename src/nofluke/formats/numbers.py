"""Numbers in a table, where `1.200` and `1,200` mean what the rest of the file shows."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

from nofluke.formats.values import parse_number

_EITHER = re.compile(r"[+-]?\$?[1-9]\d{0,2}([.,])\d{3}")
# Spellings in which the mark can only be a decimal mark, or the other only a separator.
_SHOWS = {
    mark: re.compile(
        rf"[+-]?\$?(?:\d*[{mark}]\d+(?:[eE][+-]?\d+)?|(?P<grouped>[1-9]\d{{0,2}}"
        rf"(?:[{other}]\d{{3}})+(?:[{mark}]\d+)?)) ?%?"
    )
    for mark, other in (".,", ",.")
}
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}([ '\u00a0\u202f\u2019]\d{3})+([.,]\d+)?")
_OTHER = {".": ",", ",": "."}


class Numbers:
    """`cells` gives all of the file's cells that may be numbers. It is called only if need be."""

    def __init__(self, delimiter: str, cells: Callable[[], Iterable[str]] = tuple) -> None:
        self._delimiter, self._cells = delimiter, cells

    def read(self, value: object, *, is_count: bool = False) -> float:
        """Raises ValueError with the cause. A count has no fraction, which settles `1,200`."""
        if not isinstance(value, str) or value.isdecimal():
            return parse_number(value)
        text = value.strip().replace("\u2212", "-")
        if either := _EITHER.fullmatch(text):
            mark = either[1]
            if is_count and mark not in self._marks and not text.endswith(".000"):
                return parse_number(text.replace(mark, ""))
            return self._settled(text, mark)
        if _SPACED.fullmatch(text):
            return parse_number(re.sub(r"[^\d.,+-]", "", text), decimal_comma=True)
        for mark, shows in _SHOWS.items():
            if (found := shows.fullmatch(text)) and found["grouped"]:
                return parse_number(text.replace(_OTHER[mark], ""), decimal_comma=True)
        return parse_number(value)

    def _settled(self, text: str, mark: str) -> float:
        # Whoever separates cells with commas writes decimal points, and with semicolons, commas.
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
        plain = (cell for cell in map(str.strip, self._cells()) if not _EITHER.fullmatch(cell))
        return {mark for cell in plain for mark, shows in _SHOWS.items() if shows.fullmatch(cell)}
