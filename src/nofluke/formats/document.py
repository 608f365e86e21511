"""Parsed data that remembers how it was written: the line of each part, and its spelling."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nofluke.formats.text import place

KeyPath = Sequence[str | int]


@dataclass(frozen=True, slots=True)
class Document:
    """A file's data. `line_of` gives the line of the deepest part of a key path that exists."""

    value: Any
    path: Path
    line_of: Callable[[KeyPath], int]

    def place(self, *keys: str | int) -> str:
        return place(self.path, self.line_of(keys))

    def part(self, key: str | int) -> "Document":
        return Document(self.value[key], self.path, lambda keys: self.line_of((key, *keys)))

    def items(self) -> list["Document"]:
        """The items of a list. Any other value counts as a list of one."""
        is_list = isinstance(self.value, list)
        return list(map(self.part, range(len(self.value)))) if is_list else [self]


def at_line(value: Any, path: Path, line: int) -> Document:
    return Document(value, path, lambda _: line)


def map_leaves(data: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists and dicts, with `change` applied to every other value in them."""
    if isinstance(data, dict):
        return {key: map_leaves(item, change) for key, item in data.items()}
    if isinstance(data, list):
        return [map_leaves(item, change) for item in data]
    return change(data)


class SpelledNumber(float):
    """A YAML scalar such as `1.10`, which as a number would lose its spelling.

    The reader of each field decides: a number field takes the number, a text field `text`.
    """

    text: str

    def __new__(cls, text: str) -> "SpelledNumber":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


class BlockText(str):
    """Text written as a block of lines. Its last newline is syntax, and not part of the value."""


class ColumnInput(dict[str, Any]):
    """An object made of a table's columns, keyed by their headers as written.

    A value can also be looked up by its column's tidied name (see `tables.column_name`).
    """

    written: Mapping[str, str]

    @classmethod
    def of(cls, by_tidied_name: dict[str, Any], written: Mapping[str, str]) -> dict[str, Any]:
        if all(written[name] == name for name in by_tidied_name):
            return by_tidied_name
        renamed = cls({written[name]: value for name, value in by_tidied_name.items()})
        renamed.written = {name: written[name] for name in by_tidied_name}
        return renamed

    def __missing__(self, key: str) -> Any:
        return self[self.written[key]]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(self.written.get(key, key), default)

    def with_both_names(self) -> dict[str, Any]:
        return {name: self[name] for name in (*self, *self.written)}
