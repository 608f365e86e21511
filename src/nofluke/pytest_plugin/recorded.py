"""What a test handed to `nofluke_context.record`, and what its spans show, as part of its trial."""

from functools import reduce

from msgspec.structs import replace

from nofluke.gate.impurity import output_digest
from nofluke.model.answer import Answer, Usage
from nofluke.model.trial import Trial
from nofluke.targets.context import TrialState
from nofluke.targets.reply import Ungradable
from nofluke.trial.pipeline import answer_fields
from nofluke.trial.trace import Trace


def abandon_recorded(state: TrialState) -> None:
    """What an attempt that broke has used stays paid for."""
    state.usage, state.recorded = _spent(state), []


def with_recorded(trial: Trial, state: TrialState, trace: Trace, *, digested: bool) -> Trial:
    """A record that cannot be read makes a pass an error, and cancels no failure."""
    trial = replace(trial, **trace.usage_beside(_spent(state))._asdict())
    if answers := _answers(state):
        answer = trace.completing(_joined(answers))
        # What pytest adds to an assertion would only spell the reply out again.
        message = trial.message and trial.message.partition(" +  where ")[0]
        trial = replace(trial, message=message, **answer_fields(answer))
    else:
        answer = Answer("", "", trace.tool_calls)
        calls = trace.tool_calls
        trial = replace(
            trial, steps=trace.steps, tool_calls=calls or (), called_no_tools=calls == ()
        )
    problems = [each for each in state.recorded or () if isinstance(each, Ungradable)]
    if problems and trial.outcome == "pass":
        return replace(trial, outcome="error", message=str(problems[0]))
    if digested and trial.outcome != "error":
        return replace(trial, digest=output_digest(answer))
    return trial


def _answers(state: TrialState) -> list[Answer]:
    return [each for each in state.recorded or () if isinstance(each, Answer)]


def _spent(state: TrialState) -> Usage:
    return reduce(Usage.plus, (answer.usage for answer in _answers(state)), state.usage)


def _joined(answers: list[Answer]) -> Answer:
    """As the turns of one conversation."""
    *before, last = answers
    if not before:
        return last
    reported = [each.tool_calls for each in answers if each.tool_calls is not None]
    steps = list(before[0].steps)
    for answer in answers[1:]:  # a later reply may bring the whole conversation again
        steps += answer.steps[len(steps) if list(answer.steps[: len(steps)]) == steps else 0 :]
    return last._replace(
        earlier=(*(turn for each in before for turn in each.turns), *last.earlier),
        tool_calls=tuple(call for calls in reported for call in calls) if reported else None,
        steps=tuple(steps),
        metrics={name: n for each in answers for name, n in (each.metrics or {}).items()},
    )
