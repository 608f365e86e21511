"""Values that remember how they were written."""

from collections.abc import Mapping
from typing import Any


class Spelled(float):
    """A YAML scalar such as `1.10`, which as a number would lose its spelling.

    The reader of each field decides: a number field takes the number, a text field `text`.
    """

    text: str

    def __new__(cls, text: str) -> "Spelled":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


class Block(str):
    """Text written as a block of lines, whose last newline only ends the block."""


class Renamed(dict[str, Any]):
    """An object made of a table's columns. A key also answers to its tidied name."""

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
