"""The rules for a GitHub workflow or a composite action.

They find evals that are retried, failures that are masked, and a workflow that restarts itself.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nofluke.audit.lint.findings import (
    Violation,
    bare_rerun_option,
    is_narrowed,
    masked_failure,
    retried_eval,
    retries_in,
    self_rerun,
)
from nofluke.audit.lint.scripts import Script, has_verdict, script_violations
from nofluke.audit.lint.shell import PYTEST, split_words
from nofluke.formats.document import Document

_ADDOPTS = "PYTEST_ADDOPTS"

_ON_FAILURE = re.compile(
    r"(?<!!)failure\(\)|==\s*'failure'|!=\s*'success'|!\s*success\(\)|contains\([^)]*'failure'"
)
_FAILED_PART = re.compile(
    r"(steps|needs)\.([\w-]+)\.(?:outcome|conclusion|result)\s*(?:==\s*'failure'|!=\s*'success')"
)
_RERUN_COMMAND = re.compile(r"^gh run rerun\b|^(?:gh api|curl)\b.*/rerun(?:-failed-jobs)?\b", re.S)
_DISPATCH_COMMAND = re.compile(r"^gh workflow run\b|^(?:gh api|curl)\b.*/dispatches\b", re.S)
_RERUN_ACTION = re.compile(r"re-?run|retry[\w-]*workflow|workflow[\w-]*retry", re.IGNORECASE)
_RERUN_CALL = re.compile(r"reRun(?:Workflow|Job)\w*|/rerun(?:-failed-jobs)?\b")
_DISPATCH_CALL = re.compile(r"createWorkflowDispatch|createDispatchEvent")
_RESTARTER = re.compile(r"re-?run|re-?try|re-?dispatch", re.IGNORECASE)

_EVAL_ACTION = re.compile(r"nofluke|promptfoo|(?<![a-z])evals?(?![a-z])", re.IGNORECASE)
_EVAL_NAME = re.compile(r"(?:run (?:[\w-]+ ){0,3})?(?:llm |agent )?eval(?:s|uations?)?(?: suite)?")
_NOT_EVALS = re.compile(r"setup|install|upload|report|comment")


@dataclass(frozen=True)
class WorkflowNode:
    """A mapping in a workflow. Any other value reads as empty, since lint does not check form."""

    document: Document
    lines: Sequence[str]

    def get(self, key: str) -> Any:
        value = self.document.value
        return value.get(key) if isinstance(value, dict) else None

    def text(self, key: str) -> str:
        value = self.get(key)
        return "" if value is None else str(value)

    def names(self) -> list[str]:
        return list(self.document.value) if isinstance(self.document.value, dict) else []

    def line(self, *keys: str) -> int:
        return self.document.line_of(keys)

    def part(self, key: str) -> Document:
        if self.get(key) is None:
            return Document(None, self.document.path, lambda _: self.line())
        return self.document.part(key)

    def child(self, key: str) -> "WorkflowNode":
        return WorkflowNode(self.part(key), self.lines)

    def script(self, key: str) -> Script:
        return Script(self.text(key), self.lines, self.line(key))

    @property
    def may_fail(self) -> bool:
        """Whether `continue-on-error` is plainly true. An expression does not count."""
        return re.sub(r"[${}\s]", "", self.text("continue-on-error").lower()) == "true"


@dataclass(frozen=True)
class WorkflowStep(WorkflowNode):
    job: "WorkflowJob"
    index: int

    @property
    def later_steps(self) -> list["WorkflowStep"]:
        return self.job.steps[self.index + 1 :]

    @property
    def action(self) -> str:
        return self.text("uses").partition("@")[0]

    @property
    def is_retry_action(self) -> bool:
        return bool(re.search(r"retry|retries", self.action, re.IGNORECASE))

    @property
    def is_our_action(self) -> bool:
        return "nofluke" in self.action.lower()

    @cached_property
    def shell(self) -> Script:
        """The script that the step runs, directly or through a retry action or nofluke's."""
        inputs = self.child("with")
        if self.is_retry_action:
            return inputs.script("command" if inputs.get("command") else "run")
        return inputs.script("command") if self.is_our_action else self.script("run")

    @cached_property
    def runs_evals(self) -> bool:
        action = self.child("with").text("action") if self.is_retry_action else self.action
        if _EVAL_ACTION.search(action) and not _NOT_EVALS.search(action):
            return True
        names = (self.text("name").lower().strip(), self.text("id").lower())
        return bool(self.shell.runners) or any(map(_EVAL_NAME.fullmatch, names))

    @property
    def gives_verdict(self) -> bool:
        return has_verdict(self.shell) and not self.may_fail

    @property
    def pytest_env(self) -> WorkflowNode:
        """The nearest `env` that sets PYTEST_ADDOPTS, or else the step's own."""
        tables = [node.child("env") for node in (self, self.job, self.job.workflow)]
        return next((env for env in tables if env.get(_ADDOPTS) is not None), tables[0])

    @property
    def addopts(self) -> list[str]:
        return split_words(self.pytest_env.text(_ADDOPTS))


