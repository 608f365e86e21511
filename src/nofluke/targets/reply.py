"""What a target may return, and how each such thing is read into an `Answer`."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import msgspec

from nofluke.formats import limits
from nofluke.formats.reasoning import split_reasoning
from nofluke.formats.steps import calls_in, read_steps
from nofluke.model.answer import INCOMPLETE, Answer, is_cut_off, is_refused
from nofluke.model.metrics import BadMetric, checked_metrics
from nofluke.model.trial import Step, ToolCall
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.shapes.usage import usage_in
from nofluke.targets.messages import Said, messages_in, stop_reason_in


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


@dataclass(frozen=True)
class Played:
    """The replies of a conversation, each with its own turn's tool calls."""

    replies: Sequence[Reply]


class TargetFailed(Exception):
    """The target went wrong by its own fault, so the trial fails with this message."""


class Ungradable(Exception):
    """The trial says nothing about the target, so it is an error with this message."""


def as_answer(returned: Any) -> Answer:
    """Read whatever a target returned. Every check and the judge see only this reading."""
    if returned is None:
        raise TargetFailed("The target returned None.")
    if type(returned) is str:
        return _from_text(returned)
    if isinstance(returned, Played):
        # A reply's steps are the messages that were sent. The model made no tool call in them.
        turns = [as_answer(replace(reply, steps=())) for reply in returned.replies]
        return _last_turn(turns)._replace(steps=read_steps(returned.replies[-1].steps))
    if isinstance(returned, Reply):
        return _with_fields(as_answer("" if returned.output is None else returned.output), returned)
    if isinstance(returned, bytes | bytearray):
        returned = returned.decode(errors="replace")
    if isinstance(returned, str):
        return _from_text(str.__str__(returned))
    if (reply := _agents_result(returned)) is not None:
        return as_answer(reply)
    return _from_data(as_plain(returned))


def steps_of(answer: Answer) -> tuple[Step, ...]:
    """The steps that the target gave, with each turn and its reasoning in their places."""
    if not (answer.steps or answer.reasoning or answer.earlier):
        return ()
    steps, start = list(answer.steps), 0
    for turn in (*answer.earlier, answer):
        said, thought = Step("assistant", turn.text), Step("reasoning", turn.reasoning or "")
        sent_back = (said, Step("assistant", turn.as_sent or turn.text or "(no text)"))
        at = next((n for n in range(start, len(steps)) if steps[n] in sent_back), len(steps))
        if turn is answer and at < len(steps) - 1:
            at = len(steps)
        is_left_out = at == len(steps) and turn is not answer
        is_new_thought = bool(thought.text) and thought not in steps[start:]
        steps[at:at] = [thought] * is_new_thought + [said] * is_left_out
        start = at + is_new_thought + 1
    return tuple(steps)


def _from_text(text: str) -> Answer:
    check_size(len(text))
    if (split := split_reasoning(text)) is None:
        return Answer(text, text)
    return Answer(
        split.answer,
        split.answer,
        stop_reason=INCOMPLETE if split.is_unfinished else None,
        reasoning=split.reasoning or None,
        as_sent=text,
    )


def _from_data(data: Any) -> Answer:
    if isinstance(data, str):
        return _from_text(data)
    text = json.dumps(data, ensure_ascii=False)
    check_size(len(text))
    with misshapen("a model's reply"):
        if turns := [as_answer(as_reply(said)) for said in messages_in(data)]:
            steps = read_steps(data.get("messages") if isinstance(data, dict) else data)
            return _last_turn(turns)._replace(data=data, steps=steps, usage=_usage_in(data))
    if not isinstance(data, dict):
        return Answer(text, data)
    calls = data.get("tool_calls")
    if not isinstance(calls, list):
        # An agent's state, as LangGraph returns it.
        steps = read_steps(data["messages"]) if isinstance(data.get("messages"), list) else ()
        return Answer(text, data, calls_in(steps) or None, stop_reason=stop_reason_in(data))
    return Answer(text, data, _calls(calls), stop_reason=stop_reason_in(data))


def _usage_in(reply: Any) -> Usage:
    """The tokens and cost in a provider's reply. They count only if it names its model."""
    if not (isinstance(reply, dict) and reply.get("model")):
        return Usage()
    return usage_in(reply)


