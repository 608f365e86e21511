"""The hooks of each process that runs tests: take a test's trials, and report the test once."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import takewhile

import pytest
from msgspec.structs import asdict, replace

from nofluke.formats.storable import plain_data
from nofluke.lifecycle.owner import take_extra_trials
from nofluke.lifecycle.renames import shows_renames
from nofluke.lifecycle.source import BaseSource
from nofluke.model.recording import Play
from nofluke.model.summary import CaseResult
from nofluke.model.trial import REPLAY_PHASES, TrialRequest
from nofluke.model.usage import Usage
from nofluke.model.words import counted, listed
from nofluke.pytest_plugin.cases import collected_in, is_test_file, node_ids
from nofluke.pytest_plugin.copies import SAME_SEED
from nofluke.pytest_plugin.parameters import described, parameters_of
from nofluke.pytest_plugin.reports import TrialReports
from nofluke.pytest_plugin.trials import TrialTaker
from nofluke.retry.ledger import RemoteLedger
from nofluke.sources.pytest_process import PytestProcess, PytestSetup, PytestSource
from nofluke.sources.pytest_run import PlannedRun, PytestRun, refusing


class TrialHooks:
    _base: BaseSource

    def __init__(self, run: PytestRun, taker: TrialTaker) -> None:
        self._run, self._settings, self._taker = run, taker.settings, taker
        self._ledger = RemoteLedger(run.take_retry)
        self._deselected: list[pytest.Item] = []
        self._names: dict[pytest.Item, str] = {}
        self._items: dict[str, pytest.Item] = {}
        self._cases: dict[str, CaseResult] = {}
        # A test that has been reported, and needs extra trials now that all the others are done.
        self._straggler: pytest.Item | None = None
        self._open = ExitStack()

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        with self._taker.sealed():
            result = yield
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            self._run.stop()  # pytest stops here by itself, but not under xdist.
        started = None
        with refusing(self._run):
            started = self._run.begin(collected_in(session, self._deselected, self._settings))
        if started:
            retry, self._cases = self._settings.retry, started.plan.cases
            self._names = {i: started.names.get(n, "") for i, n in node_ids(session.items).items()}
            self._items = {name: item for item, name in self._names.items()}
            self._taker.begin(started.plan.run_id, retry, self._ledger)
            self._open_base(session.config, started)
            self._note_flaky_markers()
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            result = yield
            while self._straggler and not (session.shouldfail or session.shouldstop):
                session.config.hook.pytest_runtest_protocol(item=self._straggler, nextitem=None)
            return result
        finally:
            self._open.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """This runs first and returns True, so that no other plugin gets to rerun the test."""
        was_reported, self._straggler = item is self._straggler, None
        name = self._names.get(item, "")
        if name not in self._cases or self._run.is_stopped():
            self._release(item, None)
            return True
        shown = TrialReports(item, name, self._cases[name])
        if not was_reported:
            item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            self._take_planned(item, name, shown)
        self._confirm(item, name, shown)
        if wanted := self._run.done(name):
            self._straggler = self._items[wanted]
        if not was_reported:
            shown.log_until_teardown()
        stopping = item.session.shouldfail or item.session.shouldstop
        broken = self._release(item, None if stopping else nextitem or self._straggler)
        if not was_reported:
            shown.log_teardown(broken)
            item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _open_base(self, config: pytest.Config, started: PlannedRun) -> None:
        """Each process that runs tests has a pytest of its own in the base commit's checkout."""
        plan, names, checkout = started
        self._base = BaseSource(plan, self._run, checkout)
        if checkout is None:
            return
        files = list(dict.fromkeys(node_id.partition("::")[0] for node_id in names))
        # A test may have been moved out of a file that is gone today.
        gone = (checkout.today / name for name in checkout.changed)
        gone = (file for file in gone if is_test_file(file, config) and not file.exists())
        files += (os.path.relpath(file, config.rootpath.resolve()) for file in gone)
        setup = PytestSetup(files, f"{plan.run_id}/base", self._settings.retry)
        arguments = list(map(str, config.invocation_params.args))
        source = PytestSource(
            partial(PytestProcess, checkout, arguments, config.rootpath, setup, self._ledger),
            {name: (node_id, plan.cases[name]) for node_id, name in names.items()},
            self._play,
            follows_renames=shows_renames(plan),
        )
        config.add_cleanup(self._open.close)
        with refusing(self._run):
            self._base.use(self._open.enter_context(closing(source)))

    def _take_planned(self, item: pytest.Item, name: str, shown: TrialReports) -> None:
        planned, skips = self._cases[name].planned, 0
        if parameters := parameters_of(item):
            self._run.keep_input(name, plain_data(described(parameters)))
        while requests := self._run.first_trials(name):
            for request in takewhile(lambda _: not self._run.is_stopped(), requests):
                if request.on_base:
                    self._take_on_base(item, request)
                else:
                    self._take(item, request, shown)
        for request in self._run.planned_trials(name):
            if request.repeat > 1 and self._run.is_stopped():
                break
            skips += not self._take(item, request, shown)
        if skips:
            self._run.skipped(name, always=skips == planned)

    def _confirm(self, item: pytest.Item, name: str, shown: TrialReports) -> None:
        def take(requests: Iterable[TrialRequest], number: int) -> None:
            for request in requests:
                if self._run.is_stopped():
                    return
                if request.on_base:
                    has_more = self._take_on_base(item, request)
                elif not (has_more := self._take(item, request, shown)):
                    self._run.skipped(name, always=False)
                if not has_more or shown.copied:
                    return

        take_extra_trials(lambda: self._run.confirmations(name), take)

    def _take(self, item: pytest.Item, request: TrialRequest, shown: TrialReports) -> bool:
        """Take one trial of today's test. Returns False if the test skipped."""
        taken = None
        with refusing(self._run):
            taken = self._taker.take(item, self._cases[request.case], request, self._play(request))
        if taken is None:
            return True
        copied = shown.copied
        if request.phase not in REPLAY_PHASES:
            shown.add(taken)
        self._run.note(*self._ledger.drain())
        if taken.invocation.teardown_broke and not self._cases[request.case].quarantined:
            self._run.teardown_broke(request.case)
        if trial := taken.trial:
            is_paid_for = bool(copied and shown.copied) and copied != SAME_SEED
            self._run.add(replace(trial, **asdict(Usage())) if is_paid_for else trial)
        if shown.copied != copied:
            self._run.copied(request.case, shown.copied)
        return taken.trial is not None

    def _take_on_base(self, item: pytest.Item, request: TrialRequest) -> bool:
        """Returns False if the base gave no trial."""
        trials = []
        with refusing(self._run), self._taker.invoker.untimed(item):
            trials = self._base.take([request])
        self._run.note(*self._ledger.drain())
        for trial in trials:
            self._run.add(trial)
        if self._base.failure:
            self._run.show_base_output(self._base.failure.fix or "")
        return bool(trials)

    def _play(self, request: TrialRequest) -> Play | None:
        return self._run.play_for(request) if self._settings.replay.enabled else None

    def _release(
        self, item: pytest.Item, following: pytest.Item | None
    ) -> pytest.TestReport | None:
        if broken := self._taker.invoker.release(item, following):
            self._run.teardown_broke(self._names[item])
        return broken

    def _note_flaky_markers(self) -> None:
        if names := [n for item, n in self._names.items() if item.get_closest_marker("flaky")]:
            self._run.remark(
                f"The flaky marker on {counted(len(names), 'test')} has no effect, since a wrong "
                f"answer is never retried: {listed(sorted(names))}."
            )