@dataclass(frozen=True)
class WorkflowJob(WorkflowNode):
    workflow: "Workflow"
    id: str

    @cached_property
    def steps(self) -> list[WorkflowStep]:
        steps = self.part("steps")
        count = len(steps.value) if isinstance(steps.value, list) else 0
        return [WorkflowStep(steps.part(index), self.lines, self, index) for index in range(count)]

    @property
    def runs_evals(self) -> bool:
        calls_evals = bool(_EVAL_ACTION.search(self.text("uses")))
        return calls_evals or any(step.runs_evals for step in self.steps)

    @cached_property
    def is_gated_later(self) -> bool:
        """Whether a job that needs this one gives the verdict, as with `nofluke merge`."""
        return any(
            self.id in re.findall(r"[\w-]+", other.text("needs"))
            and not other.may_fail
            and any(step.gives_verdict for step in other.steps)
            for other in self.workflow.jobs
        )


class Workflow(WorkflowNode):
    @cached_property
    def jobs(self) -> list[WorkflowJob]:
        """The steps of a composite action count as one job."""
        action = [WorkflowJob(self.part("runs"), self.lines, self, "")] if self.get("runs") else []
        jobs = self.child("jobs")
        return action + [WorkflowJob(jobs.part(key), self.lines, self, key) for key in jobs.names()]


def workflow_violations(
    workflow: Workflow, pytest_options: Sequence[str]
) -> Iterator[tuple[int, Violation]]:
    """Yield each violation with its line. `pytest_options` are from pytest's configuration."""
    for job in workflow.jobs:
        if job.may_fail and job.runs_evals and not job.is_gated_later:
            yield job.line("continue-on-error"), masked_failure("`continue-on-error` on the job")
        for step in job.steps:
            yield from _restart_violations(step)
            if step.runs_evals:
                yield from _addopts_violations(step, pytest_options)
                yield from _step_violations(step, [*pytest_options, *step.addopts])


def pytest_commands(workflow: Workflow) -> Iterator[list[str]]:
    """The options of each pytest command, with those of its environment."""
    for job in workflow.jobs:
        for step in job.steps:
            for command, kind in step.shell.runners:
                if kind == PYTEST:
                    yield [*step.addopts, *command.texts]


def _step_violations(
    step: WorkflowStep, pytest_options: Sequence[str]
) -> Iterator[tuple[int, Violation]]:
    is_gated = step.job.is_gated_later or any(one.gives_verdict for one in step.later_steps)
    yield from script_violations(step.shell, pytest_options=pytest_options, is_gated_later=is_gated)
    if step.is_retry_action and (retries := _retries_of(step)) != 0:
        yield step.line("uses"), retried_eval(f"`{step.action}`", retries)
    if step.is_our_action:
        setup = step.child("with").script("setup")
        for command, _ in setup.runners:
            yield setup.line_of(command.words[0]), retried_eval("The action's `setup`")
    if not step.may_fail:
        return
    for later in step.later_steps:
        if later.runs_evals and ("steps", step.text("id")) in _failed_parts(later.text("if")):
            yield later.line("if"), retried_eval("This second step", 1)
            return
    if not is_gated and not _is_checked_later(step):
        yield step.line("continue-on-error"), masked_failure("`continue-on-error` on the eval step")


