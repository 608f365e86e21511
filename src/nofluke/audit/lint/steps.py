"""The jobs and steps of a workflow or a composite action, as the rules need them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nofluke.audit.lint.scripts import Script
from nofluke.formats.document import Document

_EVAL_ACTION = re.compile(r"nofluke|promptfoo|(?<![a-z])evals?(?![a-z])", re.IGNORECASE)
_EVAL_NAME = re.compile(r"(?:run (?:[\w-]+ ){0,3})?(?:llm |agent )?eval(?:s|uations?)?(?: suite)?")
_NOT_EVALS = re.compile(r"setup|install|upload|report|comment")


@dataclass(frozen=True)
class Node:
    """A mapping in a workflow. Anything else reads as an empty one: we judge retries, not form."""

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

    def child(self, key: str) -> "Node":
        return Node(self.part(key), self.lines)

    def script(self, key: str) -> Script:
        return Script(self.text(key), self.lines, self.line(key))

    @property
    def may_fail(self) -> bool:
        """An expression, such as `matrix.experimental`, is a choice made elsewhere."""
        return re.sub(r"[${}\s]", "", self.text("continue-on-error").lower()) == "true"


@dataclass(frozen=True)
class Step(Node):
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
        """What the step runs, itself or through a retry action or ours."""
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
class WorkflowJob(Node):
    id: str

    @cached_property
    def steps(self) -> list[Step]:
        steps = self.part("steps")
        count = len(steps.value) if isinstance(steps.value, list) else 0
        return [Step(steps.part(index), self.lines) for index in range(count)]

    @property
    def runs_evals(self) -> bool:
        calls_evals = bool(_EVAL_ACTION.search(self.text("uses")))
        return calls_evals or any(step.runs_evals for step in self.steps)


def jobs_of(workflow: Node) -> Iterator[WorkflowJob]:
    """A composite action's steps count as one job."""
    if workflow.get("runs"):
        yield WorkflowJob(workflow.part("runs"), workflow.lines, "")
    jobs = workflow.child("jobs")
    for name in jobs.document.value if isinstance(jobs.document.value, dict) else ():
        yield WorkflowJob(jobs.part(name), workflow.lines, name)
