"""Record what a tool observed once, and replay it in a deterministic suite."""

import copy
import functools
import inspect
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import msgspec

from nofluke.formats.digest import canonical_json
from nofluke.formats.json_files import read_json_lines
from nofluke.formats.mask import masked
from nofluke.formats.secrets import mask_values, secret_values
from nofluke.formats.writes import write_atomically
from nofluke.model.errors import Problem, raise_problems
from nofluke.model.words import shortened

P = ParamSpec("P")
T = TypeVar("T")

_NOT_RECORDED = object()


class MissingRecording(RuntimeError):
    pass


class Recordings:
    """The file of tool calls and their results.

    A call that it lacks is made only when `recording`. Otherwise it is reported to `on_missing`.
    """

    def __init__(self, path: Path, *, recording: bool, on_missing: Callable[[str], None]) -> None:
        self._path, self._recording, self._on_missing = path, recording, on_missing
        self._results = _read(path) if path.exists() else {}
        self._known = len(self._results)
        self._lock = threading.Lock()

    def replay(self, call: str) -> Any:
        stored = call if call in self._results else _as_stored(call)
        if stored in self._results:
            return copy.deepcopy(self._results[stored])
        if self._recording:
            return _NOT_RECORDED
        shown = shortened(stored, 300)
        message = f"{self._path.name} has no recording of {shown}; run with --record."
        self._on_missing(message)
        raise MissingRecording(message)

    def keep(self, call: str, result: Any) -> Any:
        """Record a result. The first one stands, so that trials that race all see the same."""
        with self._lock:
            plain = masked(msgspec.to_builtins(result))
            self._results.setdefault(_as_stored(call), json.loads(json.dumps(plain)))
        return self.replay(call)

    def save(self) -> None:
        if len(self._results) > self._known:
            rows = (
                json.loads(call) | {"result": self._results[call]} for call in sorted(self._results)
            )
            lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            write_atomically(self._path, "".join(lines).encode())


def _as_stored(call: str) -> str:
    return canonical_json(masked(json.loads(call)))


def _read(path: Path) -> dict[str, Any]:
    problems: list[Problem] = []
    results = {}
    for line in read_json_lines(path, problems):
        if isinstance(line.value, dict) and line.value.keys() == {"tool", "arguments", "result"}:
            result = line.value.pop("result")
            results[canonical_json(line.value)] = result
        else:
            fix = "Each line has tool, arguments and result. Delete it, and run with --record."
            problems.append(Problem("this is not a recording", line.place(), fix))
    raise_problems(problems)
    return results


_in_use: list[Recordings] = []


@contextmanager
def replaying(recordings: Recordings) -> Iterator[None]:
    _in_use.append(recordings)
    try:
        yield
    finally:
        _in_use.remove(recordings)
        recordings.save()


def recorded(tool: Callable[P, T]) -> Callable[P, T]:
    """Decorate a tool whose results a deterministic suite replays. Elsewhere it changes nothing.

    Arguments and results must be JSON-like. `nofluke run --record` makes the missing calls.
    """
    signature = inspect.signature(tool)

    def call_of(args: Any, kwargs: Any) -> str:
        given = signature.bind(*args, **kwargs).arguments
        named = {name: value for name, value in given.items() if name not in ("self", "cls")}
        arguments = mask_values(msgspec.to_builtins(named), secret_values(os.environ))
        return canonical_json({"tool": tool.__qualname__, "arguments": arguments})

    @functools.wraps(tool)
    def replayed(*args: P.args, **kwargs: P.kwargs) -> Any:
        if not _in_use:
            return tool(*args, **kwargs)
        recordings, call = _in_use[-1], call_of(args, kwargs)
        result = recordings.replay(call)
        return recordings.keep(call, tool(*args, **kwargs)) if result is _NOT_RECORDED else result

    @functools.wraps(tool)
    async def replayed_async(*args: P.args, **kwargs: P.kwargs) -> Any:
        live: Any = tool
        if not _in_use:
            return await live(*args, **kwargs)
        recordings, call = _in_use[-1], call_of(args, kwargs)
        if (result := recordings.replay(call)) is _NOT_RECORDED:
            return recordings.keep(call, await live(*args, **kwargs))
        return result

    return cast("Callable[P, T]", replayed_async if inspect.iscoroutinefunction(tool) else replayed)