def _retries_of(step: WorkflowStep) -> int | None:
    inputs = step.child("with")
    attempts = retries_in(inputs.text("max_attempts") or inputs.text("attempt_limit"))
    return attempts - 1 if attempts else None


def _is_checked_later(step: WorkflowStep) -> bool:
    """Whether a later step reads this one's outcome and can fail on it."""
    fails = re.compile(r"\bexit [1-9$]|^\s*(?:false|test |\[)|setFailed", re.MULTILINE)
    return any(
        f"steps.{step.text('id')}.outcome" in str(later.document.value)
        and not later.may_fail
        and fails.search(f"{later.text('run')}\n{later.text('with')}")
        for later in step.later_steps
    )


def _addopts_violations(
    step: WorkflowStep, pytest_options: Sequence[str]
) -> Iterator[tuple[int, Violation]]:
    found = bare_rerun_option(step.addopts)
    commands = [[*pytest_options, *command.texts] for command, _ in step.shell.runners]
    if found and not all(map(is_narrowed, commands or [[*pytest_options]])):
        yield step.pytest_env.line(_ADDOPTS), found[1]


def _restart_violations(step: WorkflowStep) -> Iterator[tuple[int, Violation]]:
    """Find where the step starts the workflow again when it fails."""
    condition = f"{step.job.text('if')} {step.text('if')}"
    if _is_about_setup(condition, step.job):
        return
    for line, what, is_fallback in _restarts(step):
        if is_fallback or _ON_FAILURE.search(condition) or _watches_failures(step):
            yield line, self_rerun(what)


def _failed_parts(condition: str) -> list[tuple[str, str]]:
    """The steps and jobs whose failure the condition asks for, as (`steps` or `needs`, id)."""
    return _FAILED_PART.findall(condition)


def _is_about_setup(condition: str, job: WorkflowJob) -> bool:
    """Whether the condition asks only for the failure of steps or jobs that run no evals."""
    evals = {("steps", step.text("id")) for step in job.steps if step.runs_evals}
    evals |= {("needs", other.id) for other in job.workflow.jobs if other.runs_evals}
    parts = _failed_parts(condition)
    is_narrow = not ("||" in condition and "failure()" in condition)
    return bool(parts and evals) and is_narrow and not evals.intersection(parts)


def _watches_failures(step: WorkflowStep) -> bool:
    """Whether this is a `workflow_run` workflow whose step itself tests for a failure."""
    return "workflow_run" in step.job.workflow.text("on") and "failure" in str(step.document.value)


def _restarts(step: WorkflowStep) -> Iterator[tuple[int, str, bool]]:
    """Yield each restart's line and name, and whether the script runs it after a failure."""
    commands = step.shell.commands
    for index, command in enumerate(commands):
        text = " ".join(command.texts)
        is_dispatch = _DISPATCH_COMMAND.search(text) and _is_self(step, text)
        if is_dispatch or _RERUN_COMMAND.search(text):
            after_failure = index > 0 and commands[index - 1].keywords[-2:] == ["if", "!"]
            name = " ".join(text.split()[: 3 if text.startswith(("gh run", "gh workflow")) else 1])
            line = step.shell.line_of(command.words[0])
            yield line, f"`{name}`", command.follows("||") or after_failure
    inputs = step.text("with")
    is_dispatch_action = "dispatch" in step.action.lower() or _DISPATCH_CALL.search(inputs)
    is_rerun_action = _RERUN_ACTION.search(step.action) or _RERUN_CALL.search(inputs)
    if is_rerun_action or (is_dispatch_action and _is_self(step, inputs)):
        yield step.line("uses"), f"`{step.action}`", False


def _is_self(step: WorkflowStep, text: str) -> bool:
    """Whether a dispatch names this workflow, or a helper workflow that re-runs it."""
    if re.search(r"\$\{?\w", text):
        text += step.text("env")
    workflow = step.job.workflow
    names = [workflow.document.path.name, workflow.text("name")]
    names += ["github.workflow", "GITHUB_WORKFLOW", "context.workflow", "github.workflow_ref"]
    event_types = workflow.child("on").child("repository_dispatch").get("types")
    names += map(str, event_types) if isinstance(event_types, list) else []
    return bool(_RESTARTER.search(text)) or any(
        re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text) for name in names if name
    )
