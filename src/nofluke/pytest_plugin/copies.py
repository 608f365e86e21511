"""Notice when a test's repeats are only copies of one trial, and make them differ where we can.

Only what a test is seen to do counts. A wider fixture (one of class, module or session scope) that
holds a client, or a cassette of a tool's answers beside a live model, leaves the repeats samples.
"""

import inspect
import random
import sys
from collections.abc import Container, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import pytest

from nofluke.pytest_plugin.parameters import is_library

SAME_SEED = "a fixture or a plugin gives every repeat the same random seed"

# Repeats' seeds are far apart, since pytest-randomly adds offsets of its own to each.
_SEED_STEP = 2_654_435_761
_ANSWER_FIELDS = ("answer", "choices", "content", "output", "text")
_CLASS_SET_UPS = ("setUpClass", "setup_class")

_MOST_CALLS = 2000
_TEST_TOOLS = {"pytest", "_pytest", "pluggy", "nofluke"}
# These functions call into a reply's library only to display the reply, which is no activity.
_DESCRIBERS = {"record", "_saferepr", "_call_reprcompare"}
_WAYS_OUT = {
    *("socket", "_socket", "ssl", "_ssl", "http", "urllib", "subprocess", "sqlite3", "_sqlite3"),
    *("asyncio", "threading", "concurrent", "multiprocessing", "queue", "secrets", "uuid", "time"),
}


@dataclass
class Activity:
    """What a test or a fixture did that could turn out otherwise next time.

    `went_out` means the network, another process or thread, native code, or a lot of work.
    """

    ran_code: bool = False
    drew_random: bool = False
    went_out: bool = False


class CopyDetector:
    """A plugin. After a trial, `cause` says what made it a copy of another, if anything did."""

    def __init__(self) -> None:
        self.cause: str | None = None
        # The wider fixtures that did some work, and whether each returned what looks like a reply.
        self._askers: dict[pytest.FixtureDef[Any], bool] = {}
        # For a test that drew random numbers, the generator's state before its first trial.
        self._first_states: dict[pytest.Item, int] = {}
        self._seen: set[pytest.Item] = set()

    @contextmanager
    def around_trial(self, item: pytest.Item, number: int) -> Iterator[None]:
        """Watch one trial, and give it its own seed. `number` counts the test's trials from 1."""
        self.cause, fixtures = None, _fixtures_of(item)
        wider = [each for each in fixtures if each.scope != "function"]
        activity = None
        with ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            if isinstance(seed := getattr(item.config.option, "randomly_seed", None), int):
                patch.setattr(item.config.option, "randomly_seed", seed + (number - 1) * _SEED_STEP)
            replays = _noting_replays(patch)
            if wider and item not in self._seen:
                activity = stack.enter_context(_watching(_own_code(item, fixtures)))
            yield
        self._seen.add(item)
        if replays and all(replays):
            self.cause = "a recorded HTTP cassette answers every request"
        elif activity and (name := self._answering_fixture(item, wider, activity)):
            self.cause = f"{name} answers once for all repeats"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        is_for_class = fixturedef.scope == "class"
        set_ups = [getattr(request.cls, name, None) for name in _CLASS_SET_UPS if is_for_class]
        if not (own := _users_code([fixturedef.func, *set_ups])):
            return (yield)
        with _watching(own) as activity:
            value = yield
        self._askers.pop(fixturedef, None)
        # A class's set-up leaves its answer on the class.
        if (value is not None or is_for_class) and activity != Activity():
            self._askers[fixturedef] = _is_an_answer(value, activity)
        return value

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        state, is_first = _random_state(), pyfuncitem not in self._seen
        if self._first_states.get(pyfuncitem) != state:
            try:
                return (yield)
            finally:
                if is_first and _random_state() != state:
                    self._first_states[pyfuncitem] = state
        activity = Activity(went_out=True)
        try:
            with _watching(_own_code(pyfuncitem, [])) as activity:
                return (yield)
        finally:
            if not (is_first or activity.went_out):
                self.cause = SAME_SEED

    def _answering_fixture(
        self, item: pytest.Item, wider: list[pytest.FixtureDef[Any]], test: Activity
    ) -> str | None:
        """Name the wider fixture that got the answer which the test only inspects, if one did.

        A test that runs other code may be asking an agent that the fixture only built.
        """
        if test.went_out or test.drew_random:
            return None
        used = _asked_for(item)
        for fixture in wider:
            if fixture in self._askers and (self._askers[fixture] or not test.ran_code):
                if fixture.argname in used:
                    return f"the fixture {fixture.argname} ({fixture.scope} scope)"
                if fixture.scope == "class":
                    return "the set-up of the class"
        return None


def _is_an_answer(value: object, activity: Activity) -> bool:
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", ())
    is_reply = isinstance(value, str) or any(name in fields for name in _ANSWER_FIELDS)
    is_address = isinstance(value, str) and "://" in value and not any(map(str.isspace, value))
    return is_reply and not is_address and (activity.went_out or activity.drew_random)


def _noting_replays(patch: pytest.MonkeyPatch) -> list[bool]:
    """For each request that meets one of VCR.py's cassettes, whether the cassette answered it."""
    replays: list[bool] = []
    cassette = getattr(sys.modules.get("vcr.cassette"), "Cassette", None)
    if can_play := getattr(cassette, "can_play_response_for", None):

        def noting(self: object, request: object) -> object:
            replays.append(bool(found := can_play(self, request)))
            return found

        patch.setattr(cassette, "can_play_response_for", noting)
    return replays


def _random_state() -> int:
    return hash(random.getstate())


def _definitions(item: pytest.Item) -> dict[str, Any]:
    return dict(getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}))


def _fixtures_of(item: pytest.Item) -> list[pytest.FixtureDef[Any]]:
    fixtures = [each[-1] for each in _definitions(item).values()]
    return [each for each in fixtures if each.scope == "class" or _users_code([each.func])]


def _asked_for(item: Any) -> set[str]:
    """The fixtures whose values can reach the test: its arguments and theirs, but no autouse."""
    definitions, names, waiting = _definitions(item), set(), list(item._fixtureinfo.argnames)
    while waiting:
        if (name := waiting.pop()) not in names:
            names.add(name)
            waiting += definitions[name][-1].argnames if name in definitions else ()
    return names


def _own_code(item: pytest.Item, fixtures: list[pytest.FixtureDef[Any]]) -> set[CodeType]:
    return _users_code([getattr(item, "function", None), *(each.func for each in fixtures)])


def _users_code(functions: list[Any]) -> set[CodeType]:
    found = (getattr(inspect.unwrap(each), "__code__", None) for each in functions if each)
    return {code for code in found if code and not is_library(code.co_filename)}


@contextmanager
def _watching(own: Container[CodeType]) -> Iterator[Activity]:
    """Watch what `own` code (the test and its fixtures) calls, through Python's profiling hook.

    Watching ends once the code goes out, so a real agent is hardly slowed. If a profiler holds the
    hook, nothing can be seen, and the test gets the benefit of the doubt.
    """
    outer, watcher = sys.getprofile(), _CallWatcher(own)
    if outer is not None and not isinstance(outer, _CallWatcher):
        yield Activity(went_out=True)
        return
    sys.setprofile(watcher)
    try:
        yield watcher.activity
    finally:
        sys.setprofile(outer)


class _CallWatcher:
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
