"""The hooks of pytest's main process: notice trouble outside any trial, and give the verdict."""

import threading
import traceback
from collections.abc import Generator
from typing import Any

import pytest

from nofluke.formats.escape import plain
from nofluke.formats.text import shown
from nofluke.hosts.registry import publish
from nofluke.model.errors import raise_problems
from nofluke.model.summary import EXIT_CODES
from nofluke.model.words import counted, listed
from nofluke.pytest_plugin.exit_code import VERDICT_CODE
from nofluke.pytest_plugin.options import rerun_notes
from nofluke.pytest_plugin.reports import ERRORED, list_every_trial
from nofluke.pytest_plugin.xdist_calls import CHANNEL, serve
from nofluke.report.terminal import summary_lines
from nofluke.sources.pytest_run import PytestRun
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun

_INTERRUPTED = 130
_SEE_ABOVE = "Read pytest's output above."


class VerdictHooks:
    def __init__(self, config: pytest.Config, run: PytestRun) -> None:
        self._config, self._run, self._lock = config, run, threading.Lock()
        self._uncollected: list[str] = []
        self._skipped_files: list[str] = []
        self._failures_heard = 0
        self._interrupted = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[CHANNEL] = channel = node.gateway.newchannel()
        serve(self._run, self._lock, channel)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error:
            self._flag("An xdist worker died or was stopped.")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._failures_heard += report.failed
        if not report.passed:
            names = self._uncollected if report.failed else self._skipped_files
            names.append(report.nodeid or "the session")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        forecast, self._run.forecast = self._run.forecast, ""
        if forecast and (reporter := self._config.pluginmanager.get_plugin("terminalreporter")):
            reporter.write_line(f"nofluke: {forecast}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failures_heard += report.failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return (
            ("error", "E", "ERROR") if report.failed and getattr(report, ERRORED, False) else None
        )

    def pytest_internalerror(self) -> None:
        self._flag("pytest or one of its plugins crashed.")

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Only the class itself is Ctrl-C: -x and a collection error raise subclasses of it."""
        self._interrupted = excinfo.type is KeyboardInterrupt
        if self._interrupted:
            self._flag("The run was interrupted.", None)
        elif isinstance(excinfo.value, pytest.exit.Exception):
            self._flag("pytest.exit() stopped the run.")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, object, object]:
        """This wraps all other hooks, so the verdict is printed last and sets the exit code."""
        result = None
        try:
            result = yield
        except (pytest.exit.Exception, SystemExit):
            self._flag("A hook exited as the session ended.", "Remove that from the conftest.")
        except Exception:
            traceback.print_exc()
            self.pytest_internalerror()
        if exitstatus == pytest.ExitCode.USAGE_ERROR:
            return result
        changed = session.exitstatus not in (exitstatus, pytest.ExitCode.OK)
        if changed or session.testsfailed > self._failures_heard:
            self._flag("The session failed for a reason outside its tests, such as coverage.")
        run = self._finished()
        if path := self._config.getoption("xmlpath", None):
            list_every_trial(path, run)
        self._print(run)
        code = _INTERRUPTED if self._interrupted else EXIT_CODES[run.summary.verdict]
        session.exitstatus = self._config.stash[VERDICT_CODE] = code
        return result

    def _flag(self, message: str, advice: str | None = _SEE_ABOVE) -> None:
        with self._lock:
            self._run.flag(message, (), advice)

    def _finished(self) -> StoredRun:
        if names := sorted(set(self._uncollected)):
            self._flag(f"pytest could not collect {listed(names)}, so tests may be missing.")
        with self._lock:
            if names := sorted(set(self._skipped_files)):
                self._run.remark(f"{counted(len(names), 'file')} skipped whole: {listed(names)}.")
            run = self._run.finish(lambda cases: rerun_notes(self._config, cases), names)
        raise_problems(self._run.problems)
        assert run is not None
        return run

    def _print(self, run: StoredRun) -> None:
        if self._config.pluginmanager.has_plugin("terminalreporter"):
            writer = self._config.get_terminal_writer()
            writer.line()
            if self._run.base_output:
                writer.sep("=", "pytest on the base commit")
                writer.line("\n".join(map(plain, self._run.base_output.splitlines())))
            writer.sep("=", "nofluke")
            trials, verbose = read_trials(run.folder), self._config.getoption("verbose", 0) > 0
            for line in summary_lines(run.summary, trials, shown(run.folder), verbose=verbose):
                writer.write(line.lead, bold=True, **({line.colour: True} if line.colour else {}))
                writer.line(line.text)
            writer.flush()
        for text in publish([run]):
            print(text)
