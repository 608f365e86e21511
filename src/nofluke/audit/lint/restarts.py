"""The rule for a workflow that starts itself again when it fails."""

import re
from collections.abc import Iterator, Sequence

from nofluke.audit.lint.findings import Fault, self_rerun
from nofluke.audit.lint.steps import Node, Step, WorkflowJob

ON_FAILURE = re.compile(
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


def restart_faults(workflow: Node, jobs: Sequence[WorkflowJob]) -> Iterator[tuple[int, Fault]]:
    for job in jobs:
        for step in job.steps:
            condition = f"{job.text('if')} {step.text('if')}"
            if _is_about_setup(condition, job, jobs):
                continue
            for line, what, is_fallback in _restarts(workflow, step):
                if is_fallback or ON_FAILURE.search(condition) or _watches_failures(workflow, step):
                    yield line, self_rerun(what)


def failed_parts(condition: str) -> list[tuple[str, str]]:
    """The steps and jobs whose failure the condition asks for, as (`steps` or `needs`, id)."""
    return _FAILED_PART.findall(condition)


def _is_about_setup(condition: str, job: WorkflowJob, jobs: Sequence[WorkflowJob]) -> bool:
    evals = {("steps", step.text("id")) for step in job.steps if step.runs_evals}
    evals |= {("needs", other.id) for other in jobs if other.runs_evals}
    parts = failed_parts(condition)
    is_narrow = not ("||" in condition and "failure()" in condition)
    return bool(parts and evals) and is_narrow and not evals.intersection(parts)


def _watches_failures(workflow: Node, step: Step) -> bool:
    """A `workflow_run` workflow can test for the failure in its script."""
    return "workflow_run" in workflow.text("on") and "failure" in str(step.document.value)


def _restarts(workflow: Node, step: Step) -> Iterator[tuple[int, str, bool]]:
    """Each restart's line and name, and whether the script itself runs it on a failure."""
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


def _is_self(workflow: Node, step: Step, text: str) -> bool:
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
