"""Load a workload's code into this process, and take its trials here.

Every worker ends up here, whether in the owner's process or in a child. This module owns what
belongs to the process: imports, the working folder, threads and programs. The steps of a trial are
in `trial`.
"""

import os
import sys
import threading
from collections import ChainMap
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, chdir, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from nofluke.formats.mask import remember
from nofluke.model.errors import UsageError
from nofluke.model.recording import Play
from nofluke.model.summary import EXIT_CODES
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.targets.context import TrialState
from nofluke.targets.fixture import FixtureFunction
from nofluke.targets.imports import ClientUnusable, Imports
from nofluke.targets.process import Processes
from nofluke.targets.reaper import ProcessMark
from nofluke.targets.target import OracleTarget, Target, raising
from nofluke.trial.assembly import (
    check_prompts,
    load_fixture,
    load_graders,
    load_target,
    load_user,
    purity_of,
    retry_rules,
    suite_grader,
)
from nofluke.trial.calls import call_target
from nofluke.trial.fixtures import Fixtures
from nofluke.trial.grader import Graders
from nofluke.trial.pipeline import Pipeline
from nofluke.trial.simulator import Simulator
from nofluke.trial.stored import StoredTarget
from nofluke.wire.transports import load_prices, seeing
from nofluke.workers.exits import guarded_exit
from nofluke.workers.guard import Guard
from nofluke.workers.loop import Call
from nofluke.workers.main_thread import MainThread, needs_main_thread
from nofluke.workers.worker import Listeners, Worker
from nofluke.workers.workload import Workload


@contextmanager
def unsupervised_worker(
    workload: Workload, ledger: Ledger, listeners: Listeners
) -> Iterator[Worker]:
    """A worker in the owner's own process.

    With no parent to watch over it, it must itself end what the user's code leaves running, and
    keep that code from exiting with 0.
    """
    with ExitStack() as stack:
        mark = ProcessMark()
        stack.callback(mark.end_processes)
        stack.enter_context(mark.applied())
        stack.enter_context(guarded_exit(_never_zero, native=workload.runs_python))
        yield stack.enter_context(local_worker(workload, ledger, listeners, is_child=False))


def _never_zero(status: int) -> int:
    os.write(2, b"The suite's code ended the process in mid-run.\n")
    return status or EXIT_CODES["untrusted"]


@contextmanager
def local_worker(
    workload: Workload, ledger: Ledger, listeners: Listeners, *, is_child: bool
) -> Iterator[Worker]:
    """Load the code, so that every mistake in the suite shows before any trial."""
    suite, version = workload.suite, workload.version
    remember([suite.config.resolved(), version.config.resolved()], [suite.folder, *workload.search])
    purity = purity_of(suite, record=workload.record) if workload.calls_target else None
    sealed = purity.sealed if purity else nullcontext
    callers_modules = set(sys.modules)
    with ExitStack() as stack:
        if suite.config.wire:
            stack.enter_context(seeing(has_users_code=workload.runs_python))
        # The user's imports may change the working folder, by which runs and baselines are found.
        with sealed(), chdir(Path.cwd()):
            code = _LoadedCode(workload, stack)
        load_prices()
        check_prompts(code.target, code.graders.judge, suite, version.config.settings)
        if code.fixture and code.fixture.tools:
            with chdir(code.folder):
                _require_tools(code.fixture, workload)
        if not (suite.config.concurrency == 1 and workload.runs_python and MainThread.is_at_hand()):
            guard = Guard(listeners.remark)
        elif is_child or needs_main_thread(workload.code, callers_modules):
            guard = Guard(listeners.remark, MainThread(is_replaceable=is_child))
        else:
            guard = Guard(listeners.remark, stand_in_for_main=True)
        stack.callback(guard.close, code.close)
        stack.callback(code.end_processes)
        config = suite.config
        fixtures = Fixtures(code.fixture, guard, config.timeout) if code.fixture else None
        pipeline = Pipeline(
            workload.run_id,
            version.config.settings,
            retry_rules(suite, ledger, config.requests_per_minute),
            config.deterministic,
            purity,
            suite_grader(suite, code.graders, guard, code.graders_processes, ledger),
            fixtures,
            on_write=listeners.on_write,
            on_answer=listeners.on_answer,
        )
        call = partial(
            call_target, code.target, guard, config.timeout, converses=workload.calls_target
        )
        if code.user:
            # It has a throttle of its own, since the target's rate limit is not its model's.
            rules = retry_rules(suite, ledger, None)
            simulator = Simulator(code.user, guard, rules, config.settings, config.timeout)
            call = partial(call, simulator=simulator)

        def take(request: TrialRequest, play: Play | None = None) -> Awaitable[Trial]:
            return pipeline.take(request, suite.cases[request.case], config.repeats, call, play)

        @contextmanager
        def session() -> Iterator[None]:
            main = guard.main
            with chdir(code.folder), sealed(), main.serving() if main else nullcontext():
                try:
                    yield
                finally:
                    if fixtures:
                        _wait_for(fixtures.wind_down(), guard)

        yield Worker(take, guard, session, wind_down=fixtures.wind_down if fixtures else None)


