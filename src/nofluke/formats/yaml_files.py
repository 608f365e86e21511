"""YAML with no surprises.

`no` and `2026-01-02` stay text, `007` stays "007", `1.10` keeps its spelling, keys are text, and
a repeated key is an error. Depth and alias growth are bounded, and aliases share their value.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from nofluke.formats import limits
from nofluke.formats.document import BlockText, Document, KeyPath, SpelledNumber
from nofluke.formats.text import place, read_text
from nofluke.model.errors import UsageError

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_MERGE, _TEXT = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:str"

# A value's line, counted from 0, and the lines of its parts.
_Lines = tuple[int, "dict[str | int, _Lines] | None"]


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path) -> Document:
    with _as_usage_error(path):
        value, lines = _YamlBuilder(path).built(yaml.parse(text, _LOADER))

    def line_of(keys: KeyPath) -> int:
        line, parts = lines
        for key in keys:
            if parts is None or key not in parts:
                break
            line, parts = parts[key]
        return line + 1

    return Document(value, path, line_of)


def compose_yaml(text: str, path: Path) -> yaml.Node | None:
    """The node tree, whose marks say where each part stands."""
    parse_yaml(text, path)  # the C composer would overflow its stack on deep nesting
    with _as_usage_error(path):
        root: yaml.Node | None = yaml.compose(text, _LOADER)
        return root


@contextmanager
def _as_usage_error(path: Path) -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = ", ".join(filter(None, (getattr(error, key, "") for key in ("context", "problem"))))
        raise UsageError(
            f"not valid YAML: {cause or str(error).splitlines()[0]}",
            place=place(path, mark.line + 1 if mark else None),
            fix='Indent with spaces, keep one document, and quote text that contains ": " or " #".',
        ) from None


class _OpenCollection:
    """A list or mapping that is being read. `key` is a key whose value has not come yet."""

    __slots__ = ("anchor", "depth", "inherited", "key", "line", "lines", "size_before", "value")

    def __init__(self, value: Any, line: int, anchor: str | None, size_before: int) -> None:
        self.value, self.line, self.anchor, self.size_before = value, line, anchor, size_before
        self.lines: dict[str | int, _Lines] = {}
        self.inherited: dict[str, Any] = {}
        self.key: Any = None
        self.depth = 1


class _Anchor(NamedTuple):
    value: Any
    lines: _Lines
    size: int
    depth: int
    scalar: Any = None


class _YamlBuilder:
    """Builds the data from the parser's events, three times as fast as through PyYAML's nodes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open = [_OpenCollection([], 0, None, 0)]
        self._anchors: dict[str, _Anchor | None] = {}
        self._size = self._growth = 0

    def built(self, events: Iterable[Any]) -> tuple[Any, _Lines]:
        top = self._open[0]
        for event in events:
            kind = type(event)
            if kind is yaml.ScalarEvent:
                self._add_scalar(event)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._begin(event, {} if kind is yaml.MappingStartEvent else [])
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._end()
            elif kind is yaml.AliasEvent:
                self._add_alias(event)
            elif kind is yaml.DocumentStartEvent and top.value:
                self._refuse(event, "not valid YAML: it holds several documents", "Keep one.")
        return (top.value[0], top.lines[0]) if top.value else (None, (0, None))

    def _add_scalar(self, event: Any) -> None:
        size = 1 + len(event.value) // 100
        self._size += size
        if event.anchor:
            self._name(event, _Anchor(None, (0, None), size, 0, event))
        self._place_scalar(event)

    def _place_scalar(self, event: Any) -> None:
        holder = self._open[-1]
        if holder.key is None and type(holder.value) is dict:
            holder.key = event
        else:
            self._place(_scalar(event), (event.start_mark.line, None))

    def _begin(self, event: Any, empty: Any) -> None:
        self._refuse_as_key(event)
        if len(self._open) > limits.NESTING:
            self._refuse(event, limits.TOO_DEEP, "Flatten the data.")
        if event.anchor:
            self._name(event, None)
        self._open.append(_OpenCollection(empty, event.start_mark.line, event.anchor, self._size))
        self._size += 1

    def _end(self) -> None:
        done = self._open.pop()
        value = done.inherited | done.value if done.inherited else done.value
        lines = (done.line, done.lines)
        if done.anchor:
            size = self._size - done.size_before
            self._anchors[done.anchor] = _Anchor(value, lines, size, done.depth)
        self._place(value, lines, done.depth)

    def _add_alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            fix = "Quote text that starts with *."
            self._refuse(event, "not valid YAML: found undefined alias", fix)
        found = self._anchors[event.anchor]  # None for an alias inside its own anchor
        if found is None or self._growth + found.size > limits.YAML_ALIAS_GROWTH:
            cause = f"aliases expand past the limit of {limits.YAML_ALIAS_GROWTH:,} values"
            self._refuse(event, cause, "Flatten the data.")
        if len(self._open) + found.depth > limits.NESTING + 2:
            self._refuse(event, "aliases nest too deep", "Flatten the data.")
        self._size, self._growth = self._size + found.size, self._growth + found.size
        if found.scalar:
            self._place_scalar(found.scalar)
        else:
            self._refuse_as_key(event)
            self._place(found.value, found.lines, found.depth)

    def _place(self, value: Any, lines: _Lines, depth: int = 0) -> None:
        holder = self._open[-1]
        key, holder.key = holder.key, None
        if depth >= holder.depth:
            holder.depth = depth + 1
        if key is None:
            holder.lines[len(holder.value)] = lines
            holder.value.append(value)
        elif key.tag == _MERGE or (key.value == "<<" and not key.style and key.tag is None):
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    self._refuse(key, "<< needs a mapping", "Point it at a mapping.")
                holder.inherited = parent | holder.inherited
        elif key.value in holder.value:
            self._refuse(key, f'the key "{key.value}" stands twice', "Keep one of them.")
        else:
            holder.value[key.value] = value
            holder.lines[key.value] = (key.start_mark.line, lines[1])

    def _name(self, event: Any, anchored: _Anchor | None) -> None:
        if event.anchor in self._anchors:
            cause = f"not valid YAML: the anchor &{event.anchor} stands twice"
            self._refuse(event, cause, "Rename one of them.")
        self._anchors[event.anchor] = anchored

    def _refuse_as_key(self, event: Any) -> None:
        if self._open[-1].key is None and type(self._open[-1].value) is dict:
            self._refuse(event, "a key is not text", "Quote text that starts with { or [.")

    def _refuse(self, event: Any, cause: str, fix: str) -> NoReturn:
        raise UsageError(cause, place=place(self._path, event.start_mark.line + 1), fix=fix)


def _scalar(event: Any) -> Any:
    text = event.value
    if event.style:
        return BlockText(text) if event.style in "|>" and text.endswith("\n") else text
    if not text[-1:].isdigit():
        return _CONSTANTS.get(text.lower(), text) if len(text) <= len("false") else text
    # YAML 1.1 has no number such as -.5
    is_text = event.tag == _TEXT or (event.tag is None and text.startswith("-."))
    if is_text and "e" not in text.lower():
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text) if repr(float(text)) == text else SpelledNumber(text)
    return text
