"""Turn what a suite names into a target and checks that can be called."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nofluke.formats.text import place
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.suite.case_files import read_document
from nofluke.suite.config import ChatConfig, TargetConfig
from nofluke.suite.fields import with_numbers
from nofluke.suite.loading import Suite
from nofluke.targets.command import CommandTarget
from nofluke.targets.importing import ClientUnusable, Imports, with_context
from nofluke.targets.process import Processes
from nofluke.targets.target import PythonTarget, Target
from nofluke.workers.workload import Version

if TYPE_CHECKING:
    from nofluke.targets.chat import ChatTarget


def check_functions(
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
            except ClientUnusable:
                raise
            except UsageError as error:
                problems[key] = error.problems
    raise_problems([problem for each in problems.values() for problem in each])
    return functions


def load_target(version: Version, table: str, imports: Imports, processes: Processes) -> Target:
    config: TargetConfig = getattr(version.config, table)
    folder, where = version.document.path.parent, version.document.place(table, config.kind)
    if config.python:
        return PythonTarget(imports.function(config.python, where), where)
    if config.command:
        return CommandTarget(config.command, folder, processes, where)
    return chat_target(version, table)


def chat_target(version: Version, table: str = "target") -> "ChatTarget":
    from nofluke.targets.chat import ChatModel, ChatTarget
    from nofluke.targets.prompts import Prompts

    config: TargetConfig = getattr(version.config, table)
    folder, where = version.document.path.parent, version.document.place(table, config.kind)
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


def check_prompts(
    target: Target, judge: Target | None, suite: Suite, settings: Mapping[str, Any]
) -> None:
    if prompts := getattr(target, "prompts", None):
        prompts.check(suite.cases.values(), settings)
    if prompts := getattr(judge, "prompts", None):
        prompts.check_as_judge(suite.config.settings)
