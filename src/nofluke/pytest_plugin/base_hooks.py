"""The hooks of a pytest in another commit's checkout: take the trials that it is asked for.

The other end is `sources.pytest_process`.
"""

import os
import socket
from collections.abc import Generator
from multiprocessing.connection import Connection
from typing import Any

import pytest

from nofluke.lifecycle.project import load_project
from nofluke.pytest_plugin.cases import definition_of, node_ids, planned_test
from nofluke.pytest_plugin.exit_code import VERDICT_CODE
from nofluke.pytest_plugin.trials import TrialTaker
from nofluke.retry.ledger import RemoteLedger
from nofluke.sources.pytest_process import CONNECTION_VARIABLE, CommitTests, PytestSetup
from nofluke.store.git import project_root
from nofluke.workers.protocol import MayRetry, Results, encode_trial

CONNECTION = pytest.StashKey["Connection[Any, Any]"]()
# This pytest is given today's command line. These options are switched off, since they would start
# workers, stop early or write reports.
_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("xmlpath", "basetemp", "report_log", "log_file"), None),
    **dict.fromkeys(("lf", "stepwise", "usepdb", "trace", "distload", "looponfail"), False),
    **dict.fromkeys(("numprocesses", "maxfail"), 0),
    "dist": "no",
    "tx": [],
    "continue_on_collection_errors": True,
}


def connect_if_base(config: pytest.Config) -> None:
    """If nofluke started this pytest for another commit, connect to it.

    Call this before any conftest.py is loaded, since some forbid sockets.
    """
    if way_back := os.environ.pop(CONNECTION_VARIABLE, None):
        port, password = way_back.split()
        with socket.create_connection(("127.0.0.1", int(port)), timeout=None) as ours:
            ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            ours.sendall(password.encode())
            config.stash[CONNECTION], config.stash[VERDICT_CODE] = Connection(ours.detach()), 0


def switch_options_off_if_base(config: pytest.Config) -> None:
    if CONNECTION in config.stash:
        vars(config.option).update({k: v for k, v in _OPTIONS.items() if k in config.option})


class BaseHooks:
    def __init__(
        self, config: pytest.Config, connection: "Connection[Any, Any]", taker: TrialTaker
    ) -> None:
        self._connection, self._taker = connection, taker
        self._ledger = RemoteLedger(self._ask_for_retry)
        self._root, self._errors = project_root(), dict[str, str]()
        setup: PytestSetup = connection.recv()
        config.args, config.option.pyargs = setup.files, False
        taker.begin(setup.run_id, setup.retry, self._ledger)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with self._taker.sealed():
            return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors[report.nodeid or "the session"] = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """A message is a node id alone, to ask for its definition, or with a trial to take."""
        self._items = {name: item for item, name in node_ids(session.items).items()}
        tests = {name: definition_of(item, self._root) for name, item in self._items.items()}
        self._connection.send(CommitTests(tests, self._errors))
        last = None
        while True:
            try:
                name, *self._asked = self._connection.recv()
            except (EOFError, OSError):
                return True
            item = self._items[name]
            if not self._asked:
                settings = load_project().settings
                self._connection.send(planned_test(item, tests[name], settings, self._root))
                continue
            if last is not None and last is not item:
                self._taker.invoker.release(last, item)
            # Other plugins set their timers and filters around this hook, so it is called.
            session.config.hook.pytest_runtest_protocol(item=(last := item), nextitem=None)
            self._connection.send(Results(self._trials, self._ledger.drain()))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        taken = self._taker.take(item, *self._asked)
        self._trials = [encode_trial(taken.trial)] if taken.trial and not taken.copied else []
        return True

    def _ask_for_retry(self, requests: int, retries: int) -> bool:
        self._connection.send(MayRetry((requests, retries)))
        return bool(self._connection.recv())
