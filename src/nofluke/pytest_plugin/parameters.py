"""A test's parameters: as plain data, and as they were before a trial changed them."""

import dataclasses
import inspect
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import msgspec
import pytest

_MOST_OBJECTS = 100_000
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_PYTHON = sysconfig.get_paths()["stdlib"]


def parameters_of(item: pytest.Item) -> dict[str, Any]:
    return dict(getattr(getattr(item, "callspec", None), "params", {}))


def described(value: object) -> object:
    """A value as plain data that is the same in any process. What is no data becomes its name."""
    try:
        return msgspec.to_builtins(value, enc_hook=_as_data, order="deterministic", str_keys=True)
    except Exception:  # keys of mixed types, a cycle, or whatever the user's objects raise
        if isinstance(value, dict | list | tuple) and "..." not in (text := repr(value)):
            return _ADDRESS.sub("", text)
        return type(value).__name__


def _as_data(value: Any) -> object:
    if inspect.isclass(value) or inspect.isroutine(value):
        return getattr(value, "__qualname__", type(value).__name__)
    for method in ("model_dump", "tolist"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, re.Pattern | range | complex) or type(value).__name__.startswith("Approx"):
        return repr(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Mapping | deque):
        return dict(value) if isinstance(value, Mapping) else list(value)
    if _holds_data(value):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return type(value).__name__


@contextmanager
def restored_afterwards(item: pytest.Item) -> Iterator[None]:
    """Undo what the test does to its parameters, so that the next trial gets the same ones.

    They are restored in place, since a copy would fail `is`, and a client or a lock cannot be
    copied. A value given to a fixture of wider scope is left alone, as that fixture outlives this.
    """
    values = [v for name, v in parameters_of(item).items() if not _feeds_wider_fixture(item, name)]
    saved = [(each, _contents(each)) for each in _mutable_parts(values)]
    try:
        yield
    finally:
        for each, contents in saved:
            if not _is_the_same(_contents(each), contents):
                _refill(each, contents)


def _feeds_wider_fixture(item: Any, name: str) -> bool:
    fixtures = item._fixtureinfo.name2fixturedefs.get(name)
    return bool(
        fixtures
        and fixtures[-1].scope != "function"
        and not fixtures[-1].func.__module__.startswith("_pytest.")
    )


def _mutable_parts(values: list[Any]) -> Iterator[Any]:
    seen: set[int] = set()
    while values and len(seen) < _MOST_OBJECTS:
        value = values.pop()
        if value is None or isinstance(value, str | int | float) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, list | dict | set | deque | bytearray):
            yield value
            values += _contents(value)
        elif isinstance(value, tuple | frozenset):
            values += value
        elif _holds_data(value):
            values.append(vars(value))
        elif dataclasses.is_dataclass(value) and not inspect.isclass(value):
            values += [getattr(value, field.name, None) for field in dataclasses.fields(value)]


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for pair in container.items() for part in pair]
    return list(container)


def _is_the_same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(a is b for a, b in zip(now, before, strict=True))


def _refill(container: Any, contents: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)


def _holds_data(value: object) -> bool:
    """Whether this is a data object or the user's own. A library's may hold live connections."""
    kind: type = type(value)
    return hasattr(value, "__dict__") and not inspect.isclass(value) and _is_data_class(kind)


@cache
def _is_data_class(kind: type) -> bool:
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind) or hasattr(kind, "model_dump"):
        return True
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return bool(file) and not is_library(str(file))


def is_library(file: str) -> bool:
    return file.startswith((_PYTHON, "<")) or "site-packages" in file or "dist-packages" in file
