"""Join a trial's requests and tool runs into one list of steps.

Each request sends the earlier steps again, and a step stands once. One that a request sends but no
reply gave, such as an example or a call in the case's input, is marked as given.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from nofluke.formats.storable import as_text
from nofluke.model.trial import Step
from nofluke.shapes.conversations import as_given, identity, strings_in, with_reasoning_apart
from nofluke.shapes.spans import Event

# pydantic-ai has a model give structured output by calling a tool of this name, which is not run.
_OUTPUT_TOOL = "final_result"


def seen_steps(events: Iterable[Event], input: Any, output: str | None) -> tuple[Step, ...]:
    joiner = _Joiner()
    for event in sorted(events, key=lambda event: event.began):
        joiner.sent(event.sent)
        joiner.received(event.received)
        if event.failure:
            joiner.add(Step("assistant", event.failure, failed=True, internal=True))
        if event.ran:
            joiner.ran(event.ran)
    return _with_turns_known(with_reasoning_apart(joiner.steps()), input, output)


def _with_turns_known(steps: tuple[Step, ...], input: Any, output: str | None) -> tuple[Step, ...]:
    """Tell what reached the user: the final answer, and a reply between two turns of the input.

    The agent's code may have dropped or rewritten anything else that a model said.
    """
    known, turns, has_begun = list(steps), set(map(str.strip, strings_in(input))), False
    for at, step in enumerate(steps):
        if step.kind == "user" and step.text.strip() in turns:
            before = steps[at - 1]
            if has_begun and before.kind == "assistant" and before.text.strip() not in turns:
                known[at - 1] = replace(before, given=False, internal=before.failed)
            has_begun = True
    if known and known[-1].kind == "assistant" and known[-1].text.strip() == (output or "").strip():
        known[-1] = replace(known[-1], text=output or "", internal=False, cut=None)
    return tuple(known)


class _Joiner:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._places: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._not_run: list[int] = []

    def steps(self) -> list[Step]:
        return [
            Step("assistant", as_text(step.arguments), internal=True)
            if (step.name or "").startswith(_OUTPUT_TOOL) and at in self._not_run
            else step
            for at, step in enumerate(self._steps)
        ]

    def add(self, step: Step) -> None:
        self._places[identity(step)].append(len(self._steps))
        self._steps.append(step)

    def sent(self, steps: Iterable[Step]) -> None:
        seen: dict[tuple[str, ...], int] = {}
        for step in steps:
            places, nth = self._places[key := identity(step)], seen.get(key, 0)
            seen[key] = nth + 1
            if step.kind == "tool" and step.arguments is None and nth >= len(places):
                # A server that keeps the conversation is sent a tool's result without its call.
                places, nth = [at for at in self._not_run if not self._steps[at].text], 0
            if nth >= len(places):
                self.add(as_given(step))
            elif step.text and not (known := self._steps[places[nth]]).text:
                failed = known.failed or step.failed
                self._steps[places[nth]] = replace(
                    known, text=step.text, failed=failed, unseen=step.unseen
                )

    def received(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.kind == "tool":
                self._not_run.append(len(self._steps))
            self.add(replace(step, internal=True) if step.is_said else step)

    def ran(self, tool: Step) -> None:
        named = [at for at in self._not_run if self._steps[at].name == tool.name]
        if tool.kind != "tool" or not named:
            self.add(tool)
            return
        at = next((at for at in named if self._steps[at].arguments == tool.arguments), named[0])
        self._not_run.remove(at)
        if (asked := self._steps[at].arguments) is not None:
            unseen = tuple(part for part in tool.unseen if part != "arguments")
            tool = replace(tool, arguments=asked, unseen=unseen)
        self._steps[at] = tool
