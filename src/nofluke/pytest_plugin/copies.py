"""Make a test's repeats differ where a plugin would keep them alike, and notice where they cannot.

Only what a test is seen to do counts. A wider fixture that holds a client, or a cassette of a
tool's answers beside a live model, leaves the repeats what they are: samples.
"""

import inspect
import random
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import Any

import pytest

from nofluke.pytest_plugin.activity import Activity, watching
from nofluke.pytest_plugin.parameters import is_library

SAME_SEED = "a fixture or a plugin gives every repeat the same random seed"

# Far apart, since pytest-randomly adds one for the teardown and a checksum for each test.
_SEED_STEP = 2_654_435_761
_ANSWER_FIELDS = ("answer", "choices", "content", "output", "text")
_CLASS_SET_UPS = ("setUpClass", "setup_class")


class Copies:
    """A plugin. After a trial, `cause` says what made it a copy of another, if anything did."""

    def __init__(self) -> None:
        self.cause: str | None = None
        self._askers: dict[pytest.FixtureDef[Any], bool] = {}
        self._first_states: dict[pytest.Item, int] = {}
        self._seen: set[pytest.Item] = set()

    @contextmanager
    def around_trial(self, item: pytest.Item, number: int) -> Iterator[None]:
        """`number` differs for each trial of the test, and is 1 for its first."""
        self.cause, fixtures = None, _fixtures_of(item)
        wider = [each for each in fixtures if each.scope != "function"]
        activity = None
        with ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            if isinstance(seed := getattr(item.config.option, "randomly_seed", None), int):
                patch.setattr(item.config.option, "randomly_seed", seed + (number - 1) * _SEED_STEP)
            replays = _noting_replays(patch)
            if wider and item not in self._seen:
                activity = stack.enter_context(watching(_own_code(item, fixtures)))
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
        with watching(own) as activity:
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
            with watching(_own_code(pyfuncitem, [])) as activity:
                return (yield)
        finally:
            if not (is_first or activity.went_out):
                self.cause = SAME_SEED

    def _answering_fixture(
        self, item: pytest.Item, wider: list[pytest.FixtureDef[Any]], test: Activity
    ) -> str | None:
        """A test that runs code of its own may be asking an agent that a fixture only built."""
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
    """The test's arguments and theirs. What an autouse fixture gives, no test receives."""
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
