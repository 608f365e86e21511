"""The rules for a GitHub workflow or a composite action.

They find evals that are retried, failures that are masked, and a workflow that restarts itself.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nofluke.audit.lint import findings
from nofluke.audit.lint.findings import (
    Violation,
    bare_rerun_option,
    is_narrowed,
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


@dataclass(frozen=True)
class WorkflowJob(WorkflowNode):
    id: str

    @cached_property
    def steps(self) -> list[WorkflowStep]:
        steps = self.part("steps")
        count = len(steps.value) if isinstance(steps.value, list) else 0
        return [WorkflowStep(steps.part(index), self.lines) for index in range(count)]

    @property
    def runs_evals(self) -> bool:
        calls_evals = bool(_EVAL_ACTION.search(self.text("uses")))
        return calls_evals or any(step.runs_evals for step in self.steps)


def workflow_violations(
    workflow: WorkflowNode, pytest_options: Sequence[str]
) -> Iterator[tuple[int, Violation]]:
    """Yield each violation with its line. `pytest_options` are from pytest's configuration."""
    jobs = list(_jobs_of(workflow))
    yield from _restart_violations(workflow, jobs)
    for job in jobs:
        is_gated = _is_gated_by_a_later_job(job, jobs)
        if job.may_fail and job.runs_evals and not is_gated:
            violation = findings.masked_failure("`continue-on-error` on the job")
            yield job.line("continue-on-error"), violation
        for index, step in enumerate(job.steps):
            if step.runs_evals:
                later = job.steps[index + 1 :]
                yield from _addopts_violations((step, job, workflow), step, pytest_options)
                options = [*pytest_options, *_addopts((step, job, workflow))]
                yield from _step_violations(step, later, options, is_gated)


def pytest_commands(workflow: WorkflowNode) -> Iterator[list[str]]:
    """The options of each pytest command, with those of its environment."""
    for job in _jobs_of(workflow):
        for step in job.steps:
            for command, kind in step.shell.runners:
                if kind == PYTEST:
                    yield [*_addopts((step, job, workflow)), *command.texts]


def _jobs_of(workflow: WorkflowNode) -> Iterator[WorkflowJob]:
    """The workflow's jobs. The steps of a composite action count as one job."""
    if workflow.get("runs"):
        yield WorkflowJob(workflow.part("runs"), workflow.lines, "")
    jobs = workflow.child("jobs")
    for name in jobs.document.value if isinstance(jobs.document.value, dict) else ():
        yield WorkflowJob(jobs.part(name), workflow.lines, name)


def _step_violations(
    step: WorkflowStep, later: Sequence[WorkflowStep], pytest_options: Sequence[str], is_gated: bool
) -> Iterator[tuple[int, Violation]]:
    is_gated = is_gated or any(has_verdict(one.shell) and not one.may_fail for one in later)
    yield from script_violations(step.shell, pytest_options=pytest_options, is_gated_later=is_gated)
    if step.is_retry_action and (retries := _retries_of(step)) != 0:
        yield step.line("uses"), findings.retried_eval(f"`{step.action}`", retries)
    if step.is_our_action:
        setup = step.child("with").script("setup")
        for command, _ in setup.runners:
            yield setup.line_of(command.words[0]), findings.retried_eval("The action's `setup`")
    if not step.may_fail:
        return
    on_failure = [
        one for one in later if ("steps", step.text("id")) in _failed_parts(one.text("if"))
    ]
    if again := next((one for one in on_failure if one.runs_evals), None):
        yield again.line("if"), findings.retried_eval("This second step", 1)
    elif not is_gated and not _is_checked_later(f"steps.{step.text('id')}.outcome", later):
        violation = findings.masked_failure("`continue-on-error` on the eval step")
        yield step.line("continue-on-error"), violation


def _retries_of(step: WorkflowStep) -> int | None:
    inputs = step.child("with")
    attempts = retries_in(inputs.text("max_attempts") or inputs.text("attempt_limit"))
    return attempts - 1 if attempts else None


def _is_checked_later(result: str, steps: Sequence[WorkflowStep]) -> bool:
    """Whether a step reads the result and can fail on it."""
    fails = re.compile(r"\bexit [1-9$]|^\s*(?:false|test |\[)|setFailed", re.MULTILINE)
    return any(
        result in str(step.document.value)
        and not step.may_fail
        and fails.search(f"{step.text('run')}\n{step.text('with')}")
        for step in steps
    )


