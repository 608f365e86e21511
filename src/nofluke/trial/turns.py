"""Join the turns of a conversation into one transcript, in which each step stands once."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from nofluke.model.transcript import Transcript, calls_in
from nofluke.model.trial import SIMULATED_USER, Step
from nofluke.shapes.conversations import as_given
from nofluke.shapes.messages import steps_in
from nofluke.targets.dialogue import Dialogue, Turn, reply_in


def own_part(turn: Turn, earlier: Iterable[Transcript]) -> Transcript:
    """A turn's answer, less the `earlier` turns if the target returned those with it."""
    assert turn.answer is not None
    answer, said = turn.answer, turn.said.strip()
    asked = [n for n, s in enumerate(answer.steps) if s.kind == "user" and said in s.text]
    if not asked:
        return answer
    before, own = answer.steps[: asked[-1]], answer.steps[asked[-1] + 1 :]
    made = [call for each in earlier for call in each.tool_calls or ()]
    if any(call not in made for call in calls_in(before)):
        return answer  # The agent's own code quoted the user, in the middle of this turn.
    repeats_calls = calls_in(before) and not answer.states_calls
    return replace(
        answer,
        steps=(*(step for step in before if step.kind == "system"), *own),
        tool_calls=calls_in(own) if repeats_calls else answer.tool_calls,
    )


def joined_turns(
    dialogue: Dialogue, answers: Sequence[Transcript], *, is_simulated: bool
) -> Transcript:
    """`answers` has all that is known of each turn. The last is the conversation's output."""
    opening = len(dialogue.messages) - sum(1 + bool(turn.answer) for turn in dialogue.turns)
    steps = list(map(as_given, steps_in(dialogue.messages[:opening])))
    spoken = {step.text.strip() for step in steps} | {t.said.strip() for t in dialogue.turns}
    prompts = {step.text: step for step in steps if step.kind == "system"}
    for number, (turn, answer) in enumerate(zip(dialogue.turns, answers, strict=True), 1):
        prompts |= {step.text: step for step in answer.steps if step.kind == "system"}
        own = list(_own_steps(answer.steps, spoken))
        own = _with_reply(own, turn, answer) if turn.answer else own
        asked = Step("user", turn.said, SIMULATED_USER if is_simulated and number > 1 else None)
        steps += (replace(step, turn=number) for step in (asked, *own))
    known = [answer.tool_calls for answer in answers if answer.tool_calls is not None]
    metrics = {name: value for each in answers for name, value in (each.metrics or {}).items()}
    return replace(
        answers[-1],
        steps=(*prompts.values(), *(step for step in steps if step.kind != "system")),
        tool_calls=tuple(call for calls in known for call in calls) if known else None,
        missing_calls=next(filter(None, (answer.missing_calls for answer in answers)), None),
        states_calls=any(answer.states_calls for answer in answers),
        metrics=metrics or None,
    )


def _own_steps(steps: Iterable[Step], spoken: set[str]) -> Iterator[Step]:
    """Only the user speaks as the user. What the agent's code sends in that role is a note."""
    for step in steps:
        if step.kind == "user":
            if step.text.strip() not in spoken:
                yield Step("note", step.text)
        elif not step.given:
            yield step


def _with_reply(steps: list[Step], turn: Turn, answer: Transcript) -> list[Step]:
    """End a turn with what the user got to read, in place of the model's words for the same."""
    assert turn.answer is not None
    reply = Step("assistant", reply_in(turn.answer), refused=bool(answer.refusal))
    if steps and steps[-1].kind == "assistant" and steps[-1].text.strip() == reply.text.strip():
        reply = replace(reply, cut=steps.pop().cut)
    return [*steps, replace(reply, cut=answer.stop_reason) if answer.is_cut_off else reply]
