"""Join a trial's requests and tool runs into one list of steps.

Each request sends the earlier steps again, and a step stands once. One that a request sends but no
reply gave, such as an example or a call in the case's input, is marked as given.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from nofluke.formats.storable import as_text
from nofluke.model.trial import Step
from nofluke.shapes.conversations import (
    as_given,
    carries_output,
    identity,
    steps_given_in,
    strings_in,
    with_reasoning_apart,
)
from nofluke.shapes.spans import Event


def seen_steps(events: Iterable[Event], input: Any, output: str | None) -> tuple[Step, ...]:
    """Only the final answer, and a reply between two turns of the input, reached the user.

    The agent's code may have dropped or rewritten anything else that a model said.
    """
    joiner, events = _Joiner(), sorted(events, key=attrgetter("began"))
    for event in events:
        joiner.sent(event.sent)
        joiner.received(event.received)
        if event.failure:
            joiner.add(Step("assistant", event.failure, failed=True, internal=True))
        if event.ran:
            joiner.ran(event.ran)
    steps = list(with_reasoning_apart(_Turns(input).with_replies_marked(joiner.steps(), events)))
    if steps and steps[-1].kind == "assistant" and steps[-1].text.strip() == (output or "").strip():
        steps[-1] = replace(steps[-1], text=output or "", internal=False, cut=None)
    return tuple(steps)


class _Turns:
    """Finds what the agent replied to each turn of the input but the last. Texts are stripped."""

    def __init__(self, input: Any) -> None:
        self._input = input
        self._strings = set(map(str.strip, strings_in(input)))
        items = list(_list_items(input))
        self._listed = {item.strip() for item in items if isinstance(item, str)} - {""}
        self._in_lists = set(map(str.strip, strings_in(items)))
        self._held: dict[str, set[str]] = {}
        self._reply_before: dict[str, str] = {}

    def _learn_from(self, sent: Iterable[Step]) -> None:
        """A request that carries the conversation shows each reply as the agent kept it.

        There a turn may also stand inside a longer prompt.
        """
        played, reply = set[str](), None
        for step in sent:
            text = step.text.strip()
            if step.kind == "assistant" and played:
                reply = text
            elif step.kind == "user" and (held := self._held_in(text)):
                if reply is not None and (text in self._strings or not held <= played):
                    self._reply_before[text], reply = reply, None
                played |= held

    def with_replies_marked(self, steps: list[Step], events: list[Event]) -> list[Step]:
        """Where no request shows the reply, it is the model's last text before the next turn. Only
        a list has turns then, since the fields of an input may each go to a step of the agent."""
        turns = [s for s in steps if s.kind == "user" and s.text.strip() in self._strings]
        if len(turns) < 2 and not self._listed:  # A reply stands between two turns.
            return steps
        for event in events:
            self._learn_from(event.sent)
        since_turn, has_begun = list[int](), False
        for at, step in enumerate(steps):
            text = step.text.strip()
            if step.kind == "assistant" and not step.failed:
                since_turn.append(at)
            elif step.kind == "user" and (text in self._strings or text in self._reply_before):
                kept = [
                    n for n in since_turn if steps[n].text.strip() == self._reply_before.get(text)
                ]
                is_next = has_begun and (text in self._in_lists or text in self._reply_before)
                for n in (kept or (since_turn if is_next else []))[-1:]:
                    if not (steps[n].given and self._came_with_input(steps[n])):
                        steps[n] = replace(steps[n], given=False, internal=False)
                since_turn, has_begun = [], True
        return steps

    def _held_in(self, text: str) -> set[str]:
        if text in self._strings:
            return {text}
        if text not in self._held:
            self._held[text] = {turn for turn in self._listed if turn in text}
        return self._held[text]

    def _came_with_input(self, step: Step) -> bool:
        if step.text.strip() in self._strings:
            return True
        return identity(step) in map(identity, steps_given_in(self._input))


def _list_items(data: Any) -> Iterator[Any]:
    """The items of every list in the data. A conversation to be played has its turns in one."""
    yield from data if isinstance(data, list) else ()
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _list_items(item)


class _Joiner:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._places: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._not_run: list[int] = []
        # The latest steps, which get their places only if another request follows.
        self._unplaced: list[Step] = []

    def steps(self) -> list[Step]:
        for at in self._not_run:
            if carries_output(step := self._steps[at]):
                self._steps[at] = Step("assistant", as_text(step.arguments), internal=True)
        return self._steps

    def add(self, *steps: Step) -> None:
        self._steps += steps
        self._unplaced += steps

    def sent(self, steps: Iterable[Step]) -> None:
        if not self._steps:
            self.add(*map(as_given, steps))
            return
        for at, step in enumerate(self._unplaced, len(self._steps) - len(self._unplaced)):
            self._places[identity(step)].append(at)
        self._unplaced = []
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
