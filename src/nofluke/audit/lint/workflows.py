"""The rules for a GitHub workflow or a composite action."""

import re
from collections.abc import Iterator, Sequence

from nofluke.audit.lint import findings
from nofluke.audit.lint.findings import Fault
from nofluke.audit.lint.programs import PYTEST
from nofluke.audit.lint.reruns import bare_rerun_option, is_narrowed, retries_in
from nofluke.audit.lint.restarts import failed_parts, restart_faults
from nofluke.audit.lint.scripts import has_verdict, script_faults
from nofluke.audit.lint.shell import split_words
from nofluke.audit.lint.steps import Node, Step, WorkflowJob, jobs_of

_ADDOPTS = "PYTEST_ADDOPTS"


def workflow_faults(workflow: Node, pytest_options: Sequence[str]) -> Iterator[tuple[int, Fault]]:
    """`pytest_options` are those of the project's pytest configuration."""
    jobs = list(jobs_of(workflow))
    yield from restart_faults(workflow, jobs)
    for job in jobs:
        is_gated = _is_gated_by_a_later_job(job, jobs)
        if job.may_fail and job.runs_evals and not is_gated:
            fault = findings.masked_failure("`continue-on-error` on the job")
            yield job.line("continue-on-error"), fault
        for index, step in enumerate(job.steps):
            if step.runs_evals:
                later = job.steps[index + 1 :]
                yield from _addopts_faults((step, job, workflow), step, pytest_options)
                options = [*pytest_options, *_addopts((step, job, workflow))]
                yield from _step_faults(step, later, options, is_gated)


def pytest_commands(workflow: Node) -> Iterator[list[str]]:
    """The options of each pytest command, with those of its environment."""
    for job in jobs_of(workflow):
        for step in job.steps:
            for command, kind in step.shell.runners:
                if kind == PYTEST:
                    yield [*_addopts((step, job, workflow)), *command.texts]


def _step_faults(
    step: Step, later: Sequence[Step], pytest_options: Sequence[str], is_gated: bool
) -> Iterator[tuple[int, Fault]]:
    is_gated = is_gated or any(has_verdict(one.shell) and not one.may_fail for one in later)
    yield from script_faults(step.shell, pytest_options=pytest_options, is_gated_later=is_gated)
    if step.is_retry_action and (retries := _retries_of(step)) != 0:
        yield step.line("uses"), findings.retried_eval(f"`{step.action}`", retries)
    if step.is_our_action:
        setup = step.child("with").script("setup")
        for command, _ in setup.runners:
            yield setup.line_of(command.words[0]), findings.retried_eval("The action's `setup`")
    if not step.may_fail:
        return
    on_failure = [
        one for one in later if ("steps", step.text("id")) in failed_parts(one.text("if"))
    ]
    if again := next((one for one in on_failure if one.runs_evals), None):
        yield again.line("if"), findings.retried_eval("This second step", 1)
    elif not is_gated and not _is_checked_later(f"steps.{step.text('id')}.outcome", later):
        fault = findings.masked_failure("`continue-on-error` on the eval step")
        yield step.line("continue-on-error"), fault


def _retries_of(step: Step) -> int | None:
    inputs = step.child("with")
    attempts = retries_in(inputs.text("max_attempts") or inputs.text("attempt_limit"))
    return attempts - 1 if attempts else None


def _is_checked_later(result: str, steps: Sequence[Step]) -> bool:
    """Whether a step reads the result and can fail on it."""
    fails = re.compile(r"\bexit [1-9$]|^\s*(?:false|test |\[)|setFailed", re.MULTILINE)
    return any(
        result in str(step.document.value)
        and not step.may_fail
        and fails.search(f"{step.text('run')}\n{step.text('with')}")
        for step in steps
    )


def _is_gated_by_a_later_job(job: WorkflowJob, jobs: Sequence[WorkflowJob]) -> bool:
    """As when `nofluke merge` joins the shards."""
    return any(
        job.id in re.findall(r"[\w-]+", other.text("needs"))
        and not other.may_fail
        and any(has_verdict(step.shell) and not step.may_fail for step in other.steps)
        for other in jobs
    )


def _addopts_holder(nearest_first: Sequence[Node]) -> Node | None:
    environments = (node.child("env") for node in nearest_first)
    return next((one for one in environments if one.get(_ADDOPTS) is not None), None)


def _addopts(nearest_first: Sequence[Node]) -> list[str]:
    holder = _addopts_holder(nearest_first)
    return split_words(holder.text(_ADDOPTS)) if holder else []


def _addopts_faults(
    nearest_first: Sequence[Node], step: Step, pytest_options: Sequence[str]
) -> Iterator[tuple[int, Fault]]:
    holder, found = _addopts_holder(nearest_first), bare_rerun_option(_addopts(nearest_first))
    commands = [[*pytest_options, *command.texts] for command, _ in step.shell.runners]
    if holder and found and not all(map(is_narrowed, commands or [[*pytest_options]])):
        yield holder.line(_ADDOPTS), found[1]
