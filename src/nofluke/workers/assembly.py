"""Put a suite's target, checks and retry rules together. Every mistake shows before any trial."""

import os
from collections import ChainMap
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

from nofluke.formats.masking import remember
from nofluke.formats.providers import base_url_of
from nofluke.grading.base import JudgeRules
from nofluke.model.summary import EXIT_CODES
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.retry.retrier import RetryRules
from nofluke.retry.sdk import counting_sdk_retries
from nofluke.retry.throttle import Throttle
from nofluke.suite.config import Config
from nofluke.suite.loading import Suite
from nofluke.targets.base import Target
from nofluke.targets.importing import ClientUnusable, Imports
from nofluke.targets.oracle import OracleTarget
from nofluke.targets.process import Processes
from nofluke.targets.python import raising
from nofluke.trial.loading import check_functions, check_prompts, load_target
from nofluke.trial.pipeline import TrialRunner
from nofluke.trial.purity import Purity, real_time
from nofluke.trial.services import Graders
from nofluke.workers.guard import Guard
from nofluke.workers.main_thread import MainThread
from nofluke.workers.workload import Version, Workload

TakeTrial = Callable[[TrialRequest], Awaitable[Trial]]


class Listeners(NamedTuple):
    """`on_write` is told before a trial writes something, and `remark` gets notes for the report.

    `on_answer` gets a trial as it stands when only its slow checks remain.
    """

    on_write: Callable[[TrialRequest], object]
    remark: Callable[[str], None] = lambda _: None
    on_answer: Callable[[Trial], None] | None = None


class Executor(NamedTuple):
    """Trials are taken on the guard's loop, inside `session`."""

    take: TakeTrial
    guard: Guard
    session: Callable[[], AbstractContextManager[Any]] = nullcontext


def on_threads(take: Callable[[TrialRequest], Trial], guard: Guard) -> TakeTrial:
    """For a `take` that blocks while another process does the work."""
    return lambda request: guard.on_thread(partial(take, request))


@contextmanager
def local_executor(job: Workload, ledger: Ledger, listeners: Listeners) -> Iterator[Executor]:
    suite, config, version = job.suite, job.suite.config, job.version
    remember([config.resolved(), version.config.resolved()], [suite.folder, *job.search])
    todays: dict[str, str] = {}
    processes, purity = Processes(ChainMap(todays, os.environ)), _purity(job)
    targets_processes = Processes()
    sealed = purity.sealed if purity else nullcontext
    with ExitStack() as stack:
        # The user's code may change the working folder, by which runs and baselines are found.
        with sealed(), chdir(Path.cwd()), ExitStack() as today:
            imports = (today if job.old_version else stack).enter_context(Imports(job.search))
            functions: dict[tuple[str, Path], Callable[[Any, Any], Any]] = {}
            judge: Target | None = None
            target: Target
            try:
                functions = check_functions(suite, imports)
                if _is_judged(suite):
                    own = Version(config, suite.document, job.search)
                    judge = load_target(own, "judge", imports, processes)
                if version.surroundings:
                    today.close()
                    todays.update({"PYTHONPATH": "", **os.environ})
                    version.surroundings.enter()
                    imports = stack.enter_context(Imports(version.search))
                target = (
                    OracleTarget()
                    if job.oracle
                    else load_target(version, "target", imports, targets_processes)
                )
            except ClientUnusable as error:
                if job.old_version:  # it does not run here, which is no reason to stop today's
                    raise
                target = raising(error)
            targets_folder = Path.cwd()
        check_prompts(target, judge, suite, version.config.settings)
        is_serial = config.concurrency == 1 and job.runs_python
        main = MainThread() if is_serial and MainThread.is_at_hand() else None
        guard = Guard(listeners.remark, main)
        stack.callback(guard.close, partial(_close, target, judge))
        stack.callback(processes.end_all)
        stack.callback(targets_processes.end_all)
        stack.enter_context(counting_sdk_retries())
        budget = config.retry.budget_for(len(suite.cases) * config.repeats)
        throttle = Throttle(config.concurrency, config.requests_per_minute, budget=budget)
        rules = RetryRules(config.retry, ledger, throttle, now=real_time)
        grading_rules = replace(rules, throttle=Throttle(config.concurrency, budget=budget))
        runner = TrialRunner(
            run_id=job.run_id,
            cases=suite.cases,
            repeats=config.repeats,
            timeout=config.timeout,
            settings=version.config.settings,
            target=target,
            graders=Graders(
                guard,
                processes,
                suite.folder,
                functions,
                grading_rules,
                judge,
                _judge_rules(config),
            ),
            rules=rules,
            on_write=listeners.on_write,
            on_answer=listeners.on_answer,
            deterministic=config.deterministic,
            purity=purity,
        )

        @contextmanager
        def session() -> Iterator[None]:
            with chdir(targets_folder), sealed(), main.serving() if main else nullcontext():
                yield

        yield Executor(runner.take, guard, session)


async def _close(*targets: Target | None) -> None:
    for target in filter(None, targets):
        await target.close()


@contextmanager
def no_exit_with_zero() -> Iterator[None]:
    """For a run in its caller's process, which `os._exit(0)` would end as if it had passed."""
    leave, ours = os._exit, os.getpid()

    def leave_untrusted(status: int) -> NoReturn:
        if os.getpid() == ours:  # a forked process ends this way as a matter of course
            os.write(2, b"The suite's code ended the process in mid-run.\n")
            status = status or EXIT_CODES["untrusted"]
        leave(status)

    os._exit = leave_untrusted
    try:
        yield
    finally:
        os._exit = leave


def _is_judged(suite: Suite) -> bool:
    return any("judge" in case.expect for case in suite.cases.values())


def _judge_rules(config: Config) -> JudgeRules:
    judge = config.judge
    return JudgeRules(judge.blocking, judge.threshold, judge.repeats) if judge else JudgeRules()


def _purity(job: Workload) -> Purity | None:
    config = job.suite.config
    if not (config.deterministic and job.suite.target.python) or job.oracle:
        return None
    hosts = []
    if config.judge and config.judge.chat:
        url = urlsplit(base_url_of(config.judge.kind, config.judge.chat.base_url))
        hosts.append(url.netloc.rpartition("@")[2])
    return Purity(config.pure, job.suite.folder, recording=job.record, also_allowed=hosts)
