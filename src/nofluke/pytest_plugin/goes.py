"""Run a test once more in the same process, telling no reporter. All use of pytest's insides."""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

from nofluke.formats.clock import steady
from nofluke.formats.masking import remember
from nofluke.pytest_plugin.parameters import restored_afterwards


class Trouble(NamedTuple):
    report: pytest.TestReport
    error: BaseException | None

    @property
    def is_assertion(self) -> bool:
        return isinstance(self.error, AssertionError | pytest.fail.Exception)

    @property
    def raised(self) -> bool:
        return self.error is not None and not self.is_assertion


@dataclass
class Go:
    """One set-up, call and teardown. `troubles` are what failed, subtests included, in order.

    `broken` are the fixtures that raised in this go, and did not merely replay an earlier error.
    """

    reports: list[pytest.TestReport] = field(default_factory=list)
    troubles: list[Trouble] = field(default_factory=list)
    broken: list[tuple[pytest.FixtureDef[Any], Any]] = field(default_factory=list)
    seconds: float = 0.0
    calls: int = 0

    @property
    def skipped(self) -> bool:
        """A pass under xfail is no trial either: its failures would not be counted."""
        return any(report.skipped or hasattr(report, "wasxfail") for report in self.reports)

    @property
    def teardown_broke(self) -> bool:
        """An assertion there is a check that failed, and no breakage."""
        return any(t.report.when == "teardown" and not t.is_assertion for t in self.troubles)

    def forget_broken_fixtures(self) -> None:
        """pytest keeps a wider fixture's exception, and would raise it again without a request."""
        for fixture, request in self.broken:
            fixture.finish(request)


class _Silenced:
    """A node's hooks, but for the one by which subtests report as they go."""

    def __init__(self, hooks: object) -> None:
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        pass


class Goes:
    """A plugin that watches the go in progress."""

    def __init__(self) -> None:
        self._go = Go()
        self._timeout: object = None

    def run(self, item: pytest.Item) -> Go:
        """Tears down the test's own fixtures, and leaves the wider ones to `release`."""
        go = self._go = Go()
        self._restart_timeout(item)
        with _left_as_found(item), restored_afterwards(item), pytest.MonkeyPatch.context() as patch:
            hooks_for = item.session.gethookproxy
            patch.setattr(item.session, "gethookproxy", lambda path: _Silenced(hooks_for(path)))
            go.reports = runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
        seen = [trouble.report for trouble in go.troubles]
        go.troubles = [trouble for trouble in go.troubles if trouble.report.failed]
        go.troubles += [Trouble(r, None) for r in go.reports if r.failed and r not in seen]
        self._go = Go()
        return go

    def release(self, item: pytest.Item, following: pytest.Item | None) -> pytest.TestReport | None:
        """Tear down what `following` does not need. Returns a report only if that broke."""
        capture: Any = item.config.pluginmanager.get_plugin("capturemanager")
        self._restart_timeout(item)
        with capture.item_capture("teardown", item) if capture else nullcontext():
            call = pytest.CallInfo.from_call(
                lambda: item.session._setupstate.teardown_exact(following),
                "teardown",
                reraise=(KeyboardInterrupt, pytest.exit.Exception),
            )
        report = pytest.TestReport.from_item_and_call(item, call) if call.excinfo else None
        return report if report and report.failed else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo:
            self._go.troubles.append(Trouble(report, call.excinfo.value))
        if call.when != "teardown":
            # A key that a fixture put in the environment is gone after the teardown.
            remember()
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: Any
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        try:
            return (yield)
        except Exception:
            self._go.broken.append((fixturedef, request))
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        return (yield from self._timed())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        self._go.calls += 1
        return (yield from self._timed())

    def _timed(self) -> Generator[None, object, object]:
        """pytest's own durations follow a clock that the test freezes."""
        __tracebackhide__ = True
        started = steady()
        try:
            return (yield)
        finally:
            self._go.seconds += steady() - started

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        self._timeout = None if settings.func_only else settings

    def pytest_runtest_logfinish(self) -> None:
        self._timeout = None

    @contextmanager
    def untimed(self, item: pytest.Item) -> Iterator[None]:
        """For waiting on another process, which has a timer of its own."""
        if self._timeout is not None:
            item.config.hook.pytest_timeout_cancel_timer(item=item)
        try:
            yield
        finally:
            self._restart_timeout(item)

    def _restart_timeout(self, item: pytest.Item) -> None:
        """pytest-timeout's limit is for one go, and not for all of a test's trials together."""
        if (settings := self._timeout) is not None:
            item.config.hook.pytest_timeout_cancel_timer(item=item)
            item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)


@contextmanager
def _left_as_found(item: Any) -> Iterator[None]:
    """pytest expects to run an item once, and leaves the test's state on it."""
    markers, properties = list(item.own_markers), list(item.user_properties)
    doctest = getattr(item, "dtest", None)
    names = dict(doctest.globs) if doctest else {}
    try:
        yield
    finally:
        item.own_markers[:], item.user_properties = markers, properties
        item._report_sections.clear()
        vars(item).pop("_excinfo", None)
        _forget_instance(item)
        if doctest:
            doctest.globs = names
        if key := getattr(sys.modules.get("_pytest.subtests"), "failed_subtests_key", None):
            item.config.stash.get(key, {}).clear()


def _forget_instance(item: Any) -> None:
    """Hypothesis fails a method that it sees on a second instance, so that one is kept."""
    if vars(item).get("_instance") is not None and not hasattr(item.obj, "hypothesis"):
        del item._instance
        item._obj = None
