"""Invoke a test, as often as needed, in the same process and without telling any reporter.

pytest expects to run each test once, so this leans on its private parts.
"""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

from nofluke.formats.clock import steady
from nofluke.formats.mask import remember
from nofluke.pytest_plugin.parameters import restored_afterwards


class Trouble(NamedTuple):
    """A phase or a subtest that failed, and what it raised, if anything."""

    report: pytest.TestReport
    error: BaseException | None

    @property
    def is_assertion(self) -> bool:
        return isinstance(self.error, AssertionError | pytest.fail.Exception)

    @property
    def text(self) -> str:
        """What pytest says of it, on one line."""
        cause = self.report.longrepr
        crash = getattr(cause, "reprcrash", None)
        text = crash.message if crash else getattr(cause, "errorstring", None)
        return " ".join(line.strip() for line in str(text or self.report.longreprtext).splitlines())


@dataclass
class Invocation:
    """One set-up, call and teardown of a test. `troubles` are what failed, in order.

    `broken` are the fixtures that raised this time, and did not merely replay an earlier error.
    """

    reports: list[pytest.TestReport] = field(default_factory=list)
    troubles: list[Trouble] = field(default_factory=list)
    broken: list[tuple[pytest.FixtureDef[Any], Any]] = field(default_factory=list)
    seconds: float = 0.0
    calls: int = 0

    @property
    def skipped(self) -> bool:
        """A pass under xfail counts as a skip too, since that test's failures are not counted."""
        return any(report.skipped or hasattr(report, "wasxfail") for report in self.reports)

    @property
    def teardown_broke(self) -> bool:
        """Whether the teardown raised. An assertion there is only a check that failed."""
        return any(t.report.when == "teardown" and not t.is_assertion for t in self.troubles)

    def forget_broken_fixtures(self) -> None:
        """Have them set up again. pytest would else only repeat a wider fixture's exception."""
        for fixture, request in self.broken:
            fixture.finish(request)


class _Silenced:
    """A node's hooks, without the one through which subtests report straight away."""

    def __init__(self, hooks: object) -> None:
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        pass


class Invoker:
    """A plugin that invokes tests, and watches the invocation in progress through its hooks."""

    def __init__(self) -> None:
        self._current = Invocation()
        self._timeout: object = None

    def run(self, item: pytest.Item) -> Invocation:
        """Invoke the test, and tear down its own fixtures. `release` tears down the wider ones."""
        this = self._current = Invocation()
        self._restart_timeout(item)
        with _left_as_found(item), restored_afterwards(item), pytest.MonkeyPatch.context() as patch:
            hooks_for = item.session.gethookproxy
            patch.setattr(item.session, "gethookproxy", lambda path: _Silenced(hooks_for(path)))
            this.reports = runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
        seen = [trouble.report for trouble in this.troubles]
        this.troubles = [trouble for trouble in this.troubles if trouble.report.failed]
        this.troubles += [Trouble(r, None) for r in this.reports if r.failed and r not in seen]
        self._current = Invocation()
        return this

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
            self._current.troubles.append(Trouble(report, call.excinfo.value))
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
            self._current.broken.append((fixturedef, request))
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        return (yield from self._timed())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        self._current.calls += 1
        return (yield from self._timed())

    def _timed(self) -> Generator[None, object, object]:
        """Time a phase ourselves, since pytest uses a clock that the test can freeze."""
        __tracebackhide__ = True
        started = steady()
        try:
            return (yield)
        finally:
            self._current.seconds += steady() - started

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        self._timeout = None if settings.func_only else settings

    def pytest_runtest_logfinish(self) -> None:
        self._timeout = None

    @contextmanager
    def untimed(self, item: pytest.Item) -> Iterator[None]:
        """Stop pytest-timeout while waiting on another process, which has a timer of its own."""
        if self._timeout is not None:
            item.config.hook.pytest_timeout_cancel_timer(item=item)
        try:
            yield
        finally:
            self._restart_timeout(item)

    def _restart_timeout(self, item: pytest.Item) -> None:
        """Apply pytest-timeout's limit to each invocation, and not to all the trials together."""
        if (settings := self._timeout) is not None:
            item.config.hook.pytest_timeout_cancel_timer(item=item)
            item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)


@contextmanager
def _left_as_found(item: Any) -> Iterator[None]:
    """Afterwards, clear the state that pytest leaves on an item when it runs it."""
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
    """Give a test method a new `self` next time, unless it uses Hypothesis, which forbids that."""
    if vars(item).get("_instance") is not None and not hasattr(item.obj, "hypothesis"):
        del item._instance
        item._obj = None
