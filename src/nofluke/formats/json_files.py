"""JSON and JSON Lines. A repeated key is an error, since one of its values would be lost."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats import limits
from nofluke.formats.document import Document, KeyPath, at_line
from nofluke.formats.text import place, read_lines, read_text
from nofluke.model.errors import Problem, UsageError

_BETWEEN = re.compile(r"[\s,:]*")


class Member(NamedTuple):
    """Offsets of one member of an object or array. `start` is that of its key, if it has one."""

    start: int
    value_start: int
    end: int


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f'the key "{key}" stands twice in one object')
            seen.add(key)
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        value = _DECODER.decode(text)
        if text.count("[") + text.count("{") > limits.NESTING and _is_too_deep(value):
            raise RecursionError
        return value
    except json.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg.removesuffix(' at')} (column {error.colno})"
        line, fix = first_line + error.lineno - 1, "Correct it, or check that it is not cut short."
    except ValueError as error:
        cause, line, fix = str(error), first_line, "Keep one value."
    except RecursionError:
        cause, line, fix = limits.TOO_DEEP, first_line, "Flatten the data."
    raise UsageError(cause, place=place(path, line), fix=fix)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)


def members(text: str, start: int) -> dict[str | int, Member]:
    """The offsets of each member of the valid JSON value that begins at offset `start`."""
    found: dict[str | int, Member] = {}
    if text[start] not in "[{":
        return found
    position = skip_separators(text, start + 1)
    while text[position] not in "]}":
        key: str | int = len(found)
        value_start = position
        if text[start] == "{":
            key, key_end = _DECODER.raw_decode(text, position)
            value_start = skip_separators(text, key_end)
        _, end = _DECODER.raw_decode(text, value_start)
        found[key] = Member(position, value_start, end)
        position = skip_separators(text, end)
    return found


def skip_separators(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position


def read_json(path: Path) -> Document:
    text = read_text(path)
    members_at = cache(partial(members, text))

    @cache
    def line_starts() -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", text))]

    def line_of(keys: KeyPath) -> int:
        offset = start = skip_separators(text, 0)
        for key in keys:
            if (member := members_at(start).get(key)) is None:
                break
            offset, start = member.start, member.value_start
        return bisect_right(line_starts(), offset)

    return Document(parse_json(text, path), path, line_of)


def read_json_lines(path: Path, problems: list[Problem]) -> Iterator[Document]:
    """A document for each line that is not blank. A broken line is added to `problems`."""
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            yield at_line(parse_json(line.rstrip("\n"), path, number), path, number)
        except UsageError as error:
            problems.extend(error.problems)