def _is_gated_by_a_later_job(job: WorkflowJob, jobs: Sequence[WorkflowJob]) -> bool:
    """Whether a job that needs this one gives the verdict, as with `nofluke merge` of shards."""
    return any(
        job.id in re.findall(r"[\w-]+", other.text("needs"))
        and not other.may_fail
        and any(has_verdict(step.shell) and not step.may_fail for step in other.steps)
        for other in jobs
    )


def _addopts_holder(nearest_first: Sequence[WorkflowNode]) -> WorkflowNode | None:
    environments = (node.child("env") for node in nearest_first)
    return next((one for one in environments if one.get(_ADDOPTS) is not None), None)


def _addopts(nearest_first: Sequence[WorkflowNode]) -> list[str]:
    holder = _addopts_holder(nearest_first)
    return split_words(holder.text(_ADDOPTS)) if holder else []


def _addopts_violations(
    nearest_first: Sequence[WorkflowNode], step: WorkflowStep, pytest_options: Sequence[str]
) -> Iterator[tuple[int, Violation]]:
    holder, found = _addopts_holder(nearest_first), bare_rerun_option(_addopts(nearest_first))
    commands = [[*pytest_options, *command.texts] for command, _ in step.shell.runners]
    if holder and found and not all(map(is_narrowed, commands or [[*pytest_options]])):
        yield holder.line(_ADDOPTS), found[1]


def _restart_violations(
    workflow: WorkflowNode, jobs: Sequence[WorkflowJob]
) -> Iterator[tuple[int, Violation]]:
    """Find the steps that start the workflow again when it fails."""
    for job in jobs:
        for step in job.steps:
            condition = f"{job.text('if')} {step.text('if')}"
            if _is_about_setup(condition, job, jobs):
                continue
            for line, what, is_fallback in _restarts(workflow, step):
                if (
                    is_fallback
                    or _ON_FAILURE.search(condition)
                    or _watches_failures(workflow, step)
                ):
                    yield line, self_rerun(what)


def _failed_parts(condition: str) -> list[tuple[str, str]]:
    """The steps and jobs whose failure the condition asks for, as (`steps` or `needs`, id)."""
    return _FAILED_PART.findall(condition)


def _is_about_setup(condition: str, job: WorkflowJob, jobs: Sequence[WorkflowJob]) -> bool:
    """Whether the condition asks only for the failure of steps or jobs that run no evals."""
    evals = {("steps", step.text("id")) for step in job.steps if step.runs_evals}
    evals |= {("needs", other.id) for other in jobs if other.runs_evals}
    parts = _failed_parts(condition)
    is_narrow = not ("||" in condition and "failure()" in condition)
    return bool(parts and evals) and is_narrow and not evals.intersection(parts)


def _watches_failures(workflow: WorkflowNode, step: WorkflowStep) -> bool:
    """Whether this is a `workflow_run` workflow whose step itself tests for a failure."""
    return "workflow_run" in workflow.text("on") and "failure" in str(step.document.value)


def _restarts(workflow: WorkflowNode, step: WorkflowStep) -> Iterator[tuple[int, str, bool]]:
    """Yield each restart's line and name, and whether the script runs it after a failure."""
    commands = step.shell.commands
    for index, command in enumerate(commands):
        text = " ".join(command.texts)
        is_dispatch = _DISPATCH_COMMAND.search(text) and _is_self(workflow, step, text)
        if is_dispatch or _RERUN_COMMAND.search(text):
            after_failure = index > 0 and commands[index - 1].keywords[-2:] == ["if", "!"]
            name = " ".join(text.split()[: 3 if text.startswith(("gh run", "gh workflow")) else 1])
            line = step.shell.line_of(command.words[0])
            yield line, f"`{name}`", command.follows("||") or after_failure
    inputs = step.text("with")
    is_dispatch_action = "dispatch" in step.action.lower() or _DISPATCH_CALL.search(inputs)
    is_rerun_action = _RERUN_ACTION.search(step.action) or _RERUN_CALL.search(inputs)
    if is_rerun_action or (is_dispatch_action and _is_self(workflow, step, inputs)):
        yield step.line("uses"), f"`{step.action}`", False


def _is_self(workflow: WorkflowNode, step: WorkflowStep, text: str) -> bool:
    """Whether a dispatch names this workflow, or a helper workflow that re-runs it."""
    if re.search(r"\$\{?\w", text):
        text += step.text("env")
    names = [workflow.document.path.name, workflow.text("name")]
    names += ["github.workflow", "GITHUB_WORKFLOW", "context.workflow", "github.workflow_ref"]
    event_types = workflow.child("on").child("repository_dispatch").get("types")
    names += map(str, event_types) if isinstance(event_types, list) else []
    return bool(_RESTARTER.search(text)) or any(
        re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text) for name in names if name
    )
