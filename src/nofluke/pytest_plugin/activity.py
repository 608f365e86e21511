"""Watch whether a test or a fixture does anything that could turn out otherwise next time."""

import random
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from nofluke.pytest_plugin.parameters import is_library

_MOST_CALLS = 2000
_TEST_TOOLS = {"pytest", "_pytest", "pluggy", "nofluke"}
# These call into a reply's library only to show it.
_DESCRIBERS = {"record", "_saferepr", "_call_reprcompare"}
_WAYS_OUT = {
    *("socket", "_socket", "ssl", "_ssl", "http", "urllib", "subprocess", "sqlite3", "_sqlite3"),
    *("asyncio", "threading", "concurrent", "multiprocessing", "queue", "secrets", "uuid", "time"),
}


@dataclass
class Activity:
    """`went_out` is for the network, another process or thread, native code, or a lot of work."""

    ran_code: bool = False
    drew_random: bool = False
    went_out: bool = False


@contextmanager
def watching(own: Container[CodeType]) -> Iterator[Activity]:
    """Running `own` code, the test and its fixtures, is no activity, but what it calls is.

    Watching ends at the first way out, so a real agent is hardly slowed. Beside a profiler nothing
    can be seen, and the test gets the benefit of the doubt.
    """
    outer, watcher = sys.getprofile(), _Watcher(own)
    if outer is not None and not isinstance(outer, _Watcher):
        yield Activity(went_out=True)
        return
    sys.setprofile(watcher)
    try:
        yield watcher.activity
    finally:
        sys.setprofile(outer)


class _Watcher:
    def __init__(self, own: Container[CodeType]) -> None:
        self.activity, self._own, self._calls = Activity(), own, 0
        self._entered: FrameType | None = None
        self._describing: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, called: Any) -> None:
        if self._describing is not None:
            if event == "return" and frame is self._describing:
                self._describing = None
        elif self._entered is None:
            if event == "call" and frame.f_code in self._own:
                self._entered = frame
        elif event == "return":
            self._entered = None if frame is self._entered else self._entered
        elif event == "call":
            self._see_function(frame)
        elif event == "c_call" and not _is_machinery(frame):
            self._see_builtin(called)
        if self.activity.went_out:
            sys.setprofile(None)

    def _see_function(self, frame: FrameType) -> None:
        code, package = frame.f_code, _package(frame)
        if package in _TEST_TOOLS and code.co_name in _DESCRIBERS:
            self._describing = frame
        elif not _is_machinery(frame):
            self._calls += 1
            self.activity.ran_code |= code not in self._own and not code.co_name.startswith("<")
            self.activity.went_out |= self._calls > _MOST_CALLS
        elif frame.f_back and not _is_machinery(frame.f_back):
            self.activity.went_out |= package in _WAYS_OUT
            self.activity.drew_random |= package == "random"
            self.activity.ran_code |= package in ("pathlib", "io")

    def _see_builtin(self, called: Any) -> None:
        owner = getattr(called, "__self__", None)
        module = getattr(called, "__module__", None) or type(owner).__module__
        package = module.partition(".")[0]
        if isinstance(owner, random.Random):
            self.activity.drew_random = True
        elif package in _WAYS_OUT or called.__name__ in ("urandom", "system", "now"):
            self.activity.went_out = True
        elif called.__name__ in ("open", "next"):
            self.activity.ran_code = True
        elif package not in sys.stdlib_module_names:
            self.activity.went_out = True


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_machinery(frame: FrameType) -> bool:
    package = _package(frame)
    is_standard = package in sys.stdlib_module_names and is_library(frame.f_code.co_filename)
    return is_standard or package in _TEST_TOOLS
