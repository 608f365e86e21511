"""What a target may return, and how each such thing is read into a `Transcript`."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any

import msgspec
from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.model.metrics import BadMetric, checked_metrics
from nofluke.model.stop_reasons import INCOMPLETE, is_cut_off
from nofluke.model.transcript import Transcript, calls_in
from nofluke.model.trial import Step, ToolCall
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.shapes.conversations import (
    carries_output,
    joined,
    marked_as_given,
    with_reasoning_apart,
)
from nofluke.shapes.messages import StepReader, read_steps, stop_reason_in
from nofluke.shapes.reasoning import split_reasoning
from nofluke.shapes.replies import ModelReply, conversation_in, is_from_model, read_reply
from nofluke.shapes.usage import usage_in


@dataclass(frozen=True)
class Reply:
    """Return this from a target that has more to say than its output.

    Each tool call is a `ToolCall`, or a mapping with `name` and `arguments`. `stop_reason` is the
    provider's word for why the model stopped; "length" says that the output was cut off.
    """

    output: Any = ""
    _: KW_ONLY
    tool_calls: Sequence[ToolCall | Mapping[str, Any]] = ()
    refusal: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    stop_reason: str | None = None
    reasoning: str | None = None
    steps: Sequence[Any] = ()
    metrics: Mapping[str, float] | None = None


class TargetFailed(Exception):
    """The target went wrong by its own fault, so the trial fails with this message."""


class Ungradable(Exception):
    """The trial says nothing about the target, so it is an error with this message."""


def as_transcript(returned: Any, input: Any = None) -> Transcript:
    """Read whatever a target returned for `input`."""
    if returned is None:
        raise TargetFailed("The target returned None.")
    if isinstance(returned, Transcript):
        return returned
    if isinstance(returned, bytes | bytearray):
        returned = returned.decode(errors="replace")
    if isinstance(returned, str):
        return _from_text(str.__str__(returned))
    if isinstance(returned, ModelReply):
        return replace(from_reply(returned), reply_usage=usage_in(returned.envelope))
    if isinstance(returned, Reply):
        output = "" if returned.output is None else returned.output
        return _with_fields(as_transcript(output, input), returned, input)
    if (reply := _agents_result(returned)) is not None:
        return as_transcript(reply, input)
    return _from_data(as_plain(returned), input)


def from_reply(reply: ModelReply, before: Sequence[Step] = ()) -> Transcript:
    """The transcript that ends in a model's reply, after the steps `before` it."""
    if reply.choices > 1:
        raise Ungradable("The target returned a reply with several choices. Return one of them.")
    read = _from_text(reply.text)
    steps = (*before, *read.steps, *(step for step in reply.steps if step.kind != "assistant"))
    return replace(
        read,
        steps=steps,
        tool_calls=calls_in(steps),
        refusal=reply.refusal,
        stop_reason=_stop_reason(reply.stop_reason, read),
    )


def _from_text(text: str) -> Transcript:
    check_size(len(text))
    if (split := split_reasoning(text)) is None:
        return Transcript(text, text)
    return Transcript(
        split.answer,
        split.answer,
        (Step("reasoning", split.reasoning),) if split.reasoning else (),
        stop_reason=INCOMPLETE if split.is_unfinished else None,
        as_sent=text,
    )


def _from_data(data: Any, input: Any) -> Transcript:
    if isinstance(data, str):
        return _from_text(data)
    text = json.dumps(data, ensure_ascii=False)
    check_size(len(text))
    with misshapen("a model's reply"):
        if messages := conversation_in(data):
            return replace(_from_conversation(messages, input), data=data)
        if reply := read_reply(data):
            return replace(as_transcript(reply), data=data)
    if not isinstance(data, dict):
        return Transcript(text, data)
    # An agent's state, as LangGraph returns it, holds its conversation.
    messages = data.get("messages")
    steps = _own_steps(messages, input) if isinstance(messages, list) else ()
    has_calls = isinstance(data.get("tool_calls"), list)
    calls = _calls(data["tool_calls"]) if has_calls else calls_in(steps) or None
    stop_reason = stop_reason_in({key: data[key] for key in data if key != "status"})
    return Transcript(text, data, steps, calls, stop_reason=stop_reason, states_calls=has_calls)


def _from_conversation(messages: list[dict[str, Any]], input: Any) -> Transcript:
    """The model's last message is the answer, unless the agent added nothing to its input."""
    steps = _own_steps(messages, input)
    if all(step.given or step.kind in ("system", "user") for step in steps) and any(
        step.given for step in steps
    ):
        return Transcript("", "", steps, ())
    replies = [message for message in messages if is_from_model(message)]
    last = read_reply(replies[-1], is_a_providers=True)
    assert last is not None
    usage = reduce(Usage.plus, map(usage_in, replies))
    return replace(from_reply(last), steps=steps, tool_calls=calls_in(steps), reply_usage=usage)


