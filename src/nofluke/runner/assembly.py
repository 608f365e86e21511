"""Put a suite's target, checks and retry rules together. Every mistake shows before any trial."""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

from nofluke.checks.base import JudgeRules
from nofluke.formats.document import Document
from nofluke.formats.masking import remember
from nofluke.formats.providers import base_url_of
from nofluke.formats.text import place
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.summary import EXIT_CODES
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger
from nofluke.retry.retrier import RetryRules
from nofluke.retry.sdk import counting_sdk_retries
from nofluke.retry.throttle import Throttle
from nofluke.runner.guard import Guard
from nofluke.runner.purity import Purity, real_time
from nofluke.runner.services import Graders
from nofluke.runner.trial import TrialRunner
from nofluke.suite.case_files import read_document
from nofluke.suite.config import ChatConfig, Config, TargetConfig
from nofluke.suite.fields import with_numbers
from nofluke.suite.loading import Suite
from nofluke.targets.base import Target
from nofluke.targets.command import CommandTarget
from nofluke.targets.importing import Imports, with_context
from nofluke.targets.old_code import OldCheckout
from nofluke.targets.oracle import OracleTarget
from nofluke.targets.process import Processes
from nofluke.targets.python import PythonTarget

TakeTrial = Callable[[TrialRequest], Awaitable[Trial]]


class Version(NamedTuple):
    """The code under test: its configuration, and the folders that its modules are found in."""

    config: Config
    document: Document
    search: list[Path]
    checkout: OldCheckout | None = None


@dataclass(frozen=True)
class Workload:
    """`version` is the suite's own, or an older one to be run on the suite's cases."""

    suite: Suite
    search: list[Path]
    run_id: str
    old_version: Version | None = None
    oracle: bool = False
    record: bool = False

    @property
    def version(self) -> Version:
        return self.old_version or Version(self.suite.config, self.suite.document, self.search)


class Executor(NamedTuple):
    """Trials are taken on the guard's loop, inside `session`."""

    take: TakeTrial
    guard: Guard
    session: Callable[[], AbstractContextManager[Any]] = nullcontext


def on_threads(take: Callable[[TrialRequest], Trial], guard: Guard) -> TakeTrial:
    """For a `take` that blocks while another process does the work."""
    return lambda request: guard.on_thread(partial(take, request))


@contextmanager
def local_executor(
    job: Workload, ledger: Ledger, on_write: Callable[[TrialRequest], None]
) -> Iterator[Executor]:
    suite, config, version = job.suite, job.suite.config, job.version
    remember([config.resolved(), version.config.resolved()], [suite.folder, *job.search])
    processes, purity = Processes(), _purity(job)
    sealed = purity.sealed if purity else nullcontext
    with ExitStack() as stack:
        stack.enter_context(_no_exit_with_zero())
        # The user's code may change the working folder, by which runs and baselines are found.
        with sealed(), chdir(Path.cwd()), ExitStack() as today:
            imports = (today if job.old_version else stack).enter_context(Imports(job.search))
            functions = _check_functions(suite, imports)
            own = Version(config, suite.document, job.search)
            judge = _target(own, "judge", imports, processes) if _is_judged(suite) else None
            if version.checkout:
                today.close()
                stack.enter_context(version.checkout.imported_instead())
                imports = stack.enter_context(Imports(version.search))
            target = (
                OracleTarget() if job.oracle else _target(version, "target", imports, processes)
            )
            targets_folder = Path.cwd()
        _check_prompts(target, suite, version.config.settings)
        guard = Guard(config.concurrency)
        stack.callback(guard.close, partial(_close, target, judge))
        stack.callback(processes.end_all)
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
            on_write=on_write,
            deterministic=config.deterministic,
            purity=purity,
        )

        @contextmanager
        def session() -> Iterator[None]:
            with chdir(targets_folder), sealed():
                yield

        yield Executor(runner.take, guard, session)


async def _close(*targets: Target | None) -> None:
    for target in filter(None, targets):
        await target.close()


@contextmanager
def _no_exit_with_zero() -> Iterator[None]:
    """`os._exit(0)` in a target would end the run with the exit code of a pass."""
    leave, ours = os._exit, os.getpid()

    def leave_untrusted(status: int) -> NoReturn:
        if os.getpid() == ours:  # a forked process ends this way as a matter of course
            os.write(2, b"The suite's code ended the process with os._exit, in mid-run.\n")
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


def _check_functions(
    suite: Suite, imports: Imports
) -> dict[tuple[str, Path], Callable[[Any, Any], Any]]:
    functions: dict[tuple[str, Path], Callable[[Any, Any], Any]] = {}
    problems: dict[tuple[str, Path], list[Problem]] = {}
    for case in suite.cases.values():
        for key in ((reference, case.folder) for reference in case.expect.get("python", ())):
            if key in functions or key in problems:
                continue
            where = place(case.path, case.line)
            try:
                functions[key] = with_context(imports.function(key[0], where, case.folder), where)
            except UsageError as error:
                problems[key] = error.problems
    raise_problems([problem for each in problems.values() for problem in each])
    return functions


def _target(version: Version, table: str, imports: Imports, processes: Processes) -> Target:
    config: TargetConfig = getattr(version.config, table)
    folder, where = version.document.path.parent, version.document.place(table, config.kind)
    if config.python:
        return PythonTarget(imports.function(config.python, where), where)
    if config.command:
        variables = version.checkout.variables() if version.checkout else {}
        return CommandTarget(config.command, folder, processes, where, variables)
    from nofluke.targets.chat import ChatModel, ChatTarget
    from nofluke.targets.prompts import Prompts

    chat = config.chat
    assert chat is not None
    model = ChatModel(
        provider=config.kind,
        api=chat.api,
        model=chat.model,
        base_url=chat.base_url,
        api_key_env=chat.api_key_env,
        parameters=chat.parameters,
        tools=_tools(chat, folder),
        headers=chat.headers,
        prices=chat.prices.model_dump(exclude_none=True) if chat.prices else None,
        request_timeout=version.config.request_timeout,
    )
    return ChatTarget(model, Prompts(chat.system, chat.prompt, folder, where), where)


def _tools(chat: ChatConfig, folder: Path) -> list[dict[str, Any]]:
    if not isinstance(chat.tools, str):
        return list(chat.tools or ())
    document = read_document(folder / chat.tools)
    tools = with_numbers(document.value)
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        fix = "Write a list of objects with name, description and parameters."
        raise UsageError("is not a list of tools", place=document.place(), fix=fix)
    return tools


def _check_prompts(target: Target, suite: Suite, settings: Mapping[str, Any]) -> None:
    if (prompts := getattr(target, "prompts", None)) is None:
        return
    problems = []
    for case in suite.cases.values():
        try:
            prompts.conversation(case.input, settings)
        except ValueError as error:
            fix = "Add it to the case's input, or change the template."
            problems.append(Problem(str(error), place(case.path, case.line), fix))
    raise_problems(problems)
