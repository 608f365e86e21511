"""Work out whose doing each step of a conversation is, and join two accounts of one trial."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from nofluke.model.stop_reasons import INCOMPLETE
from nofluke.model.transcript import ends_in
from nofluke.model.trial import Step
from nofluke.shapes.messages import steps_in
from nofluke.shapes.reasoning import split_reasoning


def identity(step: Step) -> tuple[str, ...]:
    """What stays the same when a step is sent to a model again, or told by another source."""
    if step.kind == "tool":
        return step.kind, step.name or "", json.dumps(step.arguments, sort_keys=True, default=str)
    return step.kind, step.text.strip()


def carries_output(step: Step) -> bool:
    """pydantic-ai has a model give structured output by calling a tool that is not run."""
    return f"{step.name}_".startswith("final_result_")


def as_given(step: Step) -> Step:
    """Mark a step as having come with the input. A user's or a system's always does."""
    return step if step.kind in ("system", "user") else replace(step, given=True)


def steps_given_in(input: Any) -> list[Step]:
    """The steps of any conversation that a case's input is, or holds under some key."""
    if isinstance(input, dict):
        return [step for value in input.values() for step in steps_given_in(value)]
    return [s for s in steps_in(input) if s.kind != "note"] if isinstance(input, list) else []


def marked_as_given(steps: Sequence[Step], input: Any) -> tuple[Step, ...]:
    """Mark the steps at the start that repeat a conversation in the case's input.

    A tool call repeats the input only after some message has, since the agent may make the same
    call anew and report only what it added.
    """
    if not steps:
        return ()
    unmatched, marked, is_inside = list(map(identity, steps_given_in(input))), list(steps), False
    for at, step in enumerate(steps):
        key = identity(step)
        opens = step.kind == "user" or (step.kind != "tool" and [key] == unmatched[:1])
        if key in unmatched and (is_inside or opens):
            marked[at], is_inside = as_given(step), is_inside or step.kind != "system"
            del unmatched[: unmatched.index(key) + 1]
        elif step.kind in ("assistant", "tool"):
            break
    return tuple(marked)


def with_reasoning_apart(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Make a step of its own of the reasoning that the agent's replies hold in tags."""
    apart: list[Step] = []
    for step in steps:
        if step.kind == "assistant" and not step.given and (split := split_reasoning(step.text)):
            apart += [Step("reasoning", split.reasoning)] if split.reasoning else []
            cut = step.cut or (INCOMPLETE if split.is_unfinished else None)
            step = replace(step, text=split.answer, cut=cut)
        apart.append(step)
    return tuple(apart)


def joined(steps: Sequence[Step], others: Sequence[Step], output: str) -> tuple[Step, ...]:
    """Add `others` to `steps`, so that a step which both hold is there once, as `others` tell it.

    A step that only `others` hold stays before the next that both do, or else before the answer.
    """
    if not (steps and others):
        return (*steps, *others)
    keys, result, pending, start = list(map(identity, steps)), [], [], 0
    for other in others:
        try:
            at = keys.index(identity(other), start)
        except ValueError:
            pending.append(other)
            continue
        result += [*steps[start:at], *pending, other if other.text else steps[at]]
        pending, start = [], at + 1
    rest = list(steps[start:])
    end = len(rest) - ends_in(rest, output)
    return (*result, *rest[:end], *pending, *rest[end:])


def strings_in(data: Any) -> Iterator[str]:
    """Every string in plain data, keys included."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list | tuple):
        for item in (*data, *data.values()) if isinstance(data, dict) else data:
            yield from strings_in(item)
