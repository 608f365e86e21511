"""What a trial said and did, in the one form that checks, the judge and reports read."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from nofluke.model.stop_reasons import is_cut_off
from nofluke.model.trial import Step, ToolCall
from nofluke.model.usage import NO_USAGE, Usage


class Transcript(Struct, frozen=True):
    """A final answer, and the steps that led to it."""

    # The final answer, as text and as plain data. It holds no reasoning.
    output: str
    data: Any
    steps: tuple[Step, ...] = ()
    # The agent's own calls, in every turn. None if nothing shows whether it made any.
    tool_calls: tuple[ToolCall, ...] | None = None
    # Says why there may have been further calls than these.
    missing_calls: str | None = None
    refusal: str | None = None
    stop_reason: str | None = None
    # The final answer with its inline reasoning, if it had any.
    as_sent: str | None = None
    metrics: dict[str, float] | None = None
    # What the target states in a `Reply` covers the whole trial, so it outranks what was seen.
    states_calls: bool = False
    stated_usage: Usage = NO_USAGE
    # A provider's reply that the target returns covers only its own request.
    reply_usage: Usage = NO_USAGE

    @property
    def is_cut_off(self) -> bool:
        return is_cut_off(self.stop_reason, self.output)

    @property
    def earlier(self) -> list[Step]:
        """The agent's own steps that its user could read, without the final answer."""
        turns = [step for step in self.steps if step.is_said or step.kind == "user"]
        before = turns[:-1] if ends_in(turns, self.output) else turns
        return [step for step in before if step.kind != "user"]

    @property
    def earlier_replies(self) -> list[Step]:
        """In a case with `user`, the reply that ended each turn before the last."""
        ends = {step.turn: step for step in self.steps if step.turn and step.kind == "assistant"}
        return list(ends.values())[:-1]

    @property
    def cut(self) -> Step | None:
        """The first reply that was cut off, in any turn."""
        for step in self.steps:
            if step.cut and step.is_said:
                return step
        return Step("assistant", self.output, cut=self.stop_reason) if self.is_cut_off else None


def ends_in(steps: list[Step], output: str) -> bool:
    """Whether the last step is the final answer itself."""
    return bool(steps) and steps[-1].kind == "assistant" and steps[-1].text == output


def calls_in(steps: Iterable[Step]) -> tuple[ToolCall, ...]:
    """The tool calls that the agent made, and not those that came with its input."""
    return tuple(
        ToolCall(step.name, step.arguments)
        for step in steps
        if step.kind == "tool" and step.name and not step.given
    )