def _with_fields(answer: Answer, reply: Reply) -> Answer:
    """Lay a `Reply`'s fields over what was read from its output, which fills any gaps."""
    steps = read_steps(reply.steps) if reply.steps else answer.steps
    calls = _calls(reply.tool_calls) if reply.tool_calls else ()
    calls += tuple(call for call in answer.tool_calls or () if call not in calls)
    try:
        metrics = checked_metrics(reply.metrics) or answer.metrics
    except BadMetric as error:
        raise Ungradable(str(error)) from None
    given = reply.stop_reason
    stop_reason = None if given is None else str(getattr(given, "name", given))
    is_own_word = stop_reason and (is_cut_off(stop_reason, answer.text) or not answer.is_cut_off)
    reasoning = [str(part) for part in (reply.reasoning, answer.reasoning) if part]
    usage = Usage(
        _amount(reply.input_tokens, int),
        _amount(reply.output_tokens, int),
        _amount(reply.cost_usd, float),
    )
    return answer._replace(
        tool_calls=calls or calls_in(steps),
        refusal=str(reply.refusal) if reply.refusal else answer.refusal,
        usage=answer.usage if usage == NO_USAGE else usage,
        stop_reason=stop_reason if is_own_word else answer.stop_reason,
        reasoning="\n\n".join(dict.fromkeys(reasoning)) or None,
        steps=steps,
        metrics=metrics,
    )


def _last_turn(turns: list[Answer]) -> Answer:
    calls = tuple(call for turn in turns for call in turn.tool_calls or ())
    return turns[-1]._replace(tool_calls=calls, earlier=tuple(turns[:-1]))


def as_reply(said: Said) -> Reply:
    refusal = "".join(said.refusal)
    return Reply(
        "".join(said.text) or refusal,
        tool_calls=said.calls,
        refusal=refusal or (said.stop_reason if is_refused(said.stop_reason) else None),
        stop_reason=said.stop_reason,
        reasoning="".join(said.reasoning),
    )


def _agents_result(result: Any) -> Reply | None:
    """Read a result of pydantic-ai or OpenAI's Agents SDK, leaving out the prompt that it holds."""
    if hasattr(result, "new_messages") and hasattr(result, "output"):
        messages = result.new_messages()
        stop_reason = getattr(messages[-1], "finish_reason", None) if messages else None
        steps = read_steps(messages)
        # pydantic-ai asks for structured output through a tool of its own.
        own = tuple(step for step in steps if not (step.name or "").startswith("final_result"))
        return Reply(result.output, stop_reason=stop_reason, steps=own)
    if hasattr(result, "final_output") and hasattr(result, "new_items"):
        return Reply(result.final_output, steps=[item.raw_item for item in result.new_items])
    return None


@contextmanager
def misshapen(what: str) -> Iterator[None]:
    """Make it an error of the trial if `what` does not have the shape that the block expects."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Ungradable(f"The target returned {what} that cannot be read: {error}.") from None


def check_size(size: int) -> None:
    if size > limits.OUTPUT_BYTES:
        megabytes = limits.OUTPUT_BYTES // limits.MIB
        raise TargetFailed(f"The output is over the limit of {megabytes} MiB.")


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
    listed = list(calls) if isinstance(calls, Iterable) and not _is_one(calls) else [calls]
    return tuple(tool_call(call) for call in as_plain(listed))


def _is_one(calls: Any) -> bool:
    return isinstance(calls, str | Mapping) or hasattr(calls, "model_dump")


def tool_call(call: Any) -> ToolCall:
    """Read a tool call given as a name, or in our shape, OpenAI's or Anthropic's."""
    if isinstance(call, str):
        return ToolCall(call)
    if isinstance(call, dict):
        call = call.get("function") or call.get("custom") or call
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise Ungradable('A tool call must have a "name", and may have "arguments".')
    arguments = call.get("arguments", call.get("input", call.get("args")))
    if isinstance(arguments, str):
        try:
            return ToolCall(call["name"], json.loads(arguments or "{}"))
        except (ValueError, RecursionError):
            pass  # a model's malformed arguments are its answer, and are graded as they are
    return ToolCall(call["name"], arguments)


def _amount(value: Any, kind: type) -> Any:
    if value is None:
        return None
    try:
        if math.isfinite(value) and value >= 0:
            return kind(value)
    except TypeError:
        pass
    raise Ungradable(f"Tokens and cost must be numbers from 0 up, not {value!r}.")