def _own_steps(reported: Any, input: Any) -> tuple[Step, ...]:
    return with_reasoning_apart(marked_as_given(read_steps(reported), input))


def _with_fields(read: Transcript, reply: Reply, input: Any) -> Transcript:
    """Lay a `Reply`'s fields over what was read from its output, which fills any gaps."""
    thought = [Step("reasoning", str(reply.reasoning))] if reply.reasoning else []
    steps = joined(_own_steps(reply.steps or (), input), [*thought, *read.steps], read.output)
    stated = _calls(reply.tool_calls) if reply.tool_calls else ()
    calls = stated + tuple(call for call in read.tool_calls or () if call not in stated)
    try:
        metrics = checked_metrics(reply.metrics) or read.metrics
    except BadMetric as error:
        raise Ungradable(str(error)) from None
    given = reply.stop_reason
    stop_reason = None if given is None else str(getattr(given, "name", given))
    usage = Usage(
        _amount(reply.input_tokens, int),
        _amount(reply.output_tokens, int),
        _amount(reply.cost_usd, float),
    )
    # The default is a tuple, so an empty list says that the agent called nothing.
    states_calls = bool(stated) or isinstance(reply.tool_calls, list) or read.states_calls
    return replace(
        read,
        steps=steps,
        tool_calls=calls if stated else calls_in(steps) or calls,
        refusal=str(reply.refusal) if reply.refusal else read.refusal,
        stop_reason=_stop_reason(stop_reason, read),
        metrics=metrics,
        states_calls=states_calls,
        stated_usage=read.stated_usage if usage == NO_USAGE else usage,
    )


def _stop_reason(stated: str | None, read: Transcript) -> str | None:
    """The stated reason, unless it would hide that the text itself breaks off."""
    holds = stated and (is_cut_off(stated, read.output) or not read.is_cut_off)
    return stated if holds else read.stop_reason


def _agents_result(result: Any) -> Reply | None:
    """Read a result of pydantic-ai or OpenAI's Agents SDK, leaving out the prompt that it holds."""
    if hasattr(result, "new_messages") and hasattr(result, "output"):
        messages = result.new_messages()
        stop_reason = getattr(messages[-1], "finish_reason", None) if messages else None
        own = tuple(step for step in read_steps(messages) if not carries_output(step))
        return Reply(result.output, stop_reason=stop_reason, steps=_one_turn(own, result.output))
    if hasattr(result, "final_output") and hasattr(result, "new_items"):
        steps = read_steps([item.raw_item for item in result.new_items])
        return Reply(result.final_output, steps=_one_turn(steps, result.final_output))
    return None


def _one_turn(steps: tuple[Step, ...], output: Any) -> tuple[Step, ...]:
    """A run of a framework's agent gives its caller the output, and not a draft that it refused."""
    answer = output if isinstance(output, str) else None
    return tuple(
        replace(step, internal=True) if step.is_said and step.text != answer else step
        for step in steps
    )


@contextmanager
def misshapen(what: str) -> Iterator[None]:
    """Make it an error of the trial if `what` does not have the shape that the block expects."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Ungradable(f"The target returned {what} that cannot be read: {error}.") from None


def check_size(size: int) -> None:
    if size > limits.OUTPUT_BYTES:
        raise too_long()


def too_long() -> TargetFailed:
    return TargetFailed(f"The output is over the limit of {limits.OUTPUT_BYTES // limits.MIB} MiB.")


def as_plain(value: Any) -> Any:
    try:
        return msgspec.to_builtins(value, enc_hook=_from_library, str_keys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise Ungradable(f"The target must return text or JSON-like data: {error}") from None


def _from_library(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, str | int | float):
        return next(kind(value) for kind in (str, int, float) if isinstance(value, kind))
    raise TypeError(f"it gave a {type(value).__name__}")


def _calls(calls: Sequence[Any]) -> tuple[ToolCall, ...]:
    is_one = isinstance(calls, str | Mapping) or hasattr(calls, "model_dump")
    listed = list(calls) if isinstance(calls, Iterable) and not is_one else [calls]
    reader = StepReader()
    for call in as_plain(listed):
        reader.read_call(call)
    if not all(step.name for step in reader.steps):
        raise Ungradable('A tool call must have a "name", and may have "arguments".')
    return calls_in(reader.steps)


def _amount(value: Any, kind: type) -> Any:
    if value is None:
        return None
    try:
        if math.isfinite(value) and value >= 0:
            return kind(value)
    except TypeError:
        pass
    raise Ungradable(f"Tokens and cost must be numbers from 0 up, not {value!r}.")
