"""Put a suite's target, checks and retry rules together. Every mistake shows before any trial."""

import os
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nofluke.formats.mask import remember
from nofluke.grading.base import JudgeRules
from nofluke.providers.table import base_url_of
from nofluke.retry.ledger import Ledger
from nofluke.retry.retrier import RetryRules
from nofluke.retry.sdk import counting_sdk_retries
from nofluke.retry.throttle import Throttle
from nofluke.suite.config import Config
from nofluke.suite.loader import Suite
from nofluke.targets.importing import ClientUnusable, Imports
from nofluke.targets.process import Processes
from nofluke.targets.target import OracleTarget, Target, raising
from nofluke.trial.assembly import check_functions, check_prompts, load_target
from nofluke.trial.pipeline import TrialRunner
from nofluke.trial.purity import Purity, real_time
from nofluke.trial.services import Graders
from nofluke.workers.exits import native_exit_through_python, no_exit_with_zero
from nofluke.workers.guard import Guard
from nofluke.workers.main_thread import MainThread
from nofluke.workers.worker import Listeners, Worker
from nofluke.workers.workload import Version, Workload


@contextmanager
def unsupervised_worker(
    workload: Workload, ledger: Ledger, listeners: Listeners
) -> Iterator[Worker]:
    """A worker in the owner's own process."""
    with ExitStack() as stack:
        stack.enter_context(no_exit_with_zero())
        if workload.runs_python:
            stack.enter_context(native_exit_through_python())
        yield stack.enter_context(local_worker(workload, ledger, listeners))


@contextmanager
def local_worker(workload: Workload, ledger: Ledger, listeners: Listeners) -> Iterator[Worker]:
    suite, config, version = workload.suite, workload.suite.config, workload.version
    remember([config.resolved(), version.config.resolved()], [suite.folder, *workload.search])
    todays: dict[str, str] = {}
    processes, purity = Processes(ChainMap(todays, os.environ)), _purity(workload)
    targets_processes = Processes()
    sealed = purity.sealed if purity else nullcontext
    with ExitStack() as stack:
        # The user's code may change the working folder, by which runs and baselines are found.
        with sealed(), chdir(Path.cwd()), ExitStack() as today:
            imports = (today if workload.old_version else stack).enter_context(
                Imports(workload.search)
            )
            functions: dict[tuple[str, Path], Callable[[Any, Any], Any]] = {}
            judge: Target | None = None
            target: Target
            try:
                functions = check_functions(suite, imports)
                if _is_judged(suite):
                    own = Version(config, suite.document, workload.search)
                    judge = load_target(own, "judge", imports, processes)
                if version.surroundings:
                    today.close()
                    todays.update({"PYTHONPATH": "", **os.environ})
                    version.surroundings.enter()
                    imports = stack.enter_context(Imports(version.search))
                target = (
                    OracleTarget()
                    if workload.oracle
                    else load_target(version, "target", imports, targets_processes)
                )
            except ClientUnusable as error:
                if workload.old_version:  # it does not run here, which is no reason to stop today's
                    raise
                target = raising(error)
            targets_folder = Path.cwd()
        check_prompts(target, judge, suite, version.config.settings)
        is_serial = config.concurrency == 1 and workload.runs_python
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
            run_id=workload.run_id,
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

        yield Worker(runner.take, guard, session)


async def _close(*targets: Target | None) -> None:
    for target in filter(None, targets):
        await target.close()


def _is_judged(suite: Suite) -> bool:
    return any("judge" in case.expect for case in suite.cases.values())


def _judge_rules(config: Config) -> JudgeRules:
    judge = config.judge
    return JudgeRules(judge.blocking, judge.threshold, judge.repeats) if judge else JudgeRules()


def _purity(workload: Workload) -> Purity | None:
    config = workload.suite.config
    if not (config.deterministic and workload.suite.target.python) or workload.oracle:
        return None
    hosts = []
    if config.judge and config.judge.chat:
        url = urlsplit(base_url_of(config.judge.kind, config.judge.chat.base_url))
        hosts.append(url.netloc.rpartition("@")[2])
    return Purity(config.pure, workload.suite.folder, recording=workload.record, also_allowed=hosts)
