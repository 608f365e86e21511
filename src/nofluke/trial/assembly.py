"""Turn what a suite names into a target, graders and retry rules, refusing any mistake in it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

from nofluke.formats.document import Document
from nofluke.formats.text import place
from nofluke.grading.base import JudgeRules
from nofluke.grading.table import CHECKS, needs_of
from nofluke.model.case import Case
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.providers.table import base_url_of
from nofluke.retry.ledger import Ledger
from nofluke.retry.retrier import RetryRules
from nofluke.retry.throttle import Throttle
from nofluke.suite.config import Config, TargetConfig
from nofluke.suite.loader import Suite
from nofluke.targets.command import CommandTarget
from nofluke.targets.fixture import FixtureFunction, fixture_function
from nofluke.targets.imports import ClientUnusable, Imports, with_context
from nofluke.targets.process import Processes
from nofluke.targets.target import PythonTarget, Target
from nofluke.trial.calls import CallGuard
from nofluke.trial.grader import Graders, SuiteGrader
from nofluke.trial.purity import Purity, real_time

if TYPE_CHECKING:
    from nofluke.targets.chat import ChatTarget


class SuiteFile(Protocol):
    """A suite's configuration, at this commit or another. `document` gives the lines of errors."""

    @property
    def config(self) -> Config: ...

    @property
    def document(self) -> Document: ...


def suite_grader(
    suite: Suite, graders: Graders, guard: CallGuard, processes: Processes, ledger: Ledger
) -> SuiteGrader:
    # Grading has a throttle of its own, since the target's rate limit is not the judge's.
    rules = retry_rules(suite, ledger, None)
    return SuiteGrader(graders, guard, processes, rules, suite.folder, suite.config.timeout)


def retry_rules(suite: Suite, ledger: Ledger, per_minute: float | None) -> RetryRules:
    config = suite.config
    budget = config.retry.budget_for(len(suite.cases) * config.repeats)
    throttle = Throttle(config.concurrency, per_minute, budget=budget)
    return RetryRules(config.retry, ledger, throttle, now=real_time)


def purity_of(suite: Suite, *, record: bool) -> Purity | None:
    """Only a deterministic suite with a Python target is kept pure. Its judge and its simulated
    user stay reachable."""
    config, hosts = suite.config, []
    if not (config.deterministic and suite.target.python):
        return None
    for table in (config.judge, config.user):
        if table and table.chat:
            url = urlsplit(base_url_of(table.kind, table.chat.base_url))
            hosts.append(url.netloc.rpartition("@")[2])
    return Purity(config.pure, suite.folder, recording=record, also_allowed=hosts)


def load_graders(suite: Suite, imports: Imports, processes: Processes) -> Graders:
    suite.load_env_file()
    judge = suite.config.judge
    graders = Graders(_check_functions(suite, imports), own_checks=_own_checks(suite, imports))
    if judge is None or not any(needs_of(case.expect).judge for case in suite.cases.values()):
        return graders
    rules = JudgeRules(judge.blocking, judge.threshold, judge.repeats, bool(judge.steps))
    return graders._replace(
        judge=load_target(suite, "judge", imports, processes), judge_rules=rules
    )


def load_user(suite: Suite, imports: Imports, processes: Processes) -> Target | None:
    """What plays the user, if any case has a goal."""
    if not any(case.is_simulated for case in suite.cases.values()):
        return None
    user = load_target(suite, "user", imports, processes)
    if prompts := getattr(user, "prompts", None):
        prompts.check_as_helper(suite.config.settings, "[user]", "the goal and the conversation")
    return user


def load_fixture(version: SuiteFile, imports: Imports, target: Target) -> FixtureFunction | None:
    if (reference := version.config.fixture) is None:
        return None
    where = version.document.place("fixture")
    function = fixture_function(imports.function(reference, where), where)
    return function._replace(tools=getattr(target, "tools", ()))


def _own_checks(suite: Suite, imports: Imports) -> dict[str, Callable[..., Any]]:
    checks = {}
    for name, reference in suite.config.checks.items():
        where = suite.document.place("checks", name)
        checks[name] = with_context(imports.function(reference, where), where, "output", "argument")
    return checks


def _check_functions(
    suite: Suite, imports: Imports
) -> dict[tuple[str, Path], Callable[[Any, Any], Any]]:
    functions: dict[tuple[str, Path], Callable[[Any, Any], Any]] = {}
    problems: dict[tuple[str, Path], list[Problem]] = {}
    for case in suite.cases.values():
        built_in = {name: case.expect[name] for name in case.expect if name in CHECKS}
        for key in ((name, case.folder) for name in needs_of(built_in).functions):
            if key in functions or key in problems:
                continue
            where = place(case.path, case.line)
            try:
                functions[key] = with_context(imports.function(key[0], where, case.folder), where)
            except ClientUnusable:
                raise
            except UsageError as error:
                problems[key] = error.problems
    raise_problems([problem for each in problems.values() for problem in each])
    return functions


def load_target(version: SuiteFile, table: str, imports: Imports, processes: Processes) -> Target:
    """Load what the configuration's `table`, "target", "judge" or "user", names."""
    config: TargetConfig = getattr(version.config, table)
    folder, where = version.document.path.parent, version.document.place(table, config.kind)
    if config.python:
        return PythonTarget(imports.function(config.python, where), where)
    if config.command:
        # A deterministic suite's process may reach no host, and the proxy runs in it.
        may_proxy = version.config.wire and not version.config.deterministic
        return CommandTarget(
            config.words, folder, processes, where, _edits_files, may_proxy=may_proxy
        )
    return chat_target(version, table)


def _edits_files(case: Case) -> bool:
    return bool(case.workspace or needs_of(case.expect).commands)


def chat_target(version: SuiteFile, table: str = "target") -> "ChatTarget":
    from nofluke.targets.chat import ChatTarget

    config: TargetConfig = getattr(version.config, table)
    folder, where = version.document.path.parent, version.document.place(table, config.kind)
    assert config.chat is not None
    return ChatTarget(
        config.kind,
        config.chat,
        folder,
        where,
        version.config.request_timeout,
        carries_out_tools=table == "target" and version.config.fixture is not None,
    )


def check_prompts(
    target: Target, judge: Target | None, suite: Suite, settings: Mapping[str, Any]
) -> None:
    """Refuse a chat model's templates if they need what a case or the settings lack."""
    if prompts := getattr(target, "prompts", None):
        prompts.check(suite.cases.values(), settings)
    if prompts := getattr(judge, "prompts", None):
        prompts.check_as_helper(suite.config.settings, "the judge", "the rubric and the output")
