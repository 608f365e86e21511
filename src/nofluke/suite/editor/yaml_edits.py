"""Set or remove an entry in the text of a YAML file, in block or flow style."""

import json
import re
from datetime import date
from itertools import islice, takewhile
from pathlib import Path

import yaml

from nofluke.formats.document import KeyPath
from nofluke.formats.yaml_files import compose_yaml
from nofluke.suite.editor.text_edits import (
    KEY,
    Fields,
    ending_of,
    line_end,
    line_start,
    lines_of,
    spliced,
    without_lines,
)

_ALIAS = re.compile(r"\s*:\s*\*[^\s,\]}]+")
_ANCHOR = re.compile(r"(?<![^\s\[{,])&\S")
_NULL_ENTRY = re.compile(rf"^[ -]*{KEY}:( +(?:null|~)) *\r?$", re.MULTILINE)
_TO_NEXT_ITEM = re.compile(r"\s*,?\s*")

_Pair = tuple[yaml.Node, yaml.Node]


def item_at(text: str, line: int) -> tuple[int, int]:
    """The offsets of the list item on this line. Raises LookupError if it cannot stand alone."""
    lines = lines_of(text)
    if (dash := re.match(r" *- ", lines[line - 1])) is None:
        raise LookupError(line)
    belongs = re.compile(rf" {{{dash.end() - 1}}}|\s*(?:#|$)").match
    item = "".join([lines[line - 1], *takewhile(belongs, islice(lines, line, None))])
    if _ANCHOR.search(item):
        raise LookupError(line)
    start = sum(map(len, lines[: line - 1]))
    return start, start + len(item)


def edit_yaml(text: str, path: Path, keys: KeyPath, fields: Fields | None, whole: str = "") -> str:
    """Edit the row at `keys`. If `text` is only a part of the file, `whole` is all of it."""
    row = _node_at(text, path, keys)
    own = _pair(row, KEY)
    if fields is None:
        return _removed(text, row, own, whole or text) if own else text
    if own and isinstance(own[1], yaml.MappingNode) and own[1].value and not _is_alias(own):
        # Each field is set by itself, so that comments inside the entry stay.
        for name, value in fields.items():
            text = _with_field(text, _node_at(text, path, (*keys, KEY)), name, _literal(value))
        return text
    items = [f"{name}: {_literal(value)}" for name, value in fields.items()]
    if own or row.flow_style:
        return _with_field(text, row, KEY, f"{{{', '.join(items)}}}")
    return _inserted(text, row, [f"{KEY}:", *(f"  {item}" for item in items)])


def _literal(value: str | date) -> str:
    return str(value) if isinstance(value, date) else json.dumps(value, ensure_ascii=False)


def _node_at(text: str, path: Path, keys: KeyPath) -> yaml.MappingNode:
    node = compose_yaml(text, path)
    for key in keys:
        if isinstance(node, yaml.MappingNode):
            node = next((value for name, value in node.value if name.value == key), None)
        elif node is not None:
            node = node.value[key]
    if not isinstance(node, yaml.MappingNode):
        raise LookupError(keys)
    return node


def _pair(mapping: yaml.MappingNode, name: str) -> _Pair | None:
    return next((pair for pair in mapping.value if pair[0].value == name), None)


def _start(node: yaml.Node) -> int:
    return int(node.start_mark.index)


def _stop(node: yaml.Node) -> int:
    return int(node.end_mark.index)


def _is_alias(pair: _Pair) -> bool:
    """Whether the value is an alias. It then has the position of its anchor, which is earlier."""
    return _start(pair[1]) < _start(pair[0])


def _end(text: str, pair: _Pair) -> int:
    """Where the value ends. PyYAML's end of a block also takes in the comments that follow it."""
    key, value = pair
    if alias := _ALIAS.match(text, _stop(key)):
        return alias.end()
    if isinstance(value, yaml.MappingNode) and not value.flow_style:
        return _end(text, value.value[-1])
    return len(text[: _stop(value)].rstrip())


def _with_field(text: str, mapping: yaml.MappingNode, name: str, value: str) -> str:
    pair = _pair(mapping, name)
    if pair is None:
        return _inserted(text, mapping, [f"{name}: {value}"])
    if value in (pair[1].value, _literal(str(pair[1].value))):
        return text
    return spliced(text, _stop(pair[0]), _end(text, pair), f": {value}")


def _inserted(text: str, mapping: yaml.MappingNode, lines: list[str]) -> str:
    if mapping.flow_style:
        end = _end(text, mapping.value[-1])
        return spliced(text, end, end, f", {lines[0]}")
    first = mapping.value[0][0]
    new_line = ending_of(text) + " " * first.start_mark.column
    # Insert below a one-line value, such as the id. Below a longer one, the new lines could be
    # read as a part of it.
    simple = [pair for pair in mapping.value if _is_one_line(pair)]
    if not simple:
        return spliced(text, _start(first), _start(first), new_line.join(lines) + new_line)
    end = line_end(text, _stop(simple[-1 if len(lines) == 1 else 0][1]))
    return spliced(text, end, end, new_line + new_line.join(lines))


def _is_one_line(pair: _Pair) -> bool:
    key, value = pair
    is_text = isinstance(value, yaml.ScalarNode) and value.style not in ("|", ">")
    return is_text and not _is_alias(pair) and value.end_mark.line == key.start_mark.line


def _removed(text: str, row: yaml.MappingNode, own: _Pair, whole: str) -> str:
    start, end, number = _start(own[0]), _end(text, own), row.value.index(own)
    # If other rows have a null entry, as in an export, this row had one too.
    if null := _NULL_ENTRY.search(whole):
        return spliced(text, _stop(own[0]), end, f":{null[1]}")
    if row.flow_style:
        before = _end(text, row.value[number - 1]) if number else None
        if before is not None and "#" not in text[before:start]:
            return spliced(text, before, end)
        gap = _TO_NEXT_ITEM.match(text, end)
        return spliced(text, start, gap.end() if gap else end)
    if not text[line_start(text, start) : start].strip():
        return without_lines(text, start, end)
    rest = text[line_end(text, end) :]
    return text[:start] + rest.lstrip()  # the entry shared its line with the list's dash