def _wait_for(work: Awaitable[None], guard: Guard) -> None:
    """Await `work` on the guard's loop. It may need the main thread meanwhile."""
    done = threading.Event()
    guard.loop.start(Call(partial(guard.release, done)), work)
    while not guard.wait(done, 1):
        pass


def _require_tools(function: FixtureFunction, workload: Workload) -> None:
    """Refuse a tool with no method. Only a fixture that is set up can show its methods."""
    config, document = workload.version.config, workload.version.document
    if (case := next(iter(workload.suite.cases.values()), None)) is None:
        return
    state = TrialState(case, settings=config.settings)
    with closing(Guard()) as guard:
        fixtures = Fixtures(function, guard, workload.suite.config.timeout)
        try:
            missing = guard.loop.wait_for(fixtures.missing_tools(state))
        finally:
            guard.loop.wait_for(fixtures.wind_down())
            state.discard_workdir()
    if missing and config.target:
        raise UsageError(
            f'the fixture has no method for the tool "{missing[0]}"',
            place=document.place("target", config.target.kind, "tools"),
            fix=f"Add a method {missing[0]}() to what {config.fixture} yields, or remove the tool.",
        )


class _LoadedCode:
    """A workload's code. Its modules stay imported until `stack` is closed.

    The graders and the simulated user are always today's. For the base commit they are therefore
    loaded first, before the process takes on that commit's surroundings, and their commands keep
    today's variables.
    """

    def __init__(self, workload: Workload, stack: ExitStack) -> None:
        self._todays_variables: dict[str, str] = {}
        self.graders_processes = Processes(ChainMap(self._todays_variables, os.environ))
        self._targets_processes = Processes()
        self.graders = Graders()
        self.user: Target | None = None
        self.fixture: FixtureFunction | None = None
        try:
            self.target = self._load(workload, stack)
        except ClientUnusable as error:
            # A stand-in target stops the run at its first trial, which only today's code may do.
            if workload.base_version:
                raise
            self.target = raising(error)
        self.folder = Path.cwd()

    def end_processes(self) -> None:
        self._targets_processes.end_all()
        self.graders_processes.end_all()

    async def close(self) -> None:
        for target in filter(None, (self.target, self.graders.judge, self.user)):
            await target.close()

    def _load(self, workload: Workload, stack: ExitStack) -> Target:
        version = workload.version
        today = stack.enter_context(ExitStack())
        imports = today.enter_context(Imports(workload.search))
        self.graders = load_graders(workload.suite, imports, self.graders_processes)
        if workload.calls_target:
            self.user = load_user(workload.suite, imports, self.graders_processes)
        if version.surroundings:
            today.close()
            self._todays_variables.update({"PYTHONPATH": "", **os.environ})
            version.surroundings.enter()
            imports = stack.enter_context(Imports(version.search))
        if workload.answers is not None:
            return StoredTarget(workload.answers)
        target: Target = OracleTarget()
        if not workload.oracle:
            target = load_target(version, "target", imports, self._targets_processes)
        self.fixture = load_fixture(version, imports, target)
        return target
