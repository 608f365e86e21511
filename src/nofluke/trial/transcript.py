"""Join a trial's requests into one run of steps, although each sends the earlier ones again."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from nofluke.formats.abridging import as_text
from nofluke.formats.steps import calls_in
from nofluke.model.step import Step
from nofluke.model.trial import ToolCall

# pydantic-ai has a model give structured output by calling a tool of this name, which is not run.
_OUTPUT_TOOL = "final_result"


class Transcript:
    """A call that is only in the history sent to a model is shown, but is not the trial's."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._places: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._called: list[int] = []
        self._not_run: list[int] = []

    def steps(self) -> tuple[Step, ...]:
        return tuple(
            Step("assistant", as_text(step.arguments)) if self._is_output(place) else step
            for place, step in enumerate(self._steps)
        )

    def calls(self) -> tuple[ToolCall, ...]:
        return calls_in(tuple(self._steps[at] for at in self._called if not self._is_output(at)))

    def add(self, step: Step) -> None:
        self._places[_identity(step)].append(len(self._steps))
        self._steps.append(step)

    def sent(self, steps: Iterable[Step]) -> None:
        seen = Counter[tuple[str, ...]]()
        for step in steps:
            places, nth = self._places[identity := _identity(step)], seen[identity]
            seen[identity] += 1
            if step.kind == "tool" and step.arguments is None and nth >= len(places):
                # A result whose call was not sent again, since the server keeps the conversation.
                places, nth = [at for at in self._not_run if not self._steps[at].text], 0
            if nth >= len(places):
                self.add(step)
            elif not (known := self._steps[places[nth]]).text:
                self._steps[places[nth]] = replace(known, text=step.text, failed=step.failed)

    def received(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.kind == "tool":
                self._called.append(len(self._steps))
                self._not_run.append(len(self._steps))
            self.add(step)

    def ran(self, tool: Step) -> None:
        named = [at for at in self._not_run if self._steps[at].name == tool.name]
        if not named:
            self._called.append(len(self._steps))
            self.add(tool)
            return
        at = next((at for at in named if self._steps[at].arguments == tool.arguments), named[0])
        self._not_run.remove(at)
        asked = self._steps[at].arguments
        self._steps[at] = replace(tool, arguments=tool.arguments if asked is None else asked)

    def _is_output(self, place: int) -> bool:
        return (self._steps[place].name or "").startswith(_OUTPUT_TOOL) and place in self._not_run


def _identity(step: Step) -> tuple[str, ...]:
    if step.kind == "tool":
        return step.kind, step.name or "", json.dumps(step.arguments, sort_keys=True, default=str)
    return step.kind, step.text
